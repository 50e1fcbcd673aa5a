//! NumPy's `.npy` files as tensors.

use std::io;

use npyz::{DType, Deserialize, NpyFile, NpyHeader, Order, TypeChar};

use crate::tensor::{Shape, StringsBuilder, Tensor, TensorError, element_count};

pub const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Debug, thiserror::Error)]
pub enum NpyError {
    #[error("it is a damaged .npy file: {0}")]
    Damaged(#[from] io::Error),
    #[error("the file is cut short of its shape, {0:?}")]
    Truncated(Shape),
    #[error("its dtype, {0}, is not a number, a bool or a string; convert it with astype() before saving")]
    Unsupported(String),
    #[error(transparent)]
    Shape(#[from] TensorError),
}

/// Takes either byte order, and C or Fortran layout. Never unpickles.
pub fn read(mut bytes: &[u8]) -> Result<Tensor, NpyError> {
    let header = NpyHeader::from_reader(&mut bytes)?;
    let unsupported = NpyError::Unsupported(header.dtype().descr());
    let (DType::Plain(element), false) = (header.dtype(), header.uses_pickled_array()) else {
        return Err(unsupported);
    };
    let shape: Shape = header.shape().iter().map(|&size| size as i64).collect();
    if element_count(&shape)?.saturating_mul(element.num_bytes().unwrap_or(1).max(1)) > bytes.len() {
        return Err(NpyError::Truncated(shape));
    }
    let file = NpyFile::with_header(header, bytes);
    let flat = match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, _) => Tensor::booleans(row_major::<bool>(file)?),
        (TypeChar::Uint, 1) => Tensor::vector(row_major::<u8>(file)?),
        (TypeChar::Uint, 2) => Tensor::vector(row_major::<u16>(file)?),
        (TypeChar::Uint, 4) => Tensor::vector(row_major::<u32>(file)?),
        (TypeChar::Uint, 8) => Tensor::vector(row_major::<u64>(file)?),
        (TypeChar::Int, 1) => Tensor::vector(row_major::<i8>(file)?),
        (TypeChar::Int, 2) => Tensor::vector(row_major::<i16>(file)?),
        (TypeChar::Int, 4) => Tensor::vector(row_major::<i32>(file)?),
        (TypeChar::Int, 8) => Tensor::vector(row_major::<i64>(file)?),
        (TypeChar::Float, 2) => Tensor::vector(row_major::<half::f16>(file)?),
        (TypeChar::Float, 4) => Tensor::vector(row_major::<f32>(file)?),
        (TypeChar::Float, 8) => Tensor::vector(row_major::<f64>(file)?),
        (TypeChar::ByteStr, _) => StringsBuilder::from_iter(row_major::<Vec<u8>>(file)?).finish(),
        (TypeChar::UnicodeStr, _) => StringsBuilder::from_iter(row_major::<String>(file)?).finish(),
        _ => return Err(unsupported),
    };
    Ok(flat.reshaped(shape)?)
}

fn row_major<T: Deserialize + Clone>(file: NpyFile<&[u8]>) -> io::Result<Vec<T>> {
    let header = file.header().clone();
    let stored = file.into_vec::<T>()?;
    if header.order() == Order::C {
        return Ok(stored);
    }
    let position = |mut index: u64| {
        let mut position = 0;
        for (size, stride) in header.shape().iter().zip(header.strides()).rev() {
            position += index % size * stride;
            index /= size;
        }
        position as usize
    };
    Ok((0..header.len()).map(|index| stored[position(index)].clone()).collect())
}
