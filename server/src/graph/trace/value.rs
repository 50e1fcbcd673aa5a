//! What is known at load about one tensor in a graph.

use std::rc::Rc;

use baton_proto::onnx::TensorProto;

use crate::graph::node::{floats, integers};
use crate::graph::ports::datatype;
use crate::graph::size::Size;
use crate::tensor::DataType;

/// The most elements of a tensor that are followed one by one. Shapes, axes and pads have fewer.
pub const MOST_LISTED: usize = 64;

pub type Dims = Vec<Size>;

#[derive(Clone, Debug)]
pub struct Value {
    /// `None` if even the rank is unknown.
    pub shape: Option<Dims>,
    pub datatype: Option<DataType>,
    pub rows: Rows,
    pub holds: Holds,
    /// Whether it depends on the inputs at all. An engine computes the rest at load.
    pub live: bool,
}

/// How a tensor depends on the rows of a batch.
#[derive(Clone, Debug, PartialEq)]
pub enum Rows {
    /// No request's values reach it, and its shape is the same for every size of batch.
    Shared,
    /// `axis` counts `outer` times the batch times some inner size, in that order. The elements of one row of the
    /// batch are those that the row would have alone.
    Along {
        axis: usize,
        outer: Size,
    },
    Unproved(Obstacle),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: Cause,
    /// Where it arose. A rule leaves this for its caller to fill in.
    pub place: Option<Rc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    MixesRows,
    UsesBatchSize,
    NoRule,
    NoBatchAxis,
}

/// What is known of the elements.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Holds {
    #[default]
    Anything,
    /// None is negative.
    Naturals,
    /// Each integer or boolean, in order.
    Sizes(Vec<Size>),
    Floats(Vec<f32>),
    /// Each is its row's place in the batch times `stride`. With `offset`, a shared natural is added to that.
    RowNumbers {
        stride: Size,
        offset: bool,
    },
    /// Coordinates along the last axis, the first of which is the row's place in the batch.
    OwnRowFirst,
}

impl From<Cause> for Rows {
    fn from(cause: Cause) -> Self {
        Self::Unproved(Obstacle { cause, place: None })
    }
}

impl Rows {
    pub fn along(axis: usize) -> Self {
        Self::Along { axis, outer: 1.into() }
    }

    /// The rows of a tensor that only repeats `self` to fill `shape`. Every row gets the same from a shared one.
    pub fn spread_over(self, shape: &[Size]) -> Self {
        match (self, shape.iter().position(Size::depends_on_batch)) {
            (Self::Shared, Some(axis)) => Self::along(axis),
            (rows, _) => rows,
        }
    }

    /// Whether a tensor of this shape can have these rows.
    pub fn fit(&self, shape: &[Size]) -> bool {
        let mut varying = shape.iter().enumerate().filter(|(_, size)| size.depends_on_batch());
        match (self, varying.next(), varying.next()) {
            (Self::Unproved(_), ..) | (Self::Shared, None, _) => true,
            (Self::Along { axis, outer }, Some((found, size)), None) => {
                found == *axis && size.divided(outer).is_some_and(|rest| rest.is_per_row())
            }
            _ => false,
        }
    }
}

impl Holds {
    /// Whether the elements themselves would differ in another batch.
    pub fn depends_on_batch(&self) -> bool {
        match self {
            Self::Sizes(sizes) => sizes.iter().any(Size::depends_on_batch),
            Self::RowNumbers { .. } | Self::OwnRowFirst => true,
            _ => false,
        }
    }

    /// The elements that are listed as sizes, if any.
    pub fn sizes(&self) -> &[Size] {
        if let Self::Sizes(sizes) = self { sizes } else { &[] }
    }

    pub fn is_natural(&self) -> bool {
        match self {
            Self::Sizes(sizes) => sizes.iter().all(Size::is_natural),
            other => *other == Self::Naturals,
        }
    }
}

impl Value {
    pub fn constant(tensor: &TensorProto) -> Self {
        let count = tensor.dims.iter().fold(1usize, |count, &size| count.saturating_mul(size as usize));
        let listed = || {
            let sizes = integers(tensor).map(|all| all.take(count).map(Size::from).collect::<Vec<_>>());
            let reals = floats(tensor).map(|all| all.take(count).collect::<Vec<_>>());
            let sizes = sizes.filter(|all| all.len() == count).map(Holds::Sizes);
            sizes.or(reals.filter(|all| all.len() == count).map(Holds::Floats))
        };
        Self {
            shape: Some(tensor.dims.iter().map(|&size| size.into()).collect()),
            datatype: datatype(tensor.data_type()),
            rows: Rows::Shared,
            holds: (count <= MOST_LISTED).then(listed).flatten().unwrap_or_default(),
            live: false,
        }
    }

    pub fn sizes(&self) -> Option<&[Size]> {
        match &self.holds {
            Holds::Sizes(sizes) => Some(sizes),
            _ => None,
        }
    }

    /// Whether it is the same whatever the batch.
    pub fn is_shared(&self) -> bool {
        self.rows == Rows::Shared && !self.holds.depends_on_batch()
    }
}
