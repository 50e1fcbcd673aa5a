//! What is a tensor, and how is it read from and written to bytes and JSON?

mod close;
mod datatype;
pub mod json;
mod rows;
mod select;
mod strings;

use bytemuck::Pod;
use bytes::Bytes;
use smallvec::SmallVec;

pub use close::Tolerance;
pub(crate) use datatype::with_number;
pub use datatype::{DataType, Number};
pub use rows::Stack;
pub use select::top_k;
pub use strings::{Strings, StringsBuilder};

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 32;

/// Dimensions, outermost first.
pub type Shape = SmallVec<[i64; 4]>;

/// How many classes a row of this shape scores: its last dimension, but for those of size 1 that image models
/// add after it. `None` if that is dynamic.
pub fn class_count(row: &[i64]) -> Option<usize> {
    row.iter().rfind(|&&size| size != 1).map_or(Some(1), |&size| size.try_into().ok())
}

/// Why data and a shape do not make a tensor.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TensorError {
    #[error("shape has {0} dimensions; the limit is {MAX_RANK}")]
    Rank(usize),
    #[error("shape {0:?} has a negative dimension")]
    NegativeDimension(Shape),
    #[error("shape {0:?} is too large")]
    TooLarge(Shape),
    #[error("shape {shape:?} needs {expected} elements, but the data has {found}")]
    ElementCount { shape: Shape, expected: usize, found: usize },
    #[error("shape {shape:?} of {datatype} needs {expected} bytes, but the data has {found}")]
    ByteCount { shape: Shape, datatype: DataType, expected: usize, found: usize },
    #[error("the data ends inside BYTES element {0}; each is a 4-byte little-endian length, then its bytes")]
    TruncatedString(usize),
    #[error("BOOL data holds the byte {0}; only 0 and 1 are allowed")]
    NotBoolean(u8),
}

/// An immutable row-major tensor; clones share the data.
///
/// The data always matches the shape and is aligned for its type. Numbers are little-endian, BOOL is 0 or 1,
/// and each BYTES element follows its 4-byte length. That is also the protocol's binary form.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    datatype: DataType,
    shape: Shape,
    data: Bytes,
}

impl Tensor {
    /// Checks data in binary form against its shape. Copies only if the data is misaligned.
    pub fn new(datatype: DataType, shape: Shape, data: Bytes) -> Result<Self, TensorError> {
        let count = element_count(&shape)?;
        let Some(width) = datatype.width() else {
            let found = strings::count(&data)?;
            if found != count {
                return Err(TensorError::ElementCount { shape, expected: count, found });
            }
            return Ok(Self { datatype, shape, data });
        };
        if data.len() != count * width {
            return Err(TensorError::ByteCount {
                shape,
                datatype,
                expected: count * width,
                found: data.len(),
            });
        }
        if datatype == DataType::Bool
            && let Some(byte @ 2..) = data.iter().copied().max()
        {
            return Err(TensorError::NotBoolean(byte));
        }
        Ok(Self { datatype, shape, data: aligned(data, width) })
    }

    /// Takes over `values` without copying.
    pub fn from_values<T: Number>(shape: Shape, values: Vec<T>) -> Result<Self, TensorError> {
        Self::vector(values).reshaped(shape)
    }

    /// A one-dimensional tensor that takes over `values` without copying.
    pub fn vector<T: Number>(values: Vec<T>) -> Self {
        Self { datatype: T::DATATYPE, shape: flat(values.len()), data: into_bytes(values) }
    }

    /// A one-dimensional BOOL tensor.
    pub fn booleans(values: impl IntoIterator<Item = bool>) -> Self {
        let data: Bytes = values.into_iter().map(u8::from).collect();
        Self { datatype: DataType::Bool, shape: flat(data.len()), data }
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: Shape) -> Result<Self, TensorError> {
        let (expected, found) = (element_count(&shape)?, self.len());
        if expected != found {
            return Err(TensorError::ElementCount { shape, expected, found });
        }
        Ok(Self { shape, ..self })
    }

    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// The number of elements if each dimension of 0 were 1. Work on an empty tensor can be as large as that.
    pub fn extent(&self) -> usize {
        self.shape.iter().map(|&size| size.max(1) as usize).product()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// False if it holds NaN or an infinity.
    pub fn is_finite(&self) -> bool {
        !self.datatype.is_float()
            || with_number!(self.datatype,
                T => self.values::<T>().iter().fold(true, |all, value| all & Number::to_f64(*value).is_finite()),
                _ => true,
            )
    }

    /// The binary form.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Has `guard` live for as long as any part of the data does.
    pub fn keep(&mut self, guard: impl Send + 'static) {
        self.data = keeping(std::mem::take(&mut self.data), guard);
    }

    /// The elements. Panics unless `T` is the tensor's type; see [`with_number`].
    pub fn values<T: Number>(&self) -> &[T] {
        assert_eq!(T::DATATYPE, self.datatype);
        if self.data.is_empty() { &[] } else { bytemuck::cast_slice(&self.data) }
    }

    /// The elements of a BYTES tensor. Panics for any other type.
    pub fn strings(&self) -> Strings<'_> {
        assert_eq!(self.datatype, DataType::Bytes);
        Strings::new(&self.data)
    }
}

