//! What OpenVINO would accept and then get wrong, or could not be kept within bounds on.

use super::api::Error;
use crate::graph::{Graph, IntegerGuard, Parsed, Port};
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
    let is_dynamic = |port: &Port| port.shape.as_ref().is_none_or(|shape| shape.contains(&-1));
    let shapeless = graph.footprint.shapeless.as_ref().filter(|_| graph.inputs.iter().any(is_dynamic));
    for port in graph.inputs.iter().chain(&graph.outputs) {
        let problem = match port.datatype {
            DataType::Fp64 => "is FP64, which it would round to FP32",
            DataType::Bytes => "holds strings",
            _ if port.shape.is_none() && graph.inputs.iter().any(|input| input.name == port.name) => {
                "has an unknown rank"
            }
            _ if port.classes.is_some() => "is a ZipMap",
            _ => continue,
        };
        return Err(Error(format!("'{}' {problem}", port.name)));
    }
    let guard = parsed.integer_guard(&graph.inputs);
    match shapeless {
        None => guard.map_err(|problem| Error(format!("{problem}; use engine: OnnxRuntime"))),
        Some(operator) => Err(Error(format!(
            "Baton cannot tell the size of what its {operator} gives, and OpenVINO's memory cannot be limited; \
             export it with fixed input shapes, or use engine: OnnxRuntime"
        ))),
    }
}
