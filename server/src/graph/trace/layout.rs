//! Rules for operators that rearrange or repeat a tensor's elements.

use super::step::{Output, Route, Ruling, Step, from_front};
use super::value::{Cause, Dims, Holds, MOST_LISTED, Rows, Value};
use crate::graph::node::Node;
use crate::graph::size::Size;

/// The first operand's elements, in their order, under another shape.
fn reshaped(step: &Step, shape: Dims) -> Ruling {
    let value = step.operand(0)?;
    let rows = match &value.rows {
        _ if step.operand(1).is_some_and(|target| target.rows != Rows::Shared) => Cause::MixesRows.into(),
        Rows::Along { axis, outer } => {
            // As many elements must come before each row as did before.
            let before = Size::product(&step.shape(0)?[..*axis]).times(outer);
            let along =
                |axis| Some(Rows::Along { axis, outer: before.divided(&Size::product(&shape[..axis]))? });
            shape.iter().position(Size::depends_on_batch).and_then(along).unwrap_or(Cause::MixesRows.into())
        }
        rows => rows.clone(),
    };
    match value.holds {
        Holds::OwnRowFirst => None,
        _ => Output::new(shape, rows).holding(value.holds.clone()).only(),
    }
}

pub fn reshape(step: &mut Step) -> Ruling {
    let (own, mut shape) = (step.shape(0)?, step.dimensions(1)?);
    let inferred = shape.iter().position(|size| size.is(-1));
    for (axis, size) in shape.iter_mut().enumerate() {
        *size = match size.fixed() {
            Some(0) if !step.node.flag("allowzero") => own.get(axis)?.clone(),
            Some(-1) => 1.into(),
            _ => step.natural(size),
        };
    }
    if let Some(axis) = inferred {
        shape[axis] = step.symbols.quotient(&Size::product(own), &Size::product(&shape));
    }
    reshaped(step, shape)
}

pub fn flatten(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let axis = step.node.int("axis").unwrap_or(1);
    let (front, back) =
        own.split_at(if axis == own.len() as i64 { own.len() } else { step.axis(1, own.len())? });
    reshaped(step, vec![Size::product(front), Size::product(back)])
}

pub fn squeeze(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let mut axes = step.axes(1, own.len())?;
    if axes.is_empty() {
        // Whether a dynamic dimension goes would depend on its size.
        let sizes: Vec<_> = own.iter().map(Size::fixed).collect::<Option<_>>()?;
        axes.extend((0..own.len()).filter(|&axis| sizes[axis] == 1));
    }
    reshaped(step, (0..own.len()).filter(|axis| !axes.contains(axis)).map(|axis| own[axis].clone()).collect())
}

pub fn unsqueeze(step: &mut Step) -> Ruling {
    let mut own = step.shape(0)?.iter().cloned();
    let rank = own.len() + step.list("axes", 1)?.len();
    let axes = step.axes(1, rank)?;
    let size = |axis| if axes.contains(&axis) { Some(1.into()) } else { own.next() };
    reshaped(step, (0..rank).map(size).collect::<Option<_>>()?)
}

/// An output that holds the first operand's elements, in another order or repeated.
pub fn moved(step: &Step, shape: Dims, mut routes: Vec<Route>) -> Option<Output> {
    let holds = match &step.operand(0)?.holds {
        numbers @ Holds::RowNumbers { .. } => {
            routes[0] = routes[0].clone().moved();
            numbers.clone()
        }
        other if other.is_natural() => Holds::Naturals,
        _ => Holds::Anything,
    };
    Some(step.output(shape, &routes).holding(holds))
}

pub fn transpose(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let order: Vec<_> = match step.node.ints("perm") {
        Some(order) => order.iter().map(|&axis| from_front(axis, own.len())).collect::<Option<_>>()?,
        None => (0..own.len()).rev().collect(),
    };
    if let (Some(sizes), [rows, columns], [1, 0]) = (step.sizes(0), own, &order[..]) {
        let columns = columns.fixed()? as usize;
        let sizes = (0..columns).flat_map(|column| sizes.iter().skip(column).step_by(columns)).cloned();
        return Output::listing(vec![own[1].clone(), rows.clone()], sizes.collect()).only();
    }
    let route = Route::Axes((0..own.len()).map(|axis| order.iter().position(|&it| it == axis)).collect());
    moved(step, order.iter().map(|&axis| own[axis].clone()).collect(), vec![route])?.only()
}

