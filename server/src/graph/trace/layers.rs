//! Rules for operators that combine elements: products, windows, reductions, normalisations and recurrences.

use super::step::{Output, Route, Ruling, Step, from_front};
use super::value::{Dims, Holds, Rows};
use crate::graph::node::Node;
use crate::graph::size::Size;

fn demand(step: &mut Step, size: &Size, wanted: &Size) {
    step.demands.extend(wanted.fixed().map(|wanted| (size.clone(), wanted)));
}

/// Whether these operands, where present, have one element. A longer one could run along the batch.
fn are_scalars(step: &Step, operands: &[usize]) -> bool {
    let is_scalar = |&index| step.shape(index).is_some_and(|shape| Size::product(shape).is(1));
    operands.iter().all(|index| step.operand(*index).is_none() || is_scalar(index))
}

/// `MatMul` and its quantised forms, whose second matrix is the operand `right`.
pub fn matmul(step: &mut Step, right: usize, row_scales: &[usize]) -> Ruling {
    let (a, b) = (step.shape(0)?, step.shape(right).filter(|_| are_scalars(step, row_scales))?);
    let ((a_stack, a_matrix), (b_stack, b_matrix)) =
        (a.split_at(a.len().saturating_sub(2)), b.split_at(b.len().saturating_sub(2)));
    demand(step, a_matrix.last()?, b_matrix.first()?);
    let mut shape = step.broadcast([a_stack, b_stack]);
    let rank = shape.len();
    let stacked = |stack: &[Size]| (rank - stack.len()..rank).map(Some).collect::<Vec<_>>();
    let (mut a_axes, mut b_axes) = (stacked(a_stack), stacked(b_stack));
    if let [rows, _] = a_matrix {
        a_axes.push(Some(shape.len()));
        shape.push(rows.clone());
    }
    a_axes.push(None);
    b_axes.push(None);
    if let [_, columns] = b_matrix {
        b_axes.push(Some(shape.len()));
        shape.push(columns.clone());
    }
    let mut routes = vec![Route::Whole; right + 1];
    (routes[0], routes[right]) = (Route::Axes(a_axes), Route::Axes(b_axes));
    // A scale for each column would run along the batch too, if the second matrix had it.
    let scaled = step.operands.len() > 2 && step.operand(right)?.rows != Rows::Shared;
    step.output(shape, if scaled { &[] } else { &routes }).only()
}

pub fn gemm(step: &mut Step) -> Ruling {
    let (a @ [_, _], b @ [_, _]) = (step.shape(0)?, step.shape(1)?) else { return None };
    let (row, column) = (usize::from(step.node.flag("transA")), usize::from(!step.node.flag("transB")));
    demand(step, &a[1 - row], &b[1 - column]);
    let only = |kept, target| Route::Axes((0..2).map(|axis| (axis == kept).then_some(target)).collect());
    let bias = if step.operand(2).is_some() { step.shape(2)?.len() } else { 0 };
    step.output(
        vec![a[row].clone(), b[column].clone()],
        &[only(row, 0), only(column, 1), Route::broadcast(bias, 2)],
    )
    .only()
}

/// Covers equations that name the result.
pub fn einsum(step: &mut Step) -> Ruling {
    /// Stand for the axes of an ellipsis, the last for its last.
    const UNNAMED: &str = "0123456789";
    let equation = String::from_utf8_lossy(step.node.text("equation")).replace(' ', "");
    let (terms, result) = equation.split_once("->")?;
    let spell =
        |term: &str, axes: usize| Some(term.replace("...", UNNAMED.get(UNNAMED.len().checked_sub(axes)?..)?));
    let (mut spelled, mut most) = (Vec::new(), 0);
    for (operand, term) in terms.split(',').enumerate() {
        let axes = step.shape(operand)?.len().checked_sub(term.replace("...", "").len())?;
        spelled.push(spell(term, axes)?);
        most = most.max(axes);
    }
    let result = spell(result, most)?;
    let (mut shape, mut routes) = (vec![Size::from(1); result.len()], Vec::new());
    for (operand, term) in spelled.iter().enumerate() {
        let mut axes = Vec::new();
        for (letter, size) in term.chars().zip(step.shape(operand)?) {
            let target = result.find(letter);
            if let Some(target) = target {
                shape[target] = step.symbols.broadcast(&shape[target], size);
            }
            axes.push(target.filter(|_| term.matches(letter).count() == 1));
        }
        routes.push(Route::Axes(axes));
    }
    step.output(shape, &routes).only()
}

