//! Rules for operators that work element by element, which is also how a graph computes its shapes.

use super::step::{Output, Route, Ruling, Step};
use super::value::{Holds, Rows, Value};
use crate::graph::node::Node;
use crate::graph::ports::cast_target;
use crate::graph::size::{Size, Symbols};
use crate::tensor::DataType;

pub fn broadcasting(step: &mut Step) -> Ruling {
    let shapes = step.operands.iter().map(|it| it.map_or(Some(&[][..]), |value| value.shape.as_deref()));
    let shapes: Vec<_> = shapes.collect::<Option<_>>()?;
    let shape = step.broadcast(shapes.iter().copied());
    if let Some(sizes) = fold(step, &shape) {
        return Output::listing(shape, sizes).only();
    }
    let mut routes: Vec<_> = shapes.iter().map(|own| Route::broadcast(own.len(), shape.len())).collect();
    let holds = match step.operands[..] {
        [Some(a), Some(b)] => combine(&step.node.op_type, a, b).or_else(|| combine(&step.node.op_type, b, a)),
        _ => None,
    };
    if holds.is_some() {
        routes = routes.into_iter().map(Route::moved).collect();
    }
    step.output(shape, &routes).holding(holds.unwrap_or_default()).only()
}

/// Follows the sums by which an exporter finds a row's place in a flattened tensor.
fn combine(operator: &str, a: &Value, b: &Value) -> Option<Holds> {
    if !b.is_shared() || !b.holds.is_natural() {
        return None;
    }
    match (operator, &a.holds, b.sizes()) {
        ("Mul", Holds::RowNumbers { stride, offset: false }, Some([scale])) => {
            Some(Holds::RowNumbers { stride: stride.times(scale), offset: false })
        }
        ("Add", Holds::RowNumbers { stride, .. }, _) => {
            Some(Holds::RowNumbers { stride: stride.clone(), offset: true })
        }
        ("Add" | "Mul", ..) if a.is_shared() && a.holds.is_natural() => Some(Holds::Naturals),
        _ => None,
    }
}

/// Computes the node, if it does plain arithmetic on known integers.
fn fold(step: &mut Step, shape: &[Size]) -> Option<Vec<Size>> {
    let count = usize::try_from(Size::product(shape).fixed()?).ok()?;
    let lists: Vec<_> = (0..step.operands.len()).map(|index| step.sizes(index)).collect::<Option<_>>()?;
    let narrow =
        |value: &&Value| !matches!(value.datatype, Some(DataType::Int64 | DataType::Int32 | DataType::Bool));
    if step.operands.iter().flatten().any(narrow)
        || lists.iter().any(|list| ![1, count].contains(&list.len()))
    {
        return None;
    }
    let element = |index: usize| {
        let operands: Vec<_> = lists.iter().map(|list| &list[index % list.len()]).collect();
        compute(step.symbols, &step.node.op_type, &operands)
    };
    (0..count).map(element).collect()
}

fn compute(symbols: &mut Symbols, operator: &str, operands: &[&Size]) -> Option<Size> {
    let truth = |holds: bool| Size::from(i64::from(holds));
    let below_zero = |a: &Size, b: &Size| a.fixed().is_some_and(|a| a < 0) && b.is_natural();
    Some(match (operator, operands) {
        ("Add", [a, b]) => symbols.sum(a, b),
        ("Sub", [a, b]) => symbols.difference(a, b),
        ("Mul", [a, b]) => a.times(b),
        ("Div", [a, b]) => symbols.quotient(a, b),
        ("Mod", [a, b]) if a.is_natural() && b.is_natural() => {
            let whole = symbols.quotient(a, b).times(b);
            symbols.difference(a, &whole)
        }
        ("Min", [a, b]) => symbols.least(a, b),
        ("Max", [a, b]) => symbols.greatest(a, b),
        ("Neg", [a]) => a.times(&Size::from(-1)),
        ("Abs", [a]) if a.is_natural() => (*a).clone(),
        ("Not", [a]) => truth(a.fixed()? == 0),
        ("Equal", [a, b]) if a == b => truth(true),
        ("Equal", [a, b]) if below_zero(a, b) || below_zero(b, a) => truth(false),
        ("Equal", [a, b]) => truth(a.fixed()? == b.fixed()?),
        ("Less", [a, b]) | ("Greater", [b, a]) => truth(a.fixed()? < b.fixed()?),
        ("Where", [condition, a, b]) => (*if condition.fixed()? != 0 { a } else { b }).clone(),
        _ => return None,
    })
}