fn spread(output: Output) -> Ruling {
    Output { rows: output.rows.spread_over(&output.shape), ..output }.only()
}

fn target_shape(step: &mut Step, operand: usize) -> Option<Dims> {
    Some(step.dimensions(operand)?.iter().map(|size| step.natural(size)).collect())
}

pub fn expand(step: &mut Step) -> Ruling {
    let (own, target) = (step.shape(0)?, target_shape(step, 1)?);
    let shape = step.broadcast([own, &target]);
    let routes = vec![Route::broadcast(own.len(), shape.len()), Route::Shape];
    spread(moved(step, shape, routes)?)
}

pub fn tile(step: &mut Step) -> Ruling {
    let (own, repeats) = (step.shape(0)?, target_shape(step, 1)?);
    let shape = own.iter().zip(&repeats).map(|(size, repeats)| size.times(repeats)).collect();
    spread(moved(step, shape, vec![Route::keeping(own.len(), |_| true), Route::Shape])?)
}

pub fn constant_of_shape(step: &mut Step) -> Ruling {
    let shape = target_shape(step, 0)?;
    let fill = step.node.find("value").and_then(|value| value.t.as_ref()).map(Value::constant);
    let count = Size::product(&shape).fixed().and_then(|count| usize::try_from(count).ok());
    match (fill.as_ref().and_then(Value::sizes), count) {
        (Some([fill]), Some(count @ ..=MOST_LISTED)) => {
            Output::listing(shape, vec![fill.clone(); count]).only()
        }
        _ => spread(step.output(shape, &[Route::Shape])),
    }
}

pub fn concat(step: &mut Step) -> Ruling {
    let parts = 0..step.operands.len();
    let shapes: Vec<_> = parts.clone().map(|part| step.shape(part)).collect::<Option<_>>()?;
    let mut shape = shapes.first()?.to_vec();
    let axis = step.axis(0, shape.len())?;
    for other in &shapes[1..] {
        shape[axis] = step.symbols.sum(&shape[axis], other.get(axis)?);
    }
    let lists: Option<Vec<_>> = parts.map(|part| step.sizes(part)).collect();
    if let Some(sizes) = lists.map(|lists| lists.concat()).filter(|all| axis == 0 && all.len() <= MOST_LISTED)
    {
        return Output::listing(shape, sizes).only();
    }
    if let Some(sizes) = partly_listed(step) {
        return Output::listing(shape, sizes).only();
    }
    if let Some(outer) = batches_in_turn(step, axis) {
        return Output::new(shape, Rows::Along { axis, outer }).only();
    }
    let mut routes = vec![Route::keeping(shape.len(), |it| it != axis); shapes.len()];
    let numbered = step.operand(0)?.holds == Holds::RowNumbers { stride: 1.into(), offset: false };
    if numbered && axis + 1 == shape.len() && shapes[0][axis].is(1) {
        routes[0] = routes[0].clone().moved();
        return step.output(shape, &routes).holding(Holds::OwnRowFirst).only();
    }
    step.output(shape, &routes).only()
}

/// How often the batch comes round, if parts that are alike are joined along the axis that has it.
fn batches_in_turn(step: &Step, axis: usize) -> Option<Size> {
    let first = step.operand(0)?;
    let Rows::Along { axis: own, outer } = &first.rows else { return None };
    let alike = |part: &&Value| {
        (&part.rows, &part.shape) == (&first.rows, &first.shape) && !part.holds.depends_on_batch()
    };
    let parts = Size::from(step.operands.len() as i64);
    (*own == axis && step.operands.iter().all(|part| part.as_ref().is_some_and(alike)))
        .then(|| outer.times(&parts))
}

/// A shape made of the batch's size and of shared sizes that were computed as floats.
fn partly_listed(step: &mut Step) -> Option<Vec<Size>> {
    let parts = || step.operands.iter().flatten();
    let is_list =
        |part: &&Value| part.rows == Rows::Shared && part.shape.as_ref().is_some_and(|it| it.len() == 1);
    if !parts().any(|part| part.holds.depends_on_batch()) || !parts().all(is_list) {
        return None;
    }
    let mut sizes = Vec::new();
    for part in 0..step.operands.len() {
        sizes.extend(match step.sizes(part) {
            Some(known) => known.to_vec(),
            // Unlike a dimension, such a value may be negative.
            None => step.dimensions(part)?.iter().map(|it| step.symbols.difference(it, &1.into())).collect(),
        });
    }
    Some(sizes)
}

