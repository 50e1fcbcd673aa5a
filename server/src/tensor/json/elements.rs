//! Reading a JSON array, flat or nested, into a tensor.

use half::{bf16, f16};

use super::decimal::Decimal;
use super::{JsonError, Reader};
use crate::tensor::{DataType, MAX_RANK, Number, Shape, StringsBuilder, Tensor, with_number};

/// Reads a scalar or evenly nested arrays. The tensor's shape is that of the nesting.
///
/// `expected` elements are reserved, as far as the remaining text could hold them.
pub fn read_tensor(
    reader: &mut Reader<'_>,
    datatype: DataType,
    expected: usize,
) -> Result<Tensor, JsonError> {
    read_tensor_with(reader, datatype, expected, |reader, strings| {
        strings.push(reader.string()?.as_bytes());
        Ok(())
    })
}

/// Like [`read_tensor`], with `string` reading and pushing each BYTES element.
pub fn read_tensor_with(
    reader: &mut Reader<'_>,
    datatype: DataType,
    expected: usize,
    mut string: impl FnMut(&mut Reader<'_>, &mut StringsBuilder) -> Result<(), JsonError>,
) -> Result<Tensor, JsonError> {
    let capacity = expected.min((reader.text.len() - reader.position) / 2);
    let (shape, flat) = with_number!(datatype,
        T => {
            let mut values = Vec::with_capacity(capacity);
            (read_nested(reader, #[inline(always)] |reader| T::read(reader).map(|value| values.push(value)))?, Tensor::vector(values))
        },
        Bool => {
            let mut values = Vec::with_capacity(capacity);
            (read_nested(reader, |reader| reader.boolean().map(|value| values.push(value)))?, Tensor::booleans(values))
        },
        Bytes => {
            let mut strings = StringsBuilder::default();
            (read_nested(reader, |reader| string(reader, &mut strings))?, strings.finish())
        },
    );
    flat.reshaped(shape).map_err(|error| reader.error(error))
}

fn read_nested(
    reader: &mut Reader<'_>,
    mut element: impl FnMut(&mut Reader<'_>) -> Result<(), JsonError>,
) -> Result<Shape, JsonError> {
    let mut ahead = reader.clone();
    let rank = std::iter::from_fn(|| ahead.eat("[").then_some(())).take(MAX_RANK + 1).count();
    if rank > MAX_RANK {
        return Err(
            reader.error(format_args!("arrays are nested to a depth past the rank limit of {MAX_RANK}"))
        );
    }
    let mut shape = Shape::from_elem(UNSEEN, rank);
    read_level(reader, &mut shape, &mut element)?;
    Ok(shape)
}

const UNSEEN: i64 = -1;

fn read_level(
    reader: &mut Reader<'_>,
    shape: &mut [i64],
    element: &mut impl FnMut(&mut Reader<'_>) -> Result<(), JsonError>,
) -> Result<(), JsonError> {
    let Some((size, inner)) = shape.split_first_mut() else { return element(reader) };
    let mut count = 0;
    if inner.is_empty() {
        // A local cursor stays in registers through the hot loop.
        let mut cursor = reader.clone();
        cursor.array(
            #[inline(always)]
            |reader| element(reader).map(|()| count += 1),
        )?;
        *reader = cursor;
    } else {
        reader.array(|reader| read_level(reader, inner, element).map(|()| count += 1))?;
    }
    if *size != UNSEEN && *size != count {
        return Err(
            reader.error(format_args!("ragged nesting: a row has {count} items, an earlier one {size}"))
        );
    }
    *size = count;
    Ok(())
}

trait Element: Sized {
    fn read(reader: &mut Reader<'_>) -> Result<Self, JsonError>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Element for $type {
            #[inline(always)]
            fn read(reader: &mut Reader<'_>) -> Result<Self, JsonError> {
                reader.integer(format_args!("an integer that fits {}", Self::DATATYPE))
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, i8, i16, i32, i64);

macro_rules! floats {
    ($($type:ty: $convert:expr),*) => {$(
        impl Element for $type {
            #[inline(always)]
            fn read(reader: &mut Reader<'_>) -> Result<Self, JsonError> {
                reader.peek();
                let rest = &reader.text[reader.position..];
                let Some(number) = Decimal::scan(rest) else { return non_finite(reader).map(Number::from_f64) };
                let value: Self = $convert(number, rest);
                if !value.is_finite() {
                    return Err(reader.expected(format_args!("a number that fits {}", Self::DATATYPE)));
                }
                reader.position += number.length;
                Ok(value)
            }
        }
    )*};
}
floats!(f32: Decimal::to_f32, f64: Decimal::to_f64, f16: narrowed, bf16: narrowed);

fn narrowed<T: Number>(number: Decimal, text: &[u8]) -> T {
    T::from_f64(number.to_f64(text))
}

fn non_finite(reader: &mut Reader<'_>) -> Result<f64, JsonError> {
    let words =
        [("NaN", f64::NAN), ("null", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", -f64::INFINITY)];
    let found = words.into_iter().find(|(word, _)| reader.eat(word));
    found.map(|(_, value)| value).ok_or_else(|| reader.expected("a number"))
}