/// The first operand, element by element. The others are settings.
pub fn unary(step: &mut Step) -> Ruling {
    let shape = step.shape(0)?;
    step.output(shape.to_vec(), &[Route::keeping(shape.len(), |_| true)]).only()
}

pub fn identity(step: &mut Step) -> Ruling {
    let value = step.operand(0)?;
    Output::new(value.shape.clone()?, value.rows.clone()).holding(value.holds.clone()).only()
}

pub fn cast(step: &mut Step) -> Ruling {
    let (value, like) = (step.operand(0)?, step.operand(1));
    let target = like.map_or_else(|| cast_target(step.node), |like| like.datatype);
    let fits = |size: &Size| size.fixed().is_none_or(|size| i32::try_from(size).is_ok());
    let unchanged = match target {
        _ if target == value.datatype => target.is_some(),
        Some(DataType::Int64) => !matches!(value.holds, Holds::Floats(_)),
        Some(DataType::Int32) => value.sizes().is_some_and(|sizes| sizes.iter().all(fits)),
        _ => false,
    };
    match unchanged {
        true => identity(step),
        false if value.holds.depends_on_batch() => unary(step),
        false => Output::new(value.shape.clone()?, value.rows.clone()).only(),
    }
}

pub fn dropout(step: &mut Step) -> Ruling {
    let trains = step.operand(2).is_some_and(|mode| !matches!(mode.sizes(), Some([mode]) if mode.is(0)));
    let output = unary(step).filter(|_| !trains)?;
    Some([output.clone(), output].concat())
}

/// A scale that is not a scalar runs along `axis`, or in blocks over the whole tensor.
pub fn quantize(step: &mut Step) -> Ruling {
    let (shape, scale) = (step.shape(0)?, step.shape(1)?);
    let scaled = |axis| scale.len() > 1 || step.axis(1, shape.len()) == Some(axis);
    let route = Route::keeping(shape.len(), |axis| Size::product(scale).is(1) || !scaled(axis));
    step.output(shape.to_vec(), &[route]).only()
}

pub fn shape(step: &mut Step) -> Ruling {
    let shape = step.shape(0)?;
    let rank = shape.len() as i64;
    let bound = |name, default| {
        let bound = step.node.int(name).unwrap_or(default);
        if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize
    };
    let sizes = shape.get(bound("start", 0)..bound("end", rank)).unwrap_or_default();
    Output::listing(vec![(sizes.len() as i64).into()], sizes.to_vec()).only()
}

pub fn size(step: &mut Step) -> Ruling {
    Output::listing(Vec::new(), vec![Size::product(step.shape(0)?)]).only()
}

pub fn range(step: &mut Step) -> Ruling {
    let (Some([start]), Some([limit]), Some([delta])) = (step.sizes(0), step.sizes(1), step.sizes(2)) else {
        let length = step.unknown(0..3);
        return step.output(vec![length], &[]).only();
    };
    if start.is(0) && *limit == Size::batch() && delta.is(1) {
        let holds = Holds::RowNumbers { stride: 1.into(), offset: false };
        return Output::new(vec![Size::batch()], Rows::along(0)).holding(holds).only();
    }
    let length = super::indexing::steps_between(step, start, limit, delta.fixed()?)?;
    let holds = if start.is_natural() && delta.is_natural() { Holds::Naturals } else { Holds::Anything };
    step.output(vec![length], &[]).holding(holds).only()
}
