//! Tensors to and from OpenVINO's.

use std::{ptr, slice};

use bytes::Bytes;
use openvino_sys::{self as sys, ov_element_type_e as ElementType};

use super::api::{Error, Owned, check};
use crate::engine::RunError;
use crate::tensor::{DataType, Shape, Tensor};

pub type Value = Owned<sys::ov_tensor_t>;

/// Lets the engine read a tensor in place.
///
/// # Safety
/// No run may read the value after `tensor` is gone.
pub unsafe fn lend(tensor: &Tensor) -> Result<Value, Error> {
    let kind = element_type(tensor.datatype());
    let shape =
        sys::ov_shape_t { rank: tensor.shape().len() as i64, dims: tensor.shape().as_ptr().cast_mut() };
    let data = tensor.data().as_ptr().cast_mut().cast();
    // SAFETY: a tensor's data is aligned and matches its shape. The engine does not write to inputs.
    unsafe {
        Owned::create(sys::ov_tensor_free, |out| sys::ov_tensor_create_from_host_ptr(kind, shape, data, out))
    }
}

/// Copies an output, whose buffer the request's next run overwrites.
pub fn copy(value: &Value, datatype: DataType) -> Result<Tensor, RunError> {
    let (mut kind, mut length, mut data) = (ElementType::DYNAMIC, 0, ptr::null_mut());
    // SAFETY: the value is live.
    check(unsafe { sys::ov_tensor_get_element_type(value.ptr(), &mut kind) })?;
    if kind != element_type(datatype) {
        return Err(RunError::Failed(format!("an output is not of its declared type, {datatype}")));
    }
    // SAFETY: the value is live, and holds `length` bytes that nothing writes to until the next run.
    let data = unsafe {
        check(sys::ov_tensor_get_byte_size(value.ptr(), &mut length))?;
        if length == 0 {
            Bytes::new()
        } else {
            check(sys::ov_tensor_data(value.ptr(), &mut data))?;
            Bytes::copy_from_slice(slice::from_raw_parts(data.cast(), length))
        }
    };
    Ok(Tensor::new(datatype, shape(value)?, data)?)
}

fn shape(value: &Value) -> Result<Shape, Error> {
    let mut shape = sys::ov_shape_t { rank: 0, dims: ptr::null_mut() };
    // SAFETY: the value is live. The call gives `rank` new dimensions, which are freed once.
    unsafe {
        match sys::ov_tensor_get_shape(value.ptr(), &mut shape) {
            // It cannot describe a scalar.
            sys::ov_status_e::INVALID_C_PARAM => return Ok(Shape::new()),
            status => check(status)?,
        }
        let copy = (0..shape.rank as usize).map(|axis| *shape.dims.add(axis)).collect();
        sys::ov_shape_free(&mut shape);
        Ok(copy)
    }
}

/// The shape that the engine has inferred for a port, unless its rank is unknown.
pub fn declared_shape(port: &Owned<sys::ov_output_const_port_t>) -> Result<Option<Shape>, Error> {
    let unknown = sys::ov_dimension_t { min: -1, max: -1 };
    let mut shape = sys::ov_partial_shape { rank: unknown, dims: ptr::null_mut() };
    let size = |bounds: sys::ov_dimension_t| if bounds.min == bounds.max { bounds.max } else { -1 };
    // SAFETY: the port is live. For a known rank the call gives that many new dimensions, which are freed once.
    unsafe {
        check(sys::ov_port_get_partial_shape(port.ptr(), &mut shape))?;
        let rank = usize::try_from(size(shape.rank)).ok();
        let copy = rank.map(|rank| (0..rank).map(|axis| size(*shape.dims.add(axis))).collect());
        sys::ov_partial_shape_free(&mut shape);
        Ok(copy)
    }
}

fn element_type(datatype: DataType) -> ElementType {
    match datatype {
        DataType::Bool => ElementType::OV_BOOLEAN,
        DataType::Uint8 => ElementType::U8,
        DataType::Uint16 => ElementType::U16,
        DataType::Uint32 => ElementType::U32,
        DataType::Uint64 => ElementType::U64,
        DataType::Int8 => ElementType::I8,
        DataType::Int16 => ElementType::I16,
        DataType::Int32 => ElementType::I32,
        DataType::Int64 => ElementType::I64,
        DataType::Fp16 => ElementType::F16,
        DataType::Bf16 => ElementType::BF16,
        DataType::Fp32 => ElementType::F32,
        DataType::Fp64 | DataType::Bytes => unreachable!("a model with {datatype} is refused at load"),
    }
}
