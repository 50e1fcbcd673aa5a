//! BYTES elements in binary form: each follows its 4-byte little-endian length.

use super::{DataType, Tensor, TensorError, flat};

const PREFIX: usize = size_of::<u32>();

/// Iterates over BYTES elements.
#[derive(Clone)]
pub struct Strings<'a> {
    rest: &'a [u8],
}

impl<'a> Strings<'a> {
    pub(super) fn new(data: &'a [u8]) -> Self {
        Self { rest: data }
    }
}

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.rest.split_first_chunk::<PREFIX>()?;
        let (element, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.rest = rest;
        Some(element)
    }
}

pub(super) fn count(data: &[u8]) -> Result<usize, TensorError> {
    let mut strings = Strings::new(data);
    let count = strings.by_ref().count();
    if strings.rest.is_empty() { Ok(count) } else { Err(TensorError::TruncatedString(count)) }
}

/// The bytes that the first `count` elements take.
pub(super) fn span(data: &[u8], count: usize) -> usize {
    Strings::new(data).take(count).map(|element| PREFIX + element.len()).sum()
}

/// Builds a BYTES tensor element by element.
#[derive(Default)]
pub struct StringsBuilder {
    data: Vec<u8>,
    count: usize,
}

impl StringsBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), count: 0 }
    }

    pub fn push(&mut self, element: &[u8]) {
        self.push_with(|data| data.extend_from_slice(element));
    }

    /// Adds the element that `write` appends to the buffer.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.data.len() + PREFIX;
        self.data.extend_from_slice(&[0; PREFIX]);
        write(&mut self.data);
        let length = u32::try_from(self.data.len() - start).expect("a BYTES element is under 4 GiB");
        self.data[start - PREFIX..start].copy_from_slice(&length.to_le_bytes());
        self.count += 1;
    }

    /// The elements as a one-dimensional tensor.
    pub fn finish(self) -> Tensor {
        Tensor { datatype: DataType::Bytes, shape: flat(self.count), data: self.data.into() }
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for StringsBuilder {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut builder = Self::default();
        elements.into_iter().for_each(|element| builder.push(element.as_ref()));
        builder
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tensor::seeded())]

        #[test]
        fn elements_round_trip_and_truncation_is_refused(elements in vec(vec(any::<u8>(), 0..9), 1..9), cut in 1..4usize) {
            let tensor = StringsBuilder::from_iter(&elements).finish();
            let read = Tensor::new(DataType::Bytes, tensor.shape.clone(), tensor.data.clone()).unwrap();
            prop_assert_eq!(read.strings().collect::<Vec<_>>(), elements.clone());
            let short = &tensor.data[..tensor.data.len() - cut];
            prop_assert_eq!(count(short), Err(TensorError::TruncatedString(elements.len() - 1)));
        }
    }
}
