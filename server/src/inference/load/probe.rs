//! An experiment at load, to see whether one row of a batch can affect another.

use super::made_up::Accepted;
use crate::engine::{Inputs, Model, Outputs};
use crate::lifecycle::interface::Interface;
use crate::tensor::{Number, Tensor, with_number};

/// Past any threshold that a model might compare a batch with.
const EXTREME: f64 = 1e30;

/// A row must get the very same answer beside any neighbour, on either side, and nearly that answer alone:
/// kernels add in another order for another batch size.
pub fn check_rows_are_independent(
    model: &Model,
    interface: &Interface,
    accepted: &Accepted,
) -> Result<(), String> {
    let unprobed = || "it rejects a batch of made-up inputs, or does not answer it row by row".to_owned();
    let row = |seed, scale| accepted.recipe.engine_inputs(interface, seed, scale).ok_or_else(unprobed);
    let (subject, tame, high, low) = (&accepted.inputs, &row(2, 1.0)?, &row(1, EXTREME)?, &row(3, -EXTREME)?);
    let run = |rows: &[&Inputs], keep| run_rows(model, &accepted.outputs, rows, keep).ok_or_else(unprobed);

    let alone = run(&[subject], 0)?;
    let among_tame = run(&[tame, subject, tame], 1)?;
    let among_wild = run(&[high, subject, low], 1)?;
    if among_tame == among_wild
        && alone.iter().zip(&among_tame).all(|(alone, merged)| nearly_equal(alone, merged, model.rounding))
    {
        Ok(())
    } else {
        Err("a probe showed that a row's answer depends on the rest of its batch".into())
    }
}

/// Runs the rows as one batch and gives the outputs of the one at `keep`.
fn run_rows(model: &Model, outputs: &[usize], rows: &[&Inputs], keep: usize) -> Option<Outputs> {
    let column = |slot: usize| Tensor::stack(rows.iter().filter_map(move |row| row[slot].as_ref()));
    let inputs: Inputs =
        rows[0].iter().enumerate().map(|(slot, input)| input.as_ref().map(|_| column(slot))).collect();
    let kept = |mut output: Tensor| {
        (output.rows() == Some(rows.len())).then(|| {
            output.take_rows(keep);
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
