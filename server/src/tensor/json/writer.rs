//! Writing tensors as JSON.

use half::{bf16, f16};

use crate::tensor::{DataType, Tensor, with_number};

/// A BYTES element that JSON cannot hold.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("element {0} is not UTF-8, so JSON cannot hold it")]
pub struct NotUtf8(usize);

/// About the most text that an element takes, with its comma. For a string, that is besides its own bytes.
pub fn element_text_size(datatype: DataType) -> usize {
    match datatype {
        DataType::Uint8 | DataType::Bytes => 4,
        DataType::Int8 | DataType::Bool | DataType::Uint16 | DataType::Int16 => 6,
        DataType::Uint32 | DataType::Int32 => 11,
        DataType::Fp16 | DataType::Bf16 | DataType::Fp32 => 14,
        DataType::Uint64 | DataType::Int64 | DataType::Fp64 => 22,
    }
}

pub fn text_size(tensor: &Tensor) -> usize {
    let strings = if tensor.datatype() == DataType::Bytes { 2 * tensor.data().len() } else { 0 };
    strings + tensor.len() * element_text_size(tensor.datatype())
}

/// Writes the elements with commas between them and no brackets. Floats take their shortest exact form.
pub fn write_elements(out: &mut Vec<u8>, tensor: &Tensor) -> Result<(), NotUtf8> {
    if tensor.is_empty() {
        return Ok(());
    }
    // Room that is never written to costs nothing, and outgrowing it would take a copy of the whole.
    let size = text_size(tensor);
    out.reserve(size + size / 4);
    with_number!(tensor.datatype(),
        T => write_numbers(out, tensor.values::<T>()),
        Bool => for &value in tensor.data() {
            out.extend_from_slice(if value == 0 { b"false," } else { b"true," });
        },
        Bytes => for (index, element) in tensor.strings().enumerate() {
            write_string(out, str::from_utf8(element).map_err(|_| NotUtf8(index))?);
            out.push(b',');
        },
    );
    out.pop();
    Ok(())
}

/// Writes the elements as one flat array.
pub fn write_array(out: &mut Vec<u8>, tensor: &Tensor) -> Result<(), NotUtf8> {
    out.push(b'[');
    write_elements(out, tensor)?;
    out.push(b']');
    Ok(())
}

/// Writes a quoted, escaped string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

/// Writes dimensions as an array.
pub fn write_shape(out: &mut Vec<u8>, shape: &[i64]) {
    serde_json::to_writer(out, shape).expect("writing to memory cannot fail");
}

fn write_numbers<T: Element>(out: &mut Vec<u8>, values: &[T]) {
    for value in values {
        value.write(out);
        out.push(b',');
    }
}

trait Element: Copy {
    fn write(self, out: &mut Vec<u8>);
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn write(self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes());
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, i8, i16, i32, i64);

macro_rules! floats {
    ($($type:ty as $wide:ty),*) => {$(
        impl Element for $type {
            fn write(self, out: &mut Vec<u8>) {
                let mut buffer = zmij::Buffer::new();
                let value = <$wide>::from(self);
                let text = if value.is_finite() { buffer.format_finite(value) } else { non_finite(value.into()) };
                out.extend_from_slice(text.as_bytes());
            }
        }
    )*};
}
floats!(f16 as f32, bf16 as f32, f32 as f32, f64 as f64);

#[cold]
fn non_finite(value: f64) -> &'static str {
    match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
