//! What OpenVINO would accept and then get wrong, or could not be kept within bounds on.

use super::api::Error;
use crate::graph::{Graph, IntegerGuard, Parsed};
use crate::tensor::DataType;

/// Gives the checks that each request needs.
pub fn check_graph(parsed: &Parsed, graph: &Graph) -> Result<IntegerGuard, Error> {
    if graph.traits.loops {
        return Err(Error("it has a Loop, which OpenVINO cannot stop, so one request could block it".into()));
    }
    if let Some(operator) = &graph.traits.unbounded {
        return Err(Error(format!(
            "a request's values set the size of its {operator}, and OpenVINO's memory cannot be limited"
        )));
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
    parsed
        .integer_guard(&graph.inputs)
        .map_err(|problem| Error(format!("{problem}; use engine: OnnxRuntime")))
}
