//! The protocol's element types.

use std::fmt::{self, Display};

use bytemuck::Pod;
use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Fp16,
    Bf16,
    Fp32,
    Fp64,
    Bytes,
}

impl DataType {
    /// Every type, the most common first.
    pub const ALL: [Self; 14] = {
        use DataType::*;
        [Fp32, Int64, Bytes, Int32, Uint8, Fp64, Fp16, Bool, Bf16, Int8, Int16, Uint16, Uint32, Uint64]
    };

    /// The name in the v2 protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Uint8 => "UINT8",
            Self::Uint16 => "UINT16",
            Self::Uint32 => "UINT32",
            Self::Uint64 => "UINT64",
            Self::Int8 => "INT8",
            Self::Int16 => "INT16",
            Self::Int32 => "INT32",
            Self::Int64 => "INT64",
            Self::Fp16 => "FP16",
            Self::Bf16 => "BF16",
            Self::Fp32 => "FP32",
            Self::Fp64 => "FP64",
            Self::Bytes => "BYTES",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|datatype| datatype.name() == name)
    }

    /// Bytes an element; `None` for BYTES, whose elements vary.
    pub fn width(self) -> Option<usize> {
        with_number!(self, T => Some(size_of::<T>()), Bool => Some(1), Bytes => None)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Fp16 | Self::Bf16 | Self::Fp32 | Self::Fp64)
    }
}

impl Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Evaluates an expression with `T` bound to a datatype's [`Number`] type.
macro_rules! with_number {
    ($datatype:expr, $T:ident => $number:expr, _ => $other:expr $(,)?) => {
        $crate::tensor::with_number!($datatype, $T => $number, Bool => $other, Bytes => $other)
    };
    ($datatype:expr, $T:ident => $number:expr, Bool => $boolean:expr, Bytes => $bytes:expr $(,)?) => {
        $crate::tensor::with_number!(@arms $datatype, $T, $number, $boolean, $bytes,
            Uint8 u8, Uint16 u16, Uint32 u32, Uint64 u64, Int8 i8, Int16 i16, Int32 i32, Int64 i64,
            Fp16 half::f16, Bf16 half::bf16, Fp32 f32, Fp64 f64)
    };
    (@arms $datatype:expr, $T:ident, $number:expr, $boolean:expr, $bytes:expr, $($variant:ident $type:ty),*) => {
        match $datatype {
            $($crate::tensor::DataType::$variant => {
                type $T = $type;
                $number
            })*
            $crate::tensor::DataType::Bool => $boolean,
            $crate::tensor::DataType::Bytes => $bytes,
        }
    };
}
pub(crate) use with_number;

/// An integer or floating-point element.
pub trait Number: Pod + PartialOrd + Display + Send + Sync {
    const DATATYPE: DataType;

    /// Exact for every float; 64-bit integers may round.
    fn to_f64(self) -> f64;

    /// The nearest value. Floats overflow to infinity; integers truncate and saturate.
    fn from_f64(value: f64) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! numbers {
    ($($type:ty: $variant:ident),*) => {$(
        impl Number for $type {
            const DATATYPE: DataType = DataType::$variant;

            fn to_f64(self) -> f64 {
                self as f64
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}
numbers!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
numbers!(f32: Fp32, f64: Fp64);

macro_rules! half_numbers {
    ($($type:ty: $variant:ident),*) => {$(
        impl Number for $type {
            const DATATYPE: DataType = DataType::$variant;

            fn to_f64(self) -> f64 {
                self.to_f32().into()
            }

            fn from_f64(value: f64) -> Self {
                Self::from_f32(round_to_odd(value))
            }
        }
    )*};
}
half_numbers!(f16: Fp16, bf16: Bf16);

/// Narrows so that rounding again to fewer bits gives what one rounding would. `half` itself rounds twice.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_floats_round_once() {
        let midpoint = 1.0 + 2f64.powi(-11);
        assert_eq!(<f16 as Number>::from_f64(midpoint), f16::ONE);
        assert_eq!(<f16 as Number>::from_f64(midpoint + 1e-12), f16::ONE + f16::EPSILON);
        assert_eq!(<f16 as Number>::from_f64(-midpoint + 1e-12), -f16::ONE);
        assert_eq!(<f16 as Number>::from_f64(1e-300), f16::ZERO);
    }
}
