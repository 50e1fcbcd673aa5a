//! What OpenVINO would accept and then get wrong.

use std::ops::RangeInclusive;

use super::api::Error;
use crate::engine::RunError;
use crate::engine::graph::{Graph, IntegerUse};
use crate::tensor::{DataType, Number, Tensor};

pub fn check_graph(graph: &Graph, integers: &[IntegerUse]) -> Result<(), Error> {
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
    match integers.iter().find(|it| it.operator == "Div" && it.datatype.width() == Some(1)) {
        Some(it) => Err(Error(format!(
            "it divides '{}' as {}, where OpenVINO would round instead of truncating",
            it.input, it.datatype
        ))),
        None => Ok(()),
    }
}

/// The integers that one input may hold.
pub struct IntegerRange {
    range: RangeInclusive<i128>,
    because: String,
}

impl IntegerRange {
    /// OpenVINO computes with every wide integer as an INT32, and in some operators as an FP32.
    pub fn of(integers: &[IntegerUse], input: &str) -> Self {
        const FP32_HOLDS: i128 = 1 << f32::MANTISSA_DIGITS;
        let in_fp32 = |operator: &str| {
            matches!(operator, "Div" | "Mod" | "Pow" | "Relu" | "MatMul" | "Gemm")
                || operator.starts_with("Reduce")
        };
        match integers.iter().find(|it| it.input == input && in_fp32(&it.operator)) {
            Some(it) => Self {
                range: -FP32_HOLDS..=FP32_HOLDS,
                because: format!("OpenVINO's {} is exact only up to {FP32_HOLDS}", it.operator),
            },
            None => Self {
                range: i32::MIN.into()..=i32::MAX.into(),
                because: "OpenVINO computes with 32-bit integers".into(),
            },
        }
    }

    pub fn check(&self, name: &str, tensor: &Tensor) -> Result<(), RunError> {
        let found = match tensor.datatype() {
            DataType::Int64 => self.outlier::<i64>(tensor),
            DataType::Uint64 => self.outlier::<u64>(tensor),
            DataType::Int32 => self.outlier::<i32>(tensor),
            DataType::Uint32 => self.outlier::<u32>(tensor),
            _ => None,
        };
        found.map_or(Ok(()), |value| {
            Err(RunError::Rejected(format!("'{name}' holds {value}, and {}", self.because)))
        })
    }

    fn outlier<T: Number + Into<i128>>(&self, tensor: &Tensor) -> Option<i128> {
        tensor.values::<T>().iter().map(|&value| value.into()).find(|value| !self.range.contains(value))
    }
}