pub fn split(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let (axis, parts) = (step.axis(0, own.len())?, step.node.output.len() as i64);
    let mut lengths = step.list("split", 1)?;
    if lengths.is_empty() {
        let most = super::indexing::steps_between(step, &0.into(), &own[axis], parts)?;
        lengths = vec![most.clone(); parts as usize - 1];
        lengths.push(step.symbols.difference(&own[axis], &most.times(&(parts - 1).into())));
    }
    let part = |length| {
        let mut shape = own.to_vec();
        shape[axis] = step.natural(length);
        step.output(shape, &[Route::keeping(own.len(), |it| it != axis)])
    };
    Some(lengths.iter().map(part).collect())
}

pub fn pad(step: &mut Step) -> Ruling {
    let (own, pads) = (step.shape(0)?, step.list("pads", 1)?);
    let axes = Some(step.axes(3, own.len())?).filter(|axes| !axes.is_empty());
    let (before, after) = pads.split_at(pads.len() / 2);
    let (mut shape, mut padded) = (own.to_vec(), Vec::new());
    for (axis, (before, after)) in
        axes.unwrap_or((0..own.len()).collect()).into_iter().zip(before.iter().zip(after))
    {
        padded.extend((!before.is(0) || !after.is(0)).then_some(axis));
        let added = step.symbols.sum(before, after);
        let size = step.symbols.sum(&own[axis], &added);
        shape[axis] = step.natural(&size);
    }
    step.output(shape, &[Route::keeping(own.len(), |axis| !padded.contains(&axis))]).only()
}

/// `DepthToSpace` and `SpaceToDepth`.
pub fn shuffle_pixels(step: &mut Step) -> Ruling {
    let [images, channels, height, width] = step.shape(0)? else { return None };
    let side = Size::from(step.node.int("blocksize")?);
    let (area, symbols) = (side.times(&side), &mut *step.symbols);
    let inner = match &*step.node.op_type {
        "DepthToSpace" => [symbols.quotient(channels, &area), height.times(&side), width.times(&side)],
        _ => [channels.times(&area), symbols.quotient(height, &side), symbols.quotient(width, &side)],
    };
    step.output([std::slice::from_ref(images), &inner].concat(), &[Route::keeping(4, |axis| axis == 0)])
        .only()
}

/// `Resize` and `Upsample`. An axis is untouched only if it keeps its size and no region is cropped or shifted.
pub fn resize(step: &mut Step) -> Ruling {
    /// Scales are followed to this precision. Sizes made of them serve only to estimate memory.
    const PARTS: i64 = 1 << 12;
    let own = step.shape(0)?;
    let plain = step.node.find("axes").is_none()
        && !step.node.text("coordinate_transformation_mode").starts_with(b"tf_")
        && matches!(step.node.text("keep_aspect_ratio_policy"), b"" | b"stretch");
    let scales = match step.operand(if step.opset < 11 { 1 } else { 2 }).map(|scales| &scales.holds) {
        Some(Holds::Floats(scales)) => &scales[..],
        _ => step.node.find("scales").map_or(&[][..], |scales| &scales.floats),
    };
    let scaled = |(size, &scale): (&Size, &f32)| match scale.fract() {
        0.0 => size.times(&(scale as i64).into()),
        _ => step.symbols.estimated(&size.times(&((scale * PARTS as f32).ceil() as i64).into()), PARTS),
    };
    let shape =
        if scales.is_empty() { target_shape(step, 3)? } else { own.iter().zip(scales).map(scaled).collect() };
    if !plain || shape.len() != own.len() {
        return None;
    }
    // Interpolation takes in a neighbour even at a weight of zero, which passes on its NaN. Engines leave only an
    // image's first axis out of it.
    let interpolated =
        |axis| !matches!(step.node.text("mode"), b"" | b"nearest") && (axis > 0 || own.len() < 4);
    let kept = Route::keeping(own.len(), |axis| shape[axis] == own[axis] && !interpolated(axis));
    step.output(shape, &[kept, Route::Whole, Route::Whole, Route::Shape]).only()
}
