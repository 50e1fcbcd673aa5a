//! Rules for operators that pick elements by their place.

use super::layout::moved;
use super::step::{Output, Route, Ruling, Step, from_front};
use super::value::{Dims, Holds, Rows};
use crate::graph::node::Node;
use crate::graph::size::Size;

/// How many steps of `stride` start before `end`.
pub fn steps_between(step: &mut Step, start: &Size, end: &Size, stride: i64) -> Option<Size> {
    let (low, high) = if stride < 0 { (end, start) } else { (start, end) };
    let stride = Size::from(stride.checked_abs().filter(|&stride| stride > 0)?);
    let distance = step.symbols.difference(high, low);
    let distance = step.natural(&distance);
    distance.divided(&stride).or_else(|| {
        let rounded_up = step.symbols.sum(&distance, &(stride.fixed()? - 1).into());
        Some(step.symbols.quotient(&rounded_up, &stride))
    })
}

/// A bound of a slice as a place in an axis of `size`, from `least` to `size + shift`.
fn place(step: &mut Step, bound: &Size, size: &Size, least: i64, shift: i64) -> Option<Size> {
    let from_end = bound.fixed().is_some_and(|bound| bound < 0);
    let bound = match bound.fixed() {
        Some(fixed) if fixed <= i32::MIN.into() => least.into(),
        _ if from_end => step.symbols.sum(size, bound),
        _ => bound.is_natural().then(|| bound.clone())?,
    };
    let most = step.symbols.sum(size, &shift.into());
    let bound = step.symbols.least(&bound, &most);
    Some(step.symbols.greatest(&bound, &least.into()))
}

pub fn slice(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let (starts, ends, strides) = (step.list("starts", 1), step.list("ends", 2), step.list("steps", 4)?);
    let mut axes = step.axes(3, own.len())?;
    if axes.is_empty() {
        let count = starts.as_ref().map(Vec::len).or_else(|| Some(step.shape(1)?.first()?.fixed()? as usize));
        axes.extend(0..count?.min(own.len()));
    }
    let (mut shape, mut cut, mut picked) = (own.to_vec(), Vec::new(), None);
    for (index, &axis) in axes.iter().enumerate() {
        let stride = strides.get(index).map_or(Some(1), Size::fixed)?;
        let shift = if stride < 0 { -1 } else { 0 };
        let mut bound =
            |list: &Option<Dims>, least| place(step, list.as_ref()?.get(index)?, &own[axis], least, shift);
        let (start, end) = (bound(&starts, 0), bound(&ends, shift));
        shape[axis] = match (&start, &end) {
            (Some(start), Some(end)) => steps_between(step, start, end, stride)?,
            _ => {
                let varies = own[axis].depends_on_batch();
                if varies { step.symbols.unknown(true) } else { step.unknown(1..3) }
            }
        };
        let start = start.and_then(|start| start.fixed());
        cut.extend((start != Some(0) || stride != 1 || shape[axis] != own[axis]).then_some(axis));
        picked = start
            .zip(shape[axis].fixed())
            .filter(|_| axes == [0])
            .map(|(start, count)| (start, count, stride));
    }
    if let (Some(sizes), Some((start, count, stride))) = (step.sizes(0), picked) {
        let inner = Size::product(&own[1..]).fixed()? as usize;
        let row = |index: i64| sizes.chunks(inner.max(1)).nth((start + index * stride) as usize);
        return Output::listing(shape, (0..count).map(row).collect::<Option<Vec<_>>>()?.concat()).only();
    }
    let routes = vec![Route::keeping(own.len(), |axis| !cut.contains(&axis)), Route::Whole, Route::Shape];
    moved(step, shape, routes)?.only()
}

/// Whether the first operand has `stride` places for each row along `axis`, one row after the other.
fn has_rows_in_turn(step: &Step, axis: usize, stride: &Size) -> Option<bool> {
    let data = step.operand(0).filter(|data| !data.holds.depends_on_batch());
    Some(
        data.is_some_and(|data| data.rows == Rows::along(axis))
            && step.shape(0)?[axis] == Size::batch().times(stride),
    )
}

/// An output in which each row reads only itself. Its axes from `first` are those of the indices.
fn own_rows(step: &Step, shape: Dims, first: usize) -> Ruling {
    let Rows::Along { axis, outer } = &step.operand(1)?.rows else { return None };
    Output::new(shape, Rows::Along { axis: first + axis, outer: outer.clone() }).only()
}

