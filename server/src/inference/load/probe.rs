//! An experiment at load, to see whether one row of a batch can affect another.

use super::made_up::Accepted;
use crate::engine::{Inputs, Model, Outputs};
use crate::lifecycle::interface::Interface;
use crate::scheduler::stack_inputs;
use crate::tensor::{Number, Tensor, with_number};

/// Past any threshold that a model might compare a batch with.
const EXTREME: f64 = 1e30;
/// Integers may be indices, so their range shrinks until the model takes it.
const INTEGER_SPANS: [Option<f64>; 3] = [Some(1e9), Some(250.0), None];

/// A row must get the very same answer beside any neighbour, on either side, and nearly that answer alone:
/// kernels add in another order for another batch size.
pub fn check_rows_are_independent(
    model: &Model,
    interface: &Interface,
    accepted: &Accepted,
) -> Result<(), String> {
    let unprobed = || "it rejects a batch of made-up inputs, or does not answer it row by row".to_owned();

    let subject = &accepted.inputs;
    let between = |integer_span, (first, high), (second, low)| {
        let mut recipe = accepted.recipe;
        recipe.integer_span = integer_span;
        let row = |seed, scale| recipe.engine_inputs(interface, seed, scale);
        middle_answer(model, &accepted.outputs, [&row(first, high)?, subject, &row(second, low)?])
    };

    let alone = &accepted.answer;
    let among_tame = between(None, (2, 1.0), (4, 1.0)).ok_or_else(unprobed)?;
    let among_wild = INTEGER_SPANS.into_iter().find_map(|span| between(span, (1, EXTREME), (3, -EXTREME)));
    let among_wild = among_wild.ok_or_else(unprobed)?;
    if among_tame == among_wild
        && alone.iter().zip(&among_tame).all(|(alone, merged)| nearly_equal(alone, merged, model.rounding))
    {
        Ok(())
    } else {
        Err("a probe showed that a row's answer depends on the rest of its batch".into())
    }
}

/// Runs the rows as one batch and gives the outputs of the middle one.
fn middle_answer(model: &Model, outputs: &[usize], rows: [&Inputs; 3]) -> Option<Outputs> {
    let inputs = stack_inputs(rows.iter().copied());
    let kept = |mut output: Tensor| {
        (output.rows() == Some(rows.len())).then(|| {
            output.take_rows(1);
            output.take_rows(1)
        })
    };
    model.session.run(&inputs, outputs, None).ok()?.into_iter().map(kept).collect()
}

/// NaN would hide an effect, so it never counts as equal.
fn nearly_equal(a: &Tensor, b: &Tensor, rounding: f64) -> bool {
    if !a.datatype().is_float() || a.shape() != b.shape() {
        return a == b;
    }
    with_number!(a.datatype(),
        T => {
            let pairs = a.values::<T>().iter().zip(b.values::<T>()).map(|(&a, &b)| (Number::to_f64(a), Number::to_f64(b)));
            let largest = pairs.clone().map(|(a, _)| a.abs()).filter(|a| a.is_finite()).fold(0.0, f64::max);
            pairs.into_iter().all(|(a, b)| a == b || (a - b).abs() <= rounding * largest)
        },
        _ => false,
    )
}
