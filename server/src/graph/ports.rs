//! A graph's inputs and outputs as tensors of the protocol.

use std::collections::HashSet;
use std::sync::Arc;

use baton_proto::onnx::tensor_proto::DataType as OnnxType;
use baton_proto::onnx::tensor_shape_proto::dimension::Value as Dimension;
use baton_proto::onnx::type_proto::Value as Type;
use baton_proto::onnx::{GraphProto, NodeProto, ValueInfoProto};
use baton_rollout::{Failure, Reason};
use smallvec::smallvec;

use super::node::Node;
use crate::tensor::{DataType, Shape};

/// An input or output as the graph declares it.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub datatype: DataType,
    /// -1 is a dynamic dimension. `None` is an unknown rank.
    pub shape: Option<Shape>,
    /// The name of each dynamic dimension, or an empty string.
    pub symbols: Vec<String>,
    /// `shape`, with the sizes that the graph's operators settle though the file leaves them open.
    pub implied: Option<Shape>,
    /// An input that has a default.
    pub optional: bool,
    /// The keys of a ZipMap output, which is served as `[N, keys]`.
    pub classes: Option<Arc<[String]>>,
}

/// Before this version of the format, every weight had to be listed as an input too.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

pub fn inputs(graph: &GraphProto, ir_version: i64) -> Result<Vec<Port>, Failure> {
    let initialized: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    let mut ports = Vec::new();
    for input in &graph.input {
        let optional = initialized.contains(&input.name);
        match tensor_port(input) {
            _ if optional && ir_version < FIRST_IR_WITH_DEFAULTS => {}
            Some(port) => ports.push(Port { optional, ..port }),
            None if optional => {}
            None => return Err(unsupported("input", input)),
        }
    }
    Ok(ports)
}

/// An output, and for a ZipMap the served column of each key in ascending order of the keys.
type Output = (Port, Option<Vec<usize>>);

pub fn outputs(graph: &GraphProto) -> Result<Vec<Output>, Failure> {
    let port = |output| {
        let tensor = tensor_port(output).map(|port| (port, None));
        let zipped = || zipped_port(output, zipmap_behind(graph, &output.name)?);
        tensor.or_else(zipped).ok_or_else(|| unsupported("output", output))
    };
    graph.output.iter().map(port).collect()
}

fn unsupported(side: &str, value: &ValueInfoProto) -> Failure {
    let message = format!(
        "{side} {:?} is a sequence, a map or a tensor of a type that the protocol lacks; \
         export the model with plain tensors",
        value.name
    );
    Failure::new(Reason::UnsupportedModel, message)
}

fn tensor_port(value: &ValueInfoProto) -> Option<Port> {
    let Type::TensorType(tensor) = value.r#type.as_ref()?.value.as_ref()? else { return None };
    let dimensions =
        tensor.shape.iter().flat_map(|shape| &shape.dim).map(|dimension| match &dimension.value {
            Some(Dimension::DimValue(size)) => ((*size).max(-1), String::new()),
            Some(Dimension::DimParam(symbol)) => (-1, symbol.clone()),
            None => (-1, String::new()),
        });
    let (shape, symbols) = dimensions.unzip();
    Some(Port {
        name: value.name.clone(),
        datatype: datatype(tensor.elem_type())?,
        shape: tensor.shape.is_some().then_some(shape),
        symbols,
        implied: None,
        optional: false,
        classes: None,
    })
}

fn zipmap_behind<'a>(graph: &'a GraphProto, output: &str) -> Option<&'a NodeProto> {
    let producer = |value: &str| graph.node.iter().find(|node| node.output.iter().any(|name| name == value));
    let upstream = |node: &&NodeProto| {
        node.input.first().filter(|_| node.op_type == "Identity").and_then(|name| producer(name))
    };
    // The bound ends the walk on a graph with a cycle.
    std::iter::successors(producer(output), upstream).take(64).find(|node| node.op_type == "ZipMap")
}

fn zipped_port(output: &ValueInfoProto, zipmap: &NodeProto) -> Option<Output> {
    let (classes, columns): (Vec<_>, _) = match zipmap.find("classlabels_strings") {
        Some(keys) if !keys.strings.is_empty() => (
            keys.strings.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect(),
            ascending(&keys.strings),
        ),
        _ => {
            let keys = &zipmap.find("classlabels_int64s")?.ints;
            (keys.iter().map(i64::to_string).collect(), ascending(keys))
        }
    };
    let port = Port {
        name: output.name.clone(),
        datatype: DataType::Fp32,
        shape: Some(smallvec![-1, classes.len() as i64]),
        symbols: Vec::new(),
        implied: None,
        optional: false,
        classes: Some(classes.into()),
    };
    Some((port, Some(columns)))
}

fn ascending<T: Ord>(keys: &[T]) -> Vec<usize> {
    let mut order: Vec<_> = (0..keys.len()).collect();
    order.sort_by_key(|&index| &keys[index]);
    order
}

pub fn cast_target(cast: &NodeProto) -> Option<DataType> {
    datatype(OnnxType::try_from(i32::try_from(cast.int("to")?).ok()?).ok()?)
}

pub fn datatype(onnx: OnnxType) -> Option<DataType> {
    Some(match onnx {
        OnnxType::Bool => DataType::Bool,
        OnnxType::Uint8 => DataType::Uint8,
        OnnxType::Uint16 => DataType::Uint16,
        OnnxType::Uint32 => DataType::Uint32,
        OnnxType::Uint64 => DataType::Uint64,
        OnnxType::Int8 => DataType::Int8,
        OnnxType::Int16 => DataType::Int16,
        OnnxType::Int32 => DataType::Int32,
        OnnxType::Int64 => DataType::Int64,
        OnnxType::Float16 => DataType::Fp16,
        OnnxType::Bfloat16 => DataType::Bf16,
        OnnxType::Float => DataType::Fp32,
        OnnxType::Double => DataType::Fp64,
        OnnxType::String => DataType::Bytes,
        OnnxType::Undefined | OnnxType::Complex64 | OnnxType::Complex128 => return None,
    })
}
