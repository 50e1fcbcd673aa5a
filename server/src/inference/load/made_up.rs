//! Inputs for a model that nobody has sent a request to yet.

use std::time::Duration;

use baton_rollout::{Failure, Reason};

use crate::engine::{Inputs, Interrupt, Outputs};
use crate::inference::Input;
use crate::lifecycle::Servable;
use crate::lifecycle::interface::{Field, Interface};
use crate::scheduler::{BoundedSession, BudgetError, ScheduleError};
use crate::tensor::{DataType, Number, Shape, StringsBuilder, Tensor, element_count, with_number};

/// A loop may never end on made-up values.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_ELEMENTS: usize = 1 << 22;

/// How to make inputs up.
#[derive(Clone, Copy, PartialEq)]
pub struct Recipe {
    /// The size of each dynamic dimension but the first.
    length: i64,
    /// Integers are this or one more. Zero cannot divide, and two is no token type, so both are tried.
    least_integer: u8,
    /// How far integers range from there, in place of one.
    pub integer_span: Option<f64>,
}

const RECIPES: [Recipe; 4] = [
    Recipe { length: 8, least_integer: 1, integer_span: None },
    Recipe { length: 8, least_integer: 0, integer_span: None },
    Recipe { length: 1, least_integer: 0, integer_span: None },
    Recipe { length: 224, least_integer: 0, integer_span: None },
];

/// A recipe that the model has run.
pub struct Accepted {
    pub recipe: Recipe,
    pub inputs: Inputs,
    pub outputs: Vec<usize>,
    pub answer: Outputs,
}

impl Accepted {
    /// Where every row has the same shape, this answer shows the sizes that the graph's rules could not.
    pub fn settle_shapes(&self, interface: &mut Interface) {
        let is_fixed = |shape: &Shape| shape.iter().skip(1).all(|&size| size >= 0);
        if !interface.batched
            || !interface.required_inputs().all(|it| it.implied.as_ref().is_some_and(is_fixed))
        {
            return;
        }
        let unshaped = interface.outputs.iter_mut().zip(&self.answer).filter(|it| it.0.reshape.is_none());
        for (output, answer) in unshaped {
            output.implied = Some(answer.shape().into());
        }
    }
}

/// Runs the model on made-up inputs until it takes some, which also warms it. An engine may take values
/// that mean nothing, such as a mask of 2, and answer NaN; those count only if no others do better.
///
/// Fails if it takes none because even the plainest could never fit in memory.
pub fn accepted_inputs(
    session: &BoundedSession,
    interface: &Interface,
    varying_cost: bool,
) -> Result<Option<Accepted>, Failure> {
    let mut too_large = None;
    let outputs: Vec<_> = interface.outputs.iter().map(|output| output.slot).collect();
    let mut taken = RECIPES[..if varying_cost { 2 } else { RECIPES.len() }].iter().filter_map(|&recipe| {
        let inputs = recipe.engine_inputs(interface, 0, 1.0)?;
        let run = if varying_cost {
            Interrupt::after(TIME_LIMIT, |interrupt| session.run_now(&inputs, &outputs, Some(interrupt)))
        } else {
            session.run_now(&inputs, &outputs, None)
        };
        if let (true, Err(ScheduleError::Memory(error @ BudgetError::TooMuchMemory { .. }))) =
            (recipe == RECIPES[0], &run)
        {
            too_large = Some(format!("it cannot answer even one small row: {error}"));
        }
        run.ok().map(|answer| Accepted { recipe, inputs, outputs: outputs.clone(), answer })
    });
    let is_finite = |accepted: &Accepted| accepted.answer.iter().all(Tensor::is_finite);
    let Some(first) = taken.next() else {
        return too_large.map_or(Ok(None), |message| Err(Failure::new(Reason::InsufficientMemory, message)));
    };
    Ok(Some(if is_finite(&first) { first } else { taken.next().filter(is_finite).unwrap_or(first) }))
}

/// Inputs like those that the version accepted when it loaded, if it accepted any.
pub fn made_up_inputs(servable: &Servable) -> Option<Vec<Input>> {
    let recipe = RECIPES[servable.recipe?];
    let input = |field: &Field| {
        let tensor = recipe.tensor(field.datatype, recipe.shape(field), (field.slot as u64) << 8, 1.0)?;
        Some(Input { name: field.name.clone(), tensor })
    };
    servable.interface.required_inputs().map(input).collect()
}

impl Recipe {
    pub const PLAIN: Self = RECIPES[1];

    pub fn number(self) -> Option<usize> {
        RECIPES.iter().position(|&recipe| recipe == self)
    }

    /// One row. Seeds that differ in their lowest bit give opposite integers, booleans and words.
    pub fn engine_inputs(self, interface: &Interface, seed: u64, scale: f64) -> Option<Inputs> {
        let input = |field: &Field| {
            if field.optional {
                return Some(None);
            }
            let seed = seed + ((field.slot as u64) << 8);
            field.convert(self.tensor(field.datatype, self.shape(field), seed, scale)?).ok().map(Some)
        };
        interface.inputs.iter().map(input).collect()
    }

    fn shape(self, field: &Field) -> Shape {
        let size = |(axis, &size): (usize, &i64)| match (axis, size) {
            (_, 0..) => size,
            (0, _) => 1,
            _ => self.length,
        };
        field.implied.as_deref().unwrap_or(&[-1]).iter().enumerate().map(size).collect()
    }

    /// Floats fall between 0 and `scale`.
    pub fn tensor(self, datatype: DataType, shape: Shape, seed: u64, scale: f64) -> Option<Tensor> {
        let count = element_count(&shape).ok().filter(|&count| count <= MAX_ELEMENTS)?;
        let mut random = fastrand::Rng::with_seed(seed >> 1);
        let fractions = (0..count).map(|_| if seed & 1 == 0 { random.f64() } else { 1.0 - random.f64() });
        let number = |fraction: f64| {
            if datatype.is_float() {
                fraction * scale
            } else {
                f64::from(self.least_integer)
                    + self.integer_span.map_or(fraction, |span| fraction * span.copysign(scale)).round()
            }
        };
        let flat = with_number!(datatype,
            T => Tensor::vector(fractions.map(|fraction| <T as Number>::from_f64(number(fraction))).collect()),
            Bool => Tensor::booleans(fractions.map(|fraction| fraction < 0.5)),
            Bytes => StringsBuilder::from_iter(fractions.map(|fraction| if fraction < 0.5 { "0" } else { "1" })).finish(),
        );
        flat.reshaped(shape).ok()
    }
}