fn prefixed(first: &Size, rest: &[Size]) -> Dims {
    [first].into_iter().chain(rest).cloned().collect()
}

/// An output for an operator that takes each place on its first operand's first axis by itself.
pub fn by_first_axis(step: &Step, inner: Dims) -> Option<Output> {
    let own = step.shape(0)?;
    let shape = prefixed(own.first()?, &inner);
    Some(step.output(shape, &[Route::keeping(own.len(), |axis| axis == 0)]))
}

/// The sizes of an image once a window of `kernel` has moved over it.
fn windowed(step: &mut Step, image: &[Size], kernel: &[Size]) -> Option<Dims> {
    let (node, mut sizes) = (step.node, Dims::new());
    for (axis, (size, kernel)) in image.iter().zip(kernel).enumerate() {
        let setting = |name, index: usize, default| {
            node.ints(name).and_then(|all| all.get(index).copied()).unwrap_or(default)
        };
        let stride = setting("strides", axis, 1);
        let reach = (kernel.fixed()? - 1).checked_mul(setting("dilations", axis, 1))?;
        let pads = setting("pads", axis, 0).checked_add(setting("pads", axis + image.len(), 0))?;
        let same = node.text("auto_pad").starts_with(b"SAME");
        let size = if node.op_type == "ConvTranspose" {
            let added = if same { 0 } else { setting("output_padding", axis, 0) + reach + 1 - pads - stride };
            step.symbols.sum(&size.times(&stride.into()), &added.into())
        } else {
            let lost = if same { 0 } else { reach - pads };
            let span = step.symbols.sum(size, &(stride - 1 - lost).into());
            let span = step.natural(&span);
            match node.flag("ceil_mode") && !same {
                true => {
                    let span = step.symbols.sum(&span, &(stride - 1).into());
                    step.symbols.estimated(&span, stride)
                }
                false => step.symbols.quotient(&span, &stride.into()),
            }
        };
        sizes.push(step.natural(&size));
    }
    Some(sizes)
}

/// Convolutions of every kind, whose kernels are the operand `weights`.
pub fn convolution(step: &mut Step, weights: usize) -> Ruling {
    let ([_, channels, image @ ..], [first, second, kernel @ ..]) = (step.shape(0)?, step.shape(weights)?)
    else {
        return None;
    };
    let grouped = second.times(&step.node.int("group").unwrap_or(1).into());
    let (taken, made) =
        if step.node.op_type == "ConvTranspose" { (first, &grouped) } else { (&grouped, first) };
    demand(step, channels, taken);
    let image = windowed(step, image, kernel).filter(|_| step.node.find("output_shape").is_none())?;
    by_first_axis(step, prefixed(made, &image))?.only()
}

/// Leaves out `MaxPool`'s indices, which count through the whole batch.
pub fn pool(step: &mut Step) -> Ruling {
    let [_, channels, image @ ..] = step.shape(0)? else { return None };
    let image = match step.node.ints("kernel_shape") {
        Some(kernel) => windowed(step, image, &Vec::from_iter(kernel.iter().map(|&size| size.into())))?,
        None => vec![1.into(); image.len()],
    };
    by_first_axis(step, prefixed(channels, &image))?.only()
}

/// `GridSample` reads each image at its own grid. `RoiAlign` reads any image for each region.
pub fn sample(step: &mut Step) -> Ruling {
    let ([_, channels, ..], [count, grid @ .., _]) = (step.shape(0)?, step.shape(1)?) else { return None };
    if step.node.op_type == "RoiAlign" {
        let side = |name| Size::from(step.node.int(name).unwrap_or(1));
        return step
            .output(vec![count.clone(), channels.clone(), side("output_height"), side("output_width")], &[])
            .only();
    }
    let route = Route::keeping(grid.len() + 2, |axis| axis == 0);
    step.output(prefixed(count, &prefixed(channels, grid)), &[route.clone(), route]).only()
}

