//! Joining and splitting tensors along their first dimension.

use bytes::Bytes;

use super::{DataType, Shape, Tensor, aligned, strings};

/// A tensor that grows by rows.
pub struct Stack {
    datatype: DataType,
    shape: Shape,
    data: Vec<u8>,
}

impl Stack {
    /// With no rows yet, and room for `bytes`.
    pub fn like(tensor: &Tensor, bytes: usize) -> Self {
        let mut shape = tensor.shape.clone();
        shape.iter_mut().take(1).for_each(|rows| *rows = 0);
        Self { datatype: tensor.datatype, shape, data: Vec::with_capacity(bytes) }
    }

    /// False, and nothing changes, if the rows are of another kind.
    pub fn push(&mut self, part: &Tensor) -> bool {
        let stacks = part.has_rows_of(self.datatype, &self.shape);
        if stacks {
            self.shape[0] += part.shape[0];
            self.data.extend_from_slice(&part.data);
        }
        stacks
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    pub fn finish(self) -> Tensor {
        let data = aligned(Bytes::from(self.data), self.datatype.width().unwrap_or(1));
        Tensor { datatype: self.datatype, shape: self.shape, data }
    }
}

impl Tensor {
    /// The size of the first dimension; `None` for a scalar.
    pub fn rows(&self) -> Option<usize> {
        self.shape.first().map(|&rows| rows as usize)
    }

    /// Whether [`Tensor::stack`] can join the two.
    pub fn stacks_with(&self, other: &Self) -> bool {
        self.has_rows_of(other.datatype, &other.shape)
    }

    fn has_rows_of(&self, datatype: DataType, shape: &[i64]) -> bool {
        self.datatype == datatype && self.rows().is_some() && self.shape.get(1..) == shape.get(1..)
    }

    /// Joins the rows of one or more tensors. Panics unless they all stack with each other.
    pub fn stack<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let first = parts.clone().next().expect("there is a tensor to stack");
        let mut stack = Stack::like(first, parts.clone().map(|part| part.data.len()).sum());
        parts.for_each(|part| assert!(stack.push(part)));
        stack.finish()
    }

    /// Removes and returns the first rows, without copying. Panics if there are fewer.
    pub fn take_rows(&mut self, rows: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[0] = rows as i64;
        assert!(shape[0] <= self.shape[0]);
        self.shape[0] -= shape[0];
        let count = shape.iter().product::<i64>() as usize;
        let bytes =
            self.datatype.width().map_or_else(|| strings::span(&self.data, count), |width| count * width);
        Self { datatype: self.datatype, shape, data: self.data.split_to(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::super::StringsBuilder;
    use super::*;

    #[test]
    fn taking_rows_undoes_stacking() {
        let text = |rows, elements: &[&str]| {
            StringsBuilder::from_iter(elements).finish().reshaped(smallvec![rows, 2]).unwrap()
        };
        let numbers =
            |rows, values: &[i64]| Tensor::from_values(smallvec![rows, 2], values.to_vec()).unwrap();
        for parts in [
            [text(1, &["a", ""]), text(2, &["bcd", "e", "", "f"])],
            [numbers(1, &[1, 2]), numbers(2, &[3, 4, 5, 6])],
        ] {
            let mut stacked = Tensor::stack(parts.iter());
            assert_eq!(stacked.shape(), [3, 2]);
            assert_eq!([stacked.take_rows(1), stacked.take_rows(2)], parts);
        }
    }
}
