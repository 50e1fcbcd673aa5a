//! Tensors to and from ONNX Runtime's values. `ort`'s own wrappers allocate for each value, and refuse strings
//! that hold NUL or are not UTF-8.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{slice, thread};

use bytes::Bytes;
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::sys::ONNXTensorElementDataType as ElementType;
use ort::{AsPointer, api, sys};
use smallvec::smallvec;

use crate::engine::{RunError, release_memory};
use crate::tensor::{DataType, Shape, StringsBuilder, Tensor, TensorError, element_count};

/// Up to this size, copying an output is cheaper than keeping the engine's buffer.
const COPIED_BYTES: usize = 4096;

pub fn check(status: sys::OrtStatusPtr) -> Result<(), RunError> {
    // SAFETY: every status passed here was just returned by the C API, and is not used again.
    Ok(unsafe { ort::Error::result_from_status(status) }?)
}

/// An owned `OrtValue` that may point into tensors borrowed for `'a`.
#[repr(transparent)]
pub struct Value<'a>(NonNull<sys::OrtValue>, PhantomData<&'a Tensor>);

impl Drop for Value<'_> {
    fn drop(&mut self) {
        // SAFETY: the value is owned, and released once.
        unsafe { (api().ReleaseValue)(self.0.as_ptr()) }
    }
}

impl<'a> Value<'a> {
    fn create(call: impl FnOnce(*mut *mut sys::OrtValue) -> sys::OrtStatusPtr) -> Result<Self, RunError> {
        let mut value = ptr::null_mut();
        check(call(&mut value))?;
        Ok(Self(NonNull::new(value).expect("a successful call gives a value"), PhantomData))
    }

    /// Lets the engine read a tensor in place. Only strings are copied.
    pub fn lend(tensor: &'a Tensor, memory: &MemoryInfo<'_>) -> Result<Self, RunError> {
        let (shape, rank, kind) =
            (tensor.shape().as_ptr(), tensor.shape().len(), element_type(tensor.datatype()));
        if tensor.datatype() != DataType::Bytes {
            let (data, length) = (tensor.data().as_ptr().cast_mut().cast(), tensor.data().len());
            // SAFETY: a tensor's data is aligned and matches its shape. The engine does not write to inputs.
            return Self::create(|out| unsafe {
                (api().CreateTensorWithDataAsOrtValue)(memory.ptr(), data, length, shape, rank, kind, out)
            });
        }
        let allocator = default_allocator()?;
        // SAFETY: `shape` points to `rank` dimensions.
        let value =
            Self::create(|out| unsafe { (api().CreateTensorAsOrtValue)(allocator, shape, rank, kind, out) })?;
        for (index, element) in tensor.strings().enumerate() {
            let mut buffer = ptr::null_mut();
            // SAFETY: the value has an element for each of the tensor's, and the call sizes the buffer for it.
            unsafe {
                check((api().GetResizedStringTensorElementBuffer)(
                    value.0.as_ptr(),
                    index,
                    element.len(),
                    &mut buffer,
                ))?;
                ptr::copy_nonoverlapping(element.as_ptr(), buffer.cast(), element.len());
            }
        }
        Ok(value)
    }

    /// Turns an output into a tensor that no longer depends on `inputs`, which the run was given.
    pub fn into_tensor(
        self,
        datatype: DataType,
        inputs: &[Option<Tensor>],
        session: &Arc<Session>,
    ) -> Result<Tensor, RunError> {
        let shape = self.shape(datatype)?;
        let count = element_count(&shape)?;
        let Some(width) = datatype.width() else { return Ok(self.strings(count)?.reshaped(shape)?) };
        let data = self.data(count * width)?;
        // A graph that returns its input unchanged gives back the borrowed buffer.
        let borrowed =
            || inputs.iter().flatten().any(|input| input.data().as_ptr_range().contains(&data.as_ptr()));
        let data = if data.len() <= COPIED_BYTES || borrowed() {
            Bytes::copy_from_slice(data)
        } else {
            let data = NonNull::from(data);
            let value = Value(std::mem::ManuallyDrop::new(self).0, PhantomData);
            Bytes::from_owner(EngineBuffer {
                data,
                _value: value,
                _session: SessionGuard(Some(session.clone())),
            })
        };
        Ok(Tensor::new(datatype, shape, data)?)
    }

    /// Turns a ZipMap's sequence of maps into `[N, keys]`. A map gives its values in ascending order of its keys.
    pub fn unzip(&self, columns: &[usize]) -> Result<Tensor, RunError> {
        const MAP_VALUES: usize = 1;
        let mut rows = 0;
        // SAFETY: the value is live; the call fails for one that is not a sequence.
        check(unsafe { (api().GetValueCount)(self.0.as_ptr(), &mut rows) })?;
        let mut scores = vec![0f32; rows * columns.len()];
        for row in 0..rows {
            let values = self.item(row)?.item(MAP_VALUES)?;
            if element_count(&values.shape(DataType::Fp32)?)? != columns.len() {
                return Err(RunError::Failed("a ZipMap has two classes with one name".into()));
            }
            for (bytes, column) in
                values.data(columns.len() * size_of::<f32>())?.as_chunks().0.iter().zip(columns)
            {
                scores[row * columns.len() + column] = f32::from_ne_bytes(*bytes);
            }
        }
        Ok(Tensor::from_values(smallvec![rows as i64, columns.len() as i64], scores)?)
    }