/// Normalisations of one image at a time. In training, `BatchNormalization` uses the batch's own statistics.
pub fn normalize_each(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    match step.node.flag("training_mode") || step.node.output.len() > 1 {
        true => step.output(own.to_vec(), &[]).only(),
        false => by_first_axis(step, own.get(1..)?.to_vec())?.only(),
    }
}

/// Its scale and bias may be as large as the tensor.
pub fn normalize_from_axis(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let first = step.axis(-1, own.len())?;
    let mut routes = vec![Route::keeping(own.len(), |axis| axis < first)];
    for setting in (1..step.operands.len()).take_while(|&setting| step.operand(setting).is_some()) {
        routes.push(Route::broadcast(step.shape(setting)?.len(), own.len()));
    }
    step.output(own.to_vec(), &routes).only()
}

/// Operators that keep the shape, and combine elements along some axes.
pub fn along_axes(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let one = |axis: usize| axis..axis + 1;
    let combined = match &*step.node.op_type {
        "CumSum" => one(from_front(step.sizes(1)?.first()?.fixed()?, own.len())?),
        "Trilu" => own.len().checked_sub(2)?..own.len(),
        "Softmax" | "LogSoftmax" | "Hardmax" if step.opset < 13 => step.axis(1, own.len())?..own.len(),
        _ => one(step.axis(-1, own.len())?),
    };
    step.output(own.to_vec(), &[Route::keeping(own.len(), |axis| !combined.contains(&axis))]).only()
}

pub fn reduce(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let picks_place = step.node.op_type.starts_with("Arg");
    let mut axes = if picks_place { vec![step.axis(0, own.len())?] } else { step.axes(1, own.len())? };
    if axes.is_empty() && !step.node.flag("noop_with_empty_axes") {
        axes.extend(0..own.len());
    }
    let (mut shape, mut route) = (Dims::new(), Vec::new());
    for (axis, size) in own.iter().enumerate() {
        route.push((!axes.contains(&axis)).then_some(shape.len()));
        match axes.contains(&axis) {
            false => shape.push(size.clone()),
            true => shape.extend((step.node.int("keepdims") != Some(0)).then(|| 1.into())),
        }
    }
    match step.sizes(0) {
        Some(sizes) if step.node.op_type == "ReduceProd" && axes.len() == own.len() => {
            Output::listing(shape, vec![Size::product(sizes)]).only()
        }
        _ => step.output(shape, &[Route::Axes(route)]).only(),
    }
}

pub fn top_k(step: &mut Step) -> Ruling {
    let mut shape = step.shape(0)?.to_vec();
    let (rank, axis) = (shape.len(), step.axis(-1, shape.len())?);
    shape[axis] = match (step.node.int("k"), step.operand(1).map(|k| &k.holds)) {
        (Some(k), _) => k.into(),
        (None, Some(Holds::Sizes(k))) => step.natural(k.first()?),
        _ => step.unknown([1]),
    };
    Some(vec![step.output(shape, &[Route::keeping(rank, |it| it != axis)]); 2])
}

/// `LSTM`, `GRU` and `RNN`, which take time first and the batch second.
pub fn recurrent(step: &mut Step) -> Ruling {
    let ([steps, batch, features], [directions, _, taken]) = (step.shape(0)?, step.shape(1)?) else {
        return None;
    };
    demand(step, features, taken);
    let hidden = step.shape(2)?.last().filter(|_| !step.node.flag("layout"))?;
    let output = |front: &[&Size]| {
        let shape = front.iter().copied().chain([batch, hidden]).cloned().collect();
        let (second, whole) = (Route::Axes(vec![None, Some(front.len()), None]), Route::Whole);
        let lengths = Route::Axes(vec![Some(front.len())]);
        step.output(
            shape,
            &[second.clone(), whole.clone(), whole.clone(), whole, lengths, second.clone(), second],
        )
    };
    Some(vec![output(&[steps, directions]), output(&[directions]), output(&[directions])])
}
