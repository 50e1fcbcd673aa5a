//! Where a request's values, and not only its shapes, decide what a run costs. Every doubt is settled on the
//! safe side.

use std::collections::{HashMap, HashSet};

use baton_proto::onnx::NodeProto;

use super::node::Node;
use super::{Parsed, Port};

#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// Whether the cost of a run depends on the inputs' values.
    pub varying_cost: bool,
    /// An operator that lets a request's values ask for a tensor of any size.
    pub unbounded: Option<String>,
    /// Whether it has a Loop, the one operator that may never end.
    pub loops: bool,
}

impl Traits {
    pub(super) fn of(model: &Parsed, inputs: &[Port]) -> Self {
        let nodes = model.all_nodes();
        let parameters = model.functions.iter().flat_map(|function| &function.input);
        let flow = Flow::trace(&nodes, inputs.iter().map(|port| &port.name).chain(parameters));
        let unbounded = nodes.iter().find(|node| flow.is_unbounded(node)).map(|node| node.op_type.clone());
        Self {
            varying_cost: unbounded.is_some() || nodes.iter().any(|node| flow.cost_varies(node)),
            unbounded,
            loops: nodes.iter().any(|node| node.op_type == "Loop"),
        }
    }
}

/// The tensors that depend on a request's values.
struct Flow<'a>(HashSet<&'a str>);

impl<'a> Flow<'a> {
    fn trace(nodes: &[&'a NodeProto], inputs: impl Iterator<Item = &'a String>) -> Self {
        let mut consumers = HashMap::<&str, Vec<&NodeProto>>::new();
        let mut pending: Vec<&str> = inputs.map(String::as_str).collect();
        for &node in nodes {
            if !matches!(&*node.op_type, "Shape" | "Size") {
                node.input.iter().for_each(|name| consumers.entry(name).or_default().push(node));
            }
            // A subgraph can read any outer tensor.
            if node.subgraphs().next().is_some() {
                pending.extend(node.output.iter().map(String::as_str));
            }
        }
        let mut live = HashSet::new();
        while let Some(name) = pending.pop() {
            if !name.is_empty() && live.insert(name) {
                let outputs = consumers.get(name).into_iter().flatten().flat_map(|node| &node.output);
                pending.extend(outputs.map(String::as_str));
            }
        }
        Self(live)
    }

    fn reads_values(&self, node: &NodeProto, operands: impl IntoIterator<Item = usize>) -> bool {
        operands.into_iter().filter_map(|index| node.input.get(index)).any(|name| self.0.contains(&**name))
    }

    fn is_unbounded(&self, node: &NodeProto) -> bool {
        match &*node.op_type {
            "ConstantOfShape" | "HannWindow" | "HammingWindow" | "BlackmanWindow" => {
                self.reads_values(node, [0])
            }
            "Range" | "MelWeightMatrix" => self.reads_values(node, 0..5),
            "Expand" | "Tile" | "OneHot" | "Pad" | "DFT" | "Col2Im" | "AffineGrid" | "CenterCropPad" => {
                self.reads_values(node, [1])
            }
            "Resize" | "Upsample" | "STFT" => self.reads_values(node, 1..5),
            "MaxUnpool" => self.reads_values(node, [2]),
            operator => operator == "ImageDecoder",
        }
    }

    fn cost_varies(&self, node: &NodeProto) -> bool {
        match &*node.op_type {
            "If" => self.reads_values(node, [0]),
            "NonMaxSuppression" | "NonZero" | "Unique" => self.reads_values(node, 0..5),
            "Reshape" | "TopK" | "Compress" | "RoiAlign" | "Split" => self.reads_values(node, [1]),
            "Slice" => self.reads_values(node, 1..5),
            "StringSplit" | "Tokenizer" => true,
            _ => node.subgraphs().next().is_some(),
        }
    }
}