pub fn gather(step: &mut Step) -> Ruling {
    let (data, indices) = (step.shape(0)?, step.shape(1)?);
    let axis = step.axis(0, data.len())?;
    let shape = [&data[..axis], indices, &data[axis + 1..]].concat();
    if let (Some(sizes), Some(picks), 1) = (step.sizes(0), step.sizes(1), data.len())
        && let Some(picked) =
            picks.iter().map(|pick| Some(sizes[from_front(pick.fixed()?, sizes.len())?].clone())).collect()
    {
        return Output::listing(shape, picked).only();
    }
    // An offset that reached into the next row would be out of range in the last one, and fail the whole run.
    if let Holds::RowNumbers { stride, .. } = &step.operand(1)?.holds
        && has_rows_in_turn(step, axis, stride)?
    {
        return own_rows(step, shape, axis);
    }
    let kept = |own: usize| (own != axis).then(|| if own < axis { own } else { own + indices.len() - 1 });
    let placed = (axis..axis + indices.len()).map(Some).collect();
    step.output(shape, &[Route::Axes((0..data.len()).map(kept).collect()), Route::Axes(placed)]).only()
}

pub fn gather_elements(step: &mut Step) -> Ruling {
    let (rank, shape) = (step.shape(0)?.len(), step.shape(1)?);
    let axis = step.axis(0, rank)?;
    step.output(shape.to_vec(), &[Route::keeping(rank, |it| it != axis), Route::keeping(rank, |_| true)])
        .only()
}

pub fn gather_nd(step: &mut Step) -> Ruling {
    let (data, (depth, places)) = (step.shape(0)?, step.shape(1)?.split_last()?);
    let matched = usize::try_from(step.node.int("batch_dims").unwrap_or(0)).ok()?;
    let indexed =
        matched.checked_add(usize::try_from(depth.fixed()?).ok()?).filter(|&indexed| indexed > 0)?;
    let shape = [places, data.get(indexed..)?].concat();
    if step.operand(1)?.holds == Holds::OwnRowFirst && matched == 0 && has_rows_in_turn(step, 0, &1.into())? {
        return own_rows(step, shape, 0);
    }
    let kept = |axis: usize| {
        if axis < matched { Some(axis) } else { Some(places.len() + axis.checked_sub(indexed)?) }
    };
    let indices = Route::keeping(places.len() + 1, |axis| axis < places.len());
    step.output(shape, &[Route::Axes((0..data.len()).map(kept).collect()), indices]).only()
}

pub fn scatter_elements(step: &mut Step) -> Ruling {
    let shape = step.shape(0)?;
    let axis = step.axis(0, shape.len())?;
    let route = Route::keeping(shape.len(), |it| it != axis);
    // Unlike a broadcast, shared indices would reach only the first row.
    let alike = step
        .operands
        .iter()
        .flatten()
        .all(|operand| operand.rows == step.operands[0].map_or(Rows::Shared, |it| it.rows.clone()));
    let routes = if alike { vec![route; 3] } else { Vec::new() };
    step.output(shape.to_vec(), &routes).only()
}

pub fn one_hot(step: &mut Step) -> Ruling {
    let mut shape = step.shape(0)?.to_vec();
    let (rank, axis) = (shape.len(), step.axis(-1, shape.len() + 1)?);
    let depth = match step.sizes(1) {
        Some([depth]) => step.natural(depth),
        _ => step.unknown([1]),
    };
    shape.insert(axis, depth);
    step.output(shape, &[Route::Axes((0..rank).map(|own| Some(own + usize::from(own >= axis))).collect())])
        .only()
}

/// Picks along the last axis by a flattened list of indices. From a vector it gives one row.
pub fn array_feature_extractor(step: &mut Step) -> Ruling {
    let (data, indices) = (step.shape(0)?, step.operand(1)?);
    let front = if data.len() == 1 { &[1.into()] } else { data.split_last()?.1 };
    let shape = [front, &[Size::product(indices.shape.as_ref()?)]].concat();
    if indices.rows == Rows::along(0) && !indices.holds.depends_on_batch() && step.operand(0)?.is_shared() {
        return Output::new(shape, Rows::along(front.len())).only();
    }
    step.output(shape, &[Route::keeping(data.len(), |axis| axis + 1 < data.len())]).only()
}

/// Operators that give as many results as the values call for. Only their rank is known.
pub fn select(step: &mut Step) -> Ruling {
    let (own, found) = (step.shape(0)?, step.symbols.unknown(true));
    let shape = match (&*step.node.op_type, step.node.find("axis")) {
        ("NonZero", _) => vec![(own.len() as i64).into(), found],
        ("NonMaxSuppression", _) => vec![found, 3.into()],
        (_, None) => vec![found],
        _ => {
            let axis = step.axis(0, own.len())?;
            [&own[..axis], &[found], &own[axis + 1..]].concat()
        }
    };
    step.output(shape, &[]).only()
}
