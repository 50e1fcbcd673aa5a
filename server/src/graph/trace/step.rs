//! What a rule is given and what it gives, and the one check on rows that nearly all rules share.

use baton_proto::onnx::NodeProto;

use super::value::{Cause, Dims, Holds, Rows, Value};
use crate::graph::node::Node;
use crate::graph::size::{Size, Symbols};

/// One node, with what is known of its operands.
pub struct Step<'a> {
    pub node: &'a NodeProto,
    pub opset: i64,
    /// `None` for one that is left out.
    pub operands: Vec<Option<&'a Value>>,
    pub symbols: &'a mut Symbols,
    /// Dimensions that must have a certain size for the node to run.
    pub demands: &'a mut Vec<(Size, i64)>,
}

#[derive(Clone)]
pub struct Output {
    pub shape: Dims,
    pub rows: Rows,
    pub holds: Holds,
}

/// The node's first outputs. `None` if its rule does not cover this use of it.
pub type Ruling = Option<Vec<Output>>;

/// How an operand reaches an output.
#[derive(Clone)]
pub enum Route {
    /// For each of its axes, the output's axis that keeps its places apart; `None` where they are combined or moved.
    Axes(Vec<Option<usize>>),
    /// As `Axes`, for an operand whose elements are passed on unchanged, and may be row numbers.
    Moved(Vec<Option<usize>>),
    /// It only sets the output's shape.
    Shape,
    /// Any of its elements may affect any of the output's.
    Whole,
}

impl Route {
    /// Each axis for which `kept` holds stays where it is.
    pub fn keeping(rank: usize, kept: impl Fn(usize) -> bool) -> Self {
        Self::Axes((0..rank).map(|axis| kept(axis).then_some(axis)).collect())
    }

    /// The axes line up with the last of the output's.
    pub fn broadcast(rank: usize, output_rank: usize) -> Self {
        Self::Axes((0..rank).map(|axis| (axis + output_rank).checked_sub(rank)).collect())
    }

    pub fn moved(self) -> Self {
        match self {
            Self::Axes(axes) => Self::Moved(axes),
            other => other,
        }
    }
}

impl Output {
    pub fn new(shape: Dims, rows: Rows) -> Self {
        Self { shape, rows, holds: Holds::Anything }
    }

    pub fn listing(shape: Dims, sizes: Vec<Size>) -> Self {
        Self { shape, rows: Rows::Shared, holds: Holds::Sizes(sizes) }
    }

    pub fn holding(self, holds: Holds) -> Self {
        Self { holds, ..self }
    }

    pub fn only(self) -> Ruling {
        Some(vec![self])
    }
}

impl<'a> Step<'a> {
    pub fn operand(&self, index: usize) -> Option<&'a Value> {
        *self.operands.get(index)?
    }

    pub fn shape(&self, operand: usize) -> Option<&'a [Size]> {
        self.operand(operand)?.shape.as_deref()
    }

    pub fn sizes(&self, operand: usize) -> Option<&'a [Size]> {
        self.operand(operand)?.sizes()
    }

    /// A list that older opsets give as an attribute, and newer ones as an operand. Empty if it is left out.
    pub fn list(&self, attribute: &str, operand: usize) -> Option<Vec<Size>> {
        match (self.node.ints(attribute), self.operand(operand)) {
            (Some(list), _) => Some(list.iter().map(|&size| size.into()).collect()),
            (None, Some(value)) => value.sizes().map(<[_]>::to_vec),
            (None, None) => Some(Vec::new()),
        }
    }

    /// The `axes` attribute or operand, counted from the front.
    pub fn axes(&self, operand: usize, rank: usize) -> Option<Vec<usize>> {
        self.list("axes", operand)?.iter().map(|axis| from_front(axis.fixed()?, rank)).collect()
    }

    /// The `axis` attribute, counted from the front.
    pub fn axis(&self, default: i64, rank: usize) -> Option<usize> {
        from_front(self.node.int("axis").unwrap_or(default), rank)
    }

    /// A dimension that the operands' values decide.
    pub fn unknown(&mut self, deciders: impl IntoIterator<Item = usize>) -> Size {
        let varies = deciders.into_iter().filter_map(|index| self.operand(index)).any(|it| !it.is_shared());
        self.symbols.unknown(varies)
    }

    /// The elements of a one-dimensional operand that gives dimensions, as far as they are known.
    pub fn dimensions(&mut self, operand: usize) -> Option<Dims> {
        if let Some(sizes) = self.sizes(operand) {
            return Some(sizes.to_vec());
        }
        let [length] = self.shape(operand)? else { return None };
        let length = length.fixed().filter(|&length| length <= crate::tensor::MAX_RANK as i64)?;
        Some((0..length).map(|_| self.unknown([operand])).collect())
    }

    pub fn broadcast<'s>(&mut self, shapes: impl IntoIterator<Item = &'s [Size]>) -> Dims {
        let mut result = Dims::new();
        for shape in shapes {
            result.splice(..0, (result.len()..shape.len()).map(|_| Size::from(1)));
            for (size, other) in result.iter_mut().rev().zip(shape.iter().rev()) {
                *size = self.symbols.broadcast(size, other);
            }
        }
        result
    }

    pub fn natural(&mut self, size: &Size) -> Size {
        self.symbols.greatest(size, &0.into())
    }

    /// An output of `shape` that the operands reach by `routes`. Those with no route reach it whole.
    pub fn output(&self, shape: Dims, routes: &[Route]) -> Output {
        let rows = self.follow(&shape, routes).unwrap_or_else(Rows::from);
        Output::new(shape, rows)
    }

    /// The rows stay apart if every operand that has them takes them to the same axis, and no other operand
    /// varies along that axis.
    fn follow(&self, shape: &[Size], routes: &[Route]) -> Result<Rows, Cause> {
        let (mut found, mut spanned) = (Rows::Shared, Vec::new());
        for (index, operand) in self.operands.iter().enumerate() {
            let Some(operand) = operand else { continue };
            let route = routes.get(index).unwrap_or(&Route::Whole);
            if operand.holds.depends_on_batch() && matches!(route, Route::Axes(_) | Route::Whole) {
                return Err(Cause::UsesBatchSize);
            }
            let own = operand.shape.as_deref().unwrap_or_default();
            match (&operand.rows, route) {
                (Rows::Shared, Route::Shape | Route::Whole) => {}
                (Rows::Shared, Route::Axes(axes) | Route::Moved(axes)) => {
                    spanned
                        .extend(axes.iter().zip(own).filter(|(_, size)| !size.is(1)).map(|(axis, _)| *axis));
                }
                (Rows::Along { axis, outer }, Route::Axes(axes) | Route::Moved(axes)) => {
                    let target = axes.get(*axis).copied().flatten();
                    let target = target.filter(|&target| shape.get(target) == own.get(*axis));
                    let rows = Rows::Along { axis: target.ok_or(Cause::MixesRows)?, outer: outer.clone() };
                    if found != Rows::Shared && found != rows {
                        return Err(Cause::MixesRows);
                    }
                    found = rows;
                }
                _ => return Err(Cause::MixesRows),
            }
        }
        match found {
            Rows::Along { axis, .. } if spanned.contains(&Some(axis)) => Err(Cause::MixesRows),
            rows => Ok(rows),
        }
    }
}

pub fn from_front(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}
