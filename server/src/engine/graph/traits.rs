//! What a graph's operators say about its cost and its rows. Every doubt is settled on the safe side.

use std::collections::{HashMap, HashSet};

use baton_proto::onnx::{GraphProto, ModelProto, NodeProto, TensorProto};

use super::ports::tensor_port;
use super::{all_nodes, attribute, subgraphs};
use crate::engine::Port;

#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// An operator whose cost depends on the inputs' values, not only on their shapes.
    pub varying_cost: Option<String>,
    /// An operator known to let one row's values affect another's.
    pub mixes_rows: Option<String>,
    /// Whether it has a Loop, the one operator that may never end.
    pub loops: bool,
}

impl Traits {
    pub(super) fn of(model: &ModelProto, graph: &GraphProto, inputs: &[Port]) -> Self {
        let nodes = all_nodes(model, graph);
        let parameters = model.functions.iter().flat_map(|function| &function.input);
        let flow = Flow::trace(&nodes, graph, inputs.iter().map(|port| &port.name).chain(parameters));
        let first = |test: &dyn Fn(&NodeProto) -> bool| {
            nodes.iter().find(|node| test(node)).map(|node| node.op_type.clone())
        };
        let varying_cost = first(&|node| flow.cost_varies(node));
        // What one row's values decide there, they decide for every row.
        let mixes_rows = first(&|node| flow.mixes_rows(node)).or_else(|| varying_cost.clone());
        Self { varying_cost, mixes_rows, loops: nodes.iter().any(|node| node.op_type == "Loop") }
    }
}

struct Flow<'a> {
    /// The tensors that depend on a request's values.
    live: HashSet<&'a str>,
    constants: HashMap<&'a str, &'a TensorProto>,
    /// Where the file declares them.
    ranks: HashMap<&'a str, i64>,
}

