//! What OpenVINO would accept and then get wrong.

use super::api::Error;
use crate::engine::RunError;
use crate::engine::graph::Graph;
use crate::tensor::{DataType, Number, Tensor};

pub fn check_graph(graph: &Graph) -> Result<(), Error> {
    if graph.traits.loops {
        return Err(Error("it has a Loop, which OpenVINO cannot stop, so one request could block it".into()));
    }
    for port in graph.inputs.iter().chain(&graph.outputs) {
        let problem = match port.datatype {
            DataType::Fp64 => "is FP64, which it would round to FP32",
            DataType::Bytes => "holds strings",
            _ if port.classes.is_some() => "is a ZipMap",
            _ => continue,
        };
        return Err(Error(format!("'{}' {problem}", port.name)));
    }
    Ok(())
}

/// OpenVINO computes with every wide integer as an INT32, and drops the bits that do not fit.
pub fn check_input(name: &str, tensor: &Tensor) -> Result<(), RunError> {
    fn too_wide<T: Number + Into<i128>>(tensor: &Tensor) -> Option<i128> {
        tensor.values::<T>().iter().map(|&value| value.into()).find(|&value| i32::try_from(value).is_err())
    }
    let found = match tensor.datatype() {
        DataType::Int64 => too_wide::<i64>(tensor),
        DataType::Uint64 => too_wide::<u64>(tensor),
        DataType::Uint32 => too_wide::<u32>(tensor),
        _ => None,
    };
    found.map_or(Ok(()), |value| {
        Err(RunError::Rejected(format!("'{name}' holds {value}, and OpenVINO computes with 32-bit integers")))
    })
}
