//! Which operators compute on a request's integers, for an engine that gets some of them wrong.

use std::collections::{HashMap, HashSet};

use baton_proto::onnx::NodeProto;
use baton_proto::onnx::tensor_proto::DataType as OnnxType;

use super::{attribute, ports};
use crate::engine::Port;
use crate::tensor::DataType;

/// An operator that takes an input's values, or values made of them, as integers of `datatype`.
pub struct IntegerUse {
    pub input: String,
    pub operator: String,
    pub datatype: DataType,
}

pub fn uses(nodes: &[&NodeProto], inputs: &[Port]) -> Vec<IntegerUse> {
    let mut consumers = HashMap::<&str, Vec<(&NodeProto, usize)>>::new();
    for &node in nodes {
        for (operand, name) in node.input.iter().enumerate() {
            consumers.entry(name).or_default().push((node, operand));
        }
    }
    let mut uses = Vec::new();
    for port in inputs.iter().filter(|port| is_integer(port.datatype)) {
        let (mut seen, mut operators) = (HashSet::new(), HashSet::new());
        let mut pending = vec![(&*port.name, port.datatype)];
        while let Some((name, datatype)) = pending.pop() {
            for &(node, operand) in consumers.get(name).into_iter().flatten() {
                if operators.insert((&node.op_type, datatype)) {
                    uses.push(IntegerUse {
                        input: port.name.clone(),
                        operator: node.op_type.clone(),
                        datatype,
                    });
                }
                if let Some(datatype) = passed_on(node, operand, datatype) {
                    let outputs = node.output.iter().filter(|name| !name.is_empty() && seen.insert(*name));
                    pending.extend(outputs.map(|name| (&**name, datatype)));
                }
            }
        }
    }
    uses
}

/// The type of the node's outputs, if they may be integers made of this operand's values.
fn passed_on(node: &NodeProto, operand: usize, datatype: DataType) -> Option<DataType> {
    match (&*node.op_type, operand) {
        ("Cast", _) => {
            let target = OnnxType::try_from(attribute(node, "to")?.i as i32).ok()?;
            ports::datatype(target).filter(|&target| is_integer(target))
        }
        // Its type is not known here, and may be the widest.
        ("CastLike", 0) => Some(DataType::Int64),
        ("CastLike" | "Gather" | "GatherElements" | "GatherND", 1) => None,
        ("Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual", _) => None,
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "OneHot" | "ConstantOfShape", _) => None,
        ("DequantizeLinear" | "ConvInteger" | "MatMulInteger", _) => None,
        _ => matches!(&*node.domain, "" | "ai.onnx").then_some(datatype),
    }
}

fn is_integer(datatype: DataType) -> bool {
    !datatype.is_float() && !matches!(datatype, DataType::Bool | DataType::Bytes)
}
