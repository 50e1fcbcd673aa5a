//! Reading a graph's nodes and constants.

use std::collections::HashMap;

use baton_proto::onnx::tensor_proto::DataType as OnnxType;
use baton_proto::onnx::{AttributeProto, GraphProto, NodeProto, TensorProto};

pub trait Node {
    fn find(&self, attribute: &str) -> Option<&AttributeProto>;

    /// The operator, unless it is from a domain that ONNX does not define. No two of those share a name.
    fn standard(&self) -> Option<&str>;

    fn subgraphs(&self) -> impl Iterator<Item = &GraphProto>;

    fn int(&self, attribute: &str) -> Option<i64> {
        self.find(attribute).map(|attribute| attribute.i)
    }

    fn ints(&self, attribute: &str) -> Option<&[i64]> {
        self.find(attribute).map(|attribute| &*attribute.ints)
    }

    fn flag(&self, attribute: &str) -> bool {
        self.int(attribute).is_some_and(|value| value != 0)
    }

    fn text(&self, attribute: &str) -> &[u8] {
        self.find(attribute).map_or(&[], |attribute| &attribute.s)
    }

    /// The length of whichever of these lists the node has.
    fn count(&self, attributes: &[&str]) -> Option<i64> {
        let length = |list: &AttributeProto| list.ints.len() + list.floats.len() + list.strings.len();
        let mut lengths = attributes.iter().filter_map(|name| self.find(name)).map(length);
        lengths.find(|&length| length > 0).map(|length| length as i64)
    }
}

impl Node for NodeProto {
    fn find(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    fn standard(&self) -> Option<&str> {
        matches!(&*self.domain, "" | "ai.onnx" | "ai.onnx.ml").then_some(&*self.op_type)
    }

    fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
    }
}

/// These nodes, and those of their subgraphs.
pub fn nested<'a>(nodes: impl IntoIterator<Item = &'a NodeProto>) -> Vec<&'a NodeProto> {
    let with_inner = |node: &'a NodeProto| {
        let inner: Vec<_> = node.subgraphs().flat_map(|graph| &graph.node).collect();
        nested(inner).into_iter().chain([node])
    };
    nodes.into_iter().flat_map(with_inner).collect()
}

/// The value of a `Constant` node.
pub fn constant(node: &NodeProto) -> Option<TensorProto> {
    let attribute = node.attribute.first().filter(|_| node.standard() == Some("Constant"))?;
    let (ints, floats, scalar) = match &*attribute.name {
        "value" => return attribute.t.clone(),
        "value_int" => (Some(vec![attribute.i]), None, true),
        "value_ints" => (Some(attribute.ints.clone()), None, false),
        "value_float" => (None, Some(vec![attribute.f]), true),
        "value_floats" => (None, Some(attribute.floats.clone()), false),
        _ => return None,
    };
    let data_type = if ints.is_some() { OnnxType::Int64 } else { OnnxType::Float }.into();
    let (int64_data, float_data) = (ints.unwrap_or_default(), floats.unwrap_or_default());
    let dims = if scalar { Vec::new() } else { vec![(int64_data.len() + float_data.len()) as i64] };
    Some(TensorProto { dims, data_type, int64_data, float_data, ..TensorProto::default() })
}

/// A constant's elements, if they are integers or booleans. A UINT64 saturates.
pub fn integers(tensor: &TensorProto) -> Option<impl Iterator<Item = i64>> {
    let (width, signed) = match tensor.data_type() {
        OnnxType::Bool | OnnxType::Uint8 => (1, false),
        OnnxType::Int8 => (1, true),
        OnnxType::Uint16 => (2, false),
        OnnxType::Int16 => (2, true),
        OnnxType::Uint32 => (4, false),
        OnnxType::Int32 => (4, true),
        OnnxType::Uint64 => (8, false),
        OnnxType::Int64 => (8, true),
        _ => return None,
    };
    let unsigned = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
    let raw = tensor.raw_data.chunks_exact(width).map(move |bytes| {
        let (mut wide, unused) = ([0; 8], 64 - 8 * width);
        wide[..width].copy_from_slice(bytes);
        if signed { i64::from_le_bytes(wide) << unused >> unused } else { unsigned(u64::from_le_bytes(wide)) }
    });
    let listed = tensor.int64_data.iter().copied().chain(tensor.int32_data.iter().map(|&value| value.into()));
    Some(raw.chain(listed).chain(tensor.uint64_data.iter().copied().map(unsigned)))
}

/// A constant's elements, if they are FP32.
pub fn floats(tensor: &TensorProto) -> Option<impl Iterator<Item = f32>> {
    let raw = tensor.raw_data.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    (tensor.data_type() == OnnxType::Float).then(|| raw.chain(tensor.float_data.iter().copied()))
}

/// Puts each node after those that make its operands. The format asks for that, but engines forgive it.
pub fn sort(nodes: &mut Vec<NodeProto>) {
    let outputs =
        nodes.iter().enumerate().flat_map(|(index, node)| node.output.iter().map(move |name| (name, index)));
    let makers: HashMap<_, _> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    let (mut order, mut seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut pending: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, operands_placed)) = pending.pop() {
        if operands_placed {
            order.push(index);
        } else if !std::mem::replace(&mut seen[index], true) {
            pending.push((index, true));
            let operands = nested([&nodes[index]]).into_iter().flat_map(|node| &node.input);
            pending.extend(operands.filter_map(|name| Some((*makers.get(name)?, false))));
        }
    }
    let mut unsorted: Vec<_> = nodes.drain(..).map(Some).collect();
    nodes.extend(order.into_iter().filter_map(|index| unsorted[index].take()));
}
