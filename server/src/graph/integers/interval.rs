//! The least and the greatest that a tensor's elements may be.

use baton_proto::onnx::TensorProto;

use crate::graph::node::{floats, integers};
use crate::tensor::{DataType, Number, Tensor, with_number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub least: f64,
    pub greatest: f64,
}

impl Interval {
    pub const ANY: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    /// Of a tensor with no elements.
    pub const EMPTY: Self = Self::new(f64::INFINITY, f64::NEG_INFINITY);
    pub const TRUTHS: Self = Self::new(0.0, 1.0);

    pub const fn new(least: f64, greatest: f64) -> Self {
        Self { least, greatest }
    }

    /// NaN counts as anything.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let point = |value: f64| if value.is_nan() { Self::ANY } else { Self::new(value, value) };
        values.into_iter().map(point).fold(Self::EMPTY, Self::join)
    }

    pub fn of_tensor(tensor: &Tensor) -> Self {
        with_number!(tensor.datatype(),
            T => Self::around(tensor.values::<T>().iter().map(|&value| Number::to_f64(value))),
            Bool => Self::TRUTHS,
            Bytes => Self::ANY,
        )
    }

    pub fn of_constant(tensor: &TensorProto) -> Self {
        let whole = integers(tensor).map(|all| Self::around(all.map(|value| value as f64)));
        whole.or_else(|| floats(tensor).map(|all| Self::around(all.map(f64::from)))).unwrap_or(Self::ANY)
    }

    pub fn of_type(datatype: DataType) -> Self {
        with_number!(datatype,
            T => Self::around([f64::NEG_INFINITY, f64::INFINITY].map(|end| Number::to_f64(<T as Number>::from_f64(end)))),
            Bool => Self::TRUTHS,
            Bytes => Self::ANY,
        )
    }

    pub fn is_empty(self) -> bool {
        self.least > self.greatest
    }

    pub fn holds(self, value: f64) -> bool {
        self.least <= value && value <= self.greatest
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.least.min(other.least), self.greatest.max(other.greatest))
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.least.max(other.least), self.greatest.min(other.greatest))
    }

    /// An end that lies outside `allowed`.
    pub fn outlier(self, allowed: Self) -> Option<f64> {
        [self.greatest, self.least].into_iter().find(|&end| !self.is_empty() && !allowed.holds(end))
    }

    /// For a function that only rises or only falls.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        self.pair(Self::TRUTHS, |value, _| function(value))
    }

    /// For a function whose extremes lie at the corners.
    pub fn pair(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self::EMPTY;
        }
        let corners =
            [self.least, self.greatest].map(|a| [function(a, other.least), function(a, other.greatest)]);
        Self::around(corners.into_iter().flatten())
    }

    pub fn magnitude(self) -> Self {
        let ends = self.map(f64::abs);
        if self.holds(0.0) { ends.join(Self::new(0.0, 0.0)) } else { ends }
    }
}