/// Multiplies a declared shape. The result times any element's width fits a `usize`.
pub fn element_count(shape: &[i64]) -> Result<usize, TensorError> {
    const MAX_ELEMENTS: i64 = 1 << 48;
    if shape.len() > MAX_RANK {
        return Err(TensorError::Rank(shape.len()));
    }
    // Zeros are left out of the bound, so that no partial product of an empty shape overflows either.
    let mut bound = 1i64;
    for &dimension in shape {
        if dimension < 0 {
            return Err(TensorError::NegativeDimension(shape.into()));
        }
        bound = bound.saturating_mul(dimension.max(1));
    }
    if bound > MAX_ELEMENTS {
        return Err(TensorError::TooLarge(shape.into()));
    }
    Ok(if shape.contains(&0) { 0 } else { bound as usize })
}

/// Gives the one dynamic dimension of `shape`, if it has one, the size that `count` elements need.
/// `None` if it has several.
pub fn fill_dynamic(mut shape: Shape, count: usize) -> Option<Shape> {
    let fixed =
        shape.iter().filter(|&&size| size > 0).fold(1i64, |product, &size| product.saturating_mul(size));
    let mut dynamic = shape.iter_mut().filter(|size| **size < 0);
    if let Some(size) = dynamic.next() {
        *size = count as i64 / fixed;
    }
    dynamic.next().is_none().then_some(shape)
}

/// The same bytes, with `guard` living for as long as any part of them does.
pub fn keeping(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Keeper<G>(Bytes, G);
    impl<G> AsRef<[u8]> for Keeper<G> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Keeper(bytes, guard))
}

fn flat(len: usize) -> Shape {
    smallvec::smallvec![len as i64]
}

fn into_bytes<T: Pod + Send>(values: Vec<T>) -> Bytes {
    struct Owner<T>(Vec<T>);
    impl<T: Pod> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Owner(values))
}

fn aligned(data: Bytes, width: usize) -> Bytes {
    if data.as_ptr().addr().is_multiple_of(width) {
        return data;
    }
    into_bytes(bytemuck::pod_collect_to_vec::<u8, u64>(&data)).slice(..data.len())
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    #[test]
    fn copies_only_misaligned_data() {
        let buffer = into_bytes(vec![0u64; 2]);
        let in_place = Tensor::new(DataType::Fp32, smallvec![2], buffer.slice(4..12)).unwrap();
        assert_eq!(in_place.data().as_ptr(), buffer[4..].as_ptr());
        let moved = Tensor::new(DataType::Fp32, smallvec![3], buffer.slice(1..13)).unwrap();
        assert_eq!(moved.values::<f32>(), [0.0; 3]);
    }

    #[test]
    fn refuses_shapes_that_overflow_even_when_empty() {
        assert_eq!(element_count(&[]), Ok(1));
        assert_eq!(element_count(&[3, 0]), Ok(0));
        assert!(matches!(element_count(&[1 << 32, 1 << 32]), Err(TensorError::TooLarge(_))));
        assert!(matches!(element_count(&[1 << 40, 1 << 40, 0]), Err(TensorError::TooLarge(_))));
        assert!(matches!(element_count(&[-1, -1]), Err(TensorError::NegativeDimension(_))));
    }

    #[test]
    fn refuses_booleans_other_than_zero_and_one() {
        let result = Tensor::new(DataType::Bool, smallvec![2], Bytes::from_static(&[1, 2]));
        assert_eq!(result, Err(TensorError::NotBoolean(2)));
    }
}