    fn item(&self, index: usize) -> Result<Self, RunError> {
        let allocator = default_allocator()?;
        // SAFETY: the value is live, and the call checks the index.
        Self::create(|out| unsafe { (api().GetValue)(self.0.as_ptr(), index as i32, allocator, out) })
    }

    /// The shape, after checking that this is a tensor of the type that the graph declares.
    fn shape(&self, datatype: DataType) -> Result<Shape, RunError> {
        let (mut kind, mut dimensions, mut rank) = (element_type(datatype), ptr::null(), 0);
        // SAFETY: the value is live, and owns the dimensions.
        check(unsafe {
            (api().GetTensorElementTypeAndShapeDataReference)(
                self.0.as_ptr(),
                &mut kind,
                &mut dimensions,
                &mut rank,
            )
        })?;
        if kind != element_type(datatype) {
            return Err(RunError::Failed(format!("an output is not of its declared type, {datatype}")));
        }
        if rank == 0 {
            return Ok(Shape::new());
        }
        // SAFETY: the call gave `rank` dimensions.
        Ok(Shape::from_slice(unsafe { slice::from_raw_parts(dimensions, rank) }))
    }

    /// The elements of a numeric tensor. `length` must come from its `shape`.
    fn data(&self, length: usize) -> Result<&[u8], RunError> {
        if length == 0 {
            return Ok(&[]);
        }
        let mut data = ptr::null_mut();
        // SAFETY: the value is a live tensor of `length` bytes, which nothing writes to after the run.
        unsafe {
            check((api().GetTensorMutableData)(self.0.as_ptr(), &mut data))?;
            Ok(slice::from_raw_parts(data.cast(), length))
        }
    }

    fn strings(&self, count: usize) -> Result<Tensor, RunError> {
        let mut length = 0;
        // SAFETY: the value is live; the call fails for one that does not hold strings.
        check(unsafe { (api().GetStringTensorDataLength)(self.0.as_ptr(), &mut length) })?;
        let (mut text, mut starts) = (vec![0u8; length], vec![length; count + 1]);
        // SAFETY: each buffer has at least the length given beside it.
        check(unsafe {
            (api().GetStringTensorContent)(
                self.0.as_ptr(),
                text.as_mut_ptr().cast(),
                length,
                starts.as_mut_ptr(),
                count,
            )
        })?;
        let mut strings = StringsBuilder::with_capacity(length + count * size_of::<u32>());
        starts.windows(2).for_each(|span| strings.push(&text[span[0]..span[1]]));
        Ok(strings.finish())
    }
}

/// An output that stays in the engine's memory. The fields drop in order: the session outlives the value.
struct EngineBuffer {
    data: NonNull<[u8]>,
    _value: Value<'static>,
    _session: SessionGuard,
}

// SAFETY: the buffer is immutable, and a value may be released on any thread.
unsafe impl Send for EngineBuffer {}

impl AsRef<[u8]> for EngineBuffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `_value` owns the data.
        unsafe { self.data.as_ref() }
    }
}

/// A response to a slow reader can outlive its version. The session is then freed off the connection's thread.
struct SessionGuard(Option<Arc<Session>>);

impl Drop for SessionGuard {
    fn drop(&mut self) {
        if let Some(session) = self.0.take().and_then(Arc::into_inner) {
            thread::spawn(|| {
                drop(session);
                release_memory();
            });
        }
    }
}

fn default_allocator() -> Result<*mut sys::OrtAllocator, RunError> {
    let mut allocator = ptr::null_mut();
    // SAFETY: the call gives a pointer to a static allocator.
    check(unsafe { (api().GetAllocatorWithDefaultOptions)(&mut allocator) })?;
    Ok(allocator)
}

fn element_type(datatype: DataType) -> ElementType {
    match datatype {
        DataType::Bool => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        DataType::Uint8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        DataType::Uint16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
        DataType::Uint32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
        DataType::Uint64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
        DataType::Int8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        DataType::Int16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
        DataType::Int32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        DataType::Int64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        DataType::Fp16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        DataType::Bf16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
        DataType::Fp32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        DataType::Fp64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
        DataType::Bytes => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
    }
}

impl From<TensorError> for RunError {
    fn from(error: TensorError) -> Self {
        Self::Failed(format!("an output is not a valid tensor: {error}"))
    }
}