impl<'a> Flow<'a> {
    fn trace(
        nodes: &[&'a NodeProto],
        graph: &'a GraphProto,
        inputs: impl Iterator<Item = &'a String>,
    ) -> Self {
        let mut consumers = HashMap::<&str, Vec<&NodeProto>>::new();
        let mut constants: HashMap<_, _> =
            graph.initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect();
        let mut pending: Vec<&str> = inputs.map(String::as_str).collect();
        for &node in nodes {
            match (&*node.op_type, node.output.first()) {
                ("Shape" | "Size", _) => {}
                ("Constant", Some(name)) => {
                    constants.extend(
                        attribute(node, "value").and_then(|value| Some((&**name, value.t.as_ref()?))),
                    );
                }
                _ => node.input.iter().for_each(|name| consumers.entry(name).or_default().push(node)),
            }
            // A subgraph can read any outer tensor.
            if subgraphs(node).next().is_some() {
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
        let declared = graph.input.iter().chain(&graph.value_info).chain(&graph.output);
        let ranks = declared
            .filter_map(|value| Some((&*value.name, tensor_port(value)?.shape?.len() as i64)))
            .collect();
        Self { live, constants, ranks }
    }

    fn reads_values(&self, node: &NodeProto, operands: impl IntoIterator<Item = usize>) -> bool {
        operands.into_iter().filter_map(|index| node.input.get(index)).any(|name| self.live.contains(&**name))
    }

    fn cost_varies(&self, node: &NodeProto) -> bool {
        match &*node.op_type {
            "If" | "ConstantOfShape" | "HannWindow" | "HammingWindow" | "BlackmanWindow" => {
                self.reads_values(node, [0])
            }
            "Range" | "MelWeightMatrix" | "NonMaxSuppression" | "NonZero" | "Unique" => {
                self.reads_values(node, 0..5)
            }
            "Reshape" | "Expand" | "Tile" | "OneHot" | "Pad" | "TopK" | "Compress" | "RoiAlign" | "DFT"
            | "Col2Im" | "AffineGrid" | "CenterCropPad" | "Split" => self.reads_values(node, [1]),
            "Slice" | "Resize" | "Upsample" | "STFT" => self.reads_values(node, 1..5),
            "MaxUnpool" => self.reads_values(node, [2]),
            "StringSplit" | "Tokenizer" | "ImageDecoder" => true,
            _ => subgraphs(node).next().is_some(),
        }
    }

    fn mixes_rows(&self, node: &NodeProto) -> bool {
        // With the rank unknown, only the last axis is left to the probe; most graphs work along it.
        let rank = node.input.first().and_then(|name| self.ranks.get(&**name));
        let is_first = |axis: i64| axis == 0 || rank.map_or(axis < -1, |rank| axis == -rank);
        let on_first = |default| is_first(attribute(node, "axis").map_or(default, |axis| axis.i));
        self.reads_values(node, [0])
            && match &*node.op_type {
                operator if operator.starts_with("DynamicQuantize") => true,
                operator if operator.starts_with("Reduce") => {
                    self.axes(node).is_none_or(|axes| axes.into_iter().any(is_first))
                }
                "CumSum" => self.axes(node).is_none_or(|axes| axes.into_iter().any(is_first)),
                "ArgMax" | "ArgMin" | "Gather" | "GatherElements" | "ScatterElements" | "Scatter" => {
                    on_first(0)
                }
                "Softmax" | "LogSoftmax" | "Hardmax" | "TopK" | "LpNormalization" | "LayerNormalization"
                | "RMSNormalization" => on_first(-1),
                "GatherND" => attribute(node, "batch_dims").is_none_or(|dimensions| dimensions.i == 0),
                "BatchNormalization" => attribute(node, "training_mode").is_some_and(|mode| mode.i != 0),
                "MeanVarianceNormalization" | "ScatterND" | "StringNormalizer" => true,
                _ => false,
            }
    }

    /// The axes that a node works along; `None` if it takes them all or they are not known.
    fn axes(&self, node: &NodeProto) -> Option<Vec<i64>> {
        let axes = if let Some(axes) = attribute(node, "axes") {
            axes.ints.clone()
        } else {
            let tensor =
                self.constants.get(&**node.input.get(1)?).filter(|_| !self.reads_values(node, [1]))?;
            let raw = tensor.raw_data.as_chunks().0.iter().copied().map(i64::from_le_bytes);
            raw.chain(tensor.int64_data.iter().copied()).collect()
        };
        (!axes.is_empty()).then_some(axes)
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::onnx::AttributeProto;

    use super::*;
    use crate::tensor::DataType;

    fn node(operator: &str, inputs: &[&str], output: &str, axes: &[i64]) -> NodeProto {
        let axes = AttributeProto { name: "axes".into(), ints: axes.to_vec(), ..Default::default() };
        let input = inputs.iter().map(|name| name.to_string()).collect();
        NodeProto {
            op_type: operator.into(),
            input,
            output: vec![output.into()],
            attribute: vec![axes],
            ..Default::default()
        }
    }

    /// The operators blamed for a varying cost and for mixing rows, in a graph whose input is `x`.
    fn traits(node: Vec<NodeProto>) -> [String; 2] {
        let (name, symbols) = ("x".into(), Vec::new());
        let input =
            Port { name, datatype: DataType::Fp32, shape: None, symbols, optional: false, classes: None };
        let traits = Traits::of(&ModelProto::default(), &GraphProto { node, ..Default::default() }, &[input]);
        [traits.varying_cost.unwrap_or_default(), traits.mixes_rows.unwrap_or_default()]
    }

    #[test]
    fn a_size_from_a_shape_is_fixed_but_one_from_values_varies() {
        let expand = || node("Expand", &["weights", "size"], "y", &[]);
        assert_eq!(traits(vec![node("Shape", &["x"], "size", &[]), expand()]), ["", ""]);
        assert_eq!(traits(vec![expand(), node("Cast", &["x"], "size", &[])]), ["Expand", "Expand"]);
    }

    #[test]
    fn only_a_reduction_of_request_values_over_the_first_axis_mixes_rows() {
        assert_eq!(traits(vec![node("ReduceMean", &["x"], "y", &[1])]), ["", ""]);
        assert_eq!(traits(vec![node("ReduceMean", &["weights"], "y", &[0])]), ["", ""]);
        assert_eq!(traits(vec![node("ReduceMean", &["x"], "y", &[0])]), ["", "ReduceMean"]);
        assert_eq!(traits(vec![node("ReduceMax", &["x"], "y", &[])]), ["", "ReduceMax"]);
        assert_eq!(traits(vec![node("ReduceMax", &["x"], "y", &[-2, -1])]), ["", "ReduceMax"]);
        assert_eq!(
            traits(vec![node("DynamicQuantizeLinear", &["x"], "y", &[])]),
            ["", "DynamicQuantizeLinear"]
        );
    }
}
