//! An experiment at load, as a second check on the proof that one row of a batch cannot affect another.

use std::time::{Duration, Instant};

use super::made_up::Accepted;
use crate::engine::{Inputs, Outputs};
use crate::lifecycle::interface::Interface;
use crate::scheduler::{BoundedSession, stack_inputs};
use crate::tensor::{Number, Tensor, with_number};

/// Past any threshold that a model might compare a batch with.
const EXTREME: f64 = 1e30;
/// Integers may be indices, so their range shrinks until the model takes it.
const INTEGER_SPANS: [Option<f64>; 3] = [Some(1e9), Some(250.0), None];
/// A batch has as many rows as would take this long one by one and fit these bytes, and at least two.
const BATCH_TIME: Duration = Duration::from_millis(4);
const BATCH_BYTES: usize = 256 << 10;

pub struct Probe<'a> {
    pub session: &'a BoundedSession,
    pub interface: &'a Interface,
    pub accepted: &'a Accepted,
    /// How far the order of additions may move an output.
    pub rounding: f64,
    pub max_rows: usize,
}

impl Probe<'_> {
    /// At every place in a batch, a row must get the very same answer beside any neighbours, and nearly that answer
    /// alone: kernels add in another order for another batch size. `None` if the model refuses the experiment.
    pub fn finds_rows_independent(&self) -> Option<bool> {
        let Accepted { recipe, inputs: first, outputs, answer } = self.accepted;
        let (second, started) = (recipe.engine_inputs(self.interface, 2, 1.0)?, Instant::now());
        let alone = [answer, &self.session.run_now(&second, outputs, None).ok()?];
        let count = BATCH_TIME.div_duration_f64(started.elapsed()) as usize;
        let row_bytes: usize = first.iter().flatten().chain(answer).map(|tensor| tensor.data().len()).sum();
        let count = count.min(BATCH_BYTES / row_bytes.max(1)).min(self.max_rows).max(2);

        let tame = [first, &second];
        let among_tame = self.alternating(tame, count)?;
        let near = |(place, row): (usize, &Outputs)| {
            row.iter().zip(alone[place % 2]).all(|(merged, alone)| nearly_equal(alone, merged, self.rounding))
        };
        if among_tame.len() != count || !among_tame.iter().enumerate().all(near) {
            return Some(false);
        }
        // NaN gets through a product with zero, where no number would.
        let has_floats = first.iter().flatten().any(|input| input.datatype().is_float());
        for (kept, extreme) in
            [(0, EXTREME), (1, -EXTREME)].into_iter().chain(has_floats.then_some((0, f64::NAN)))
        {
            let among_wild = INTEGER_SPANS.into_iter().find_map(|span| {
                let mut recipe = *recipe;
                recipe.integer_span = span;
                let (wild, mut pair) = (recipe.engine_inputs(self.interface, 1, extreme)?, tame);
                pair[1 - kept] = &wild;
                self.alternating(pair, count)
            })?;
            if !among_wild.iter().skip(kept).step_by(2).eq(among_tame.iter().skip(kept).step_by(2)) {
                return Some(false);
            }
        }
        Some(true)
    }

    /// Each row's outputs in a batch that takes the two in turn. Empty if the outputs have other rows.
    fn alternating(&self, pair: [&Inputs; 2], count: usize) -> Option<Vec<Outputs>> {
        let inputs = stack_inputs(pair.into_iter().cycle().take(count));
        let mut outputs = self.session.run_now(&inputs, &self.accepted.outputs, None).ok()?;
        let rows = if outputs.iter().all(|output| output.rows() == Some(count)) { count } else { 0 };
        Some((0..rows).map(|_| outputs.iter_mut().map(|output| output.take_rows(1)).collect()).collect())
    }
}

fn nearly_equal(a: &Tensor, b: &Tensor, rounding: f64) -> bool {
    if !a.datatype().is_float() || a.shape() != b.shape() {
        return a == b;
    }
    with_number!(a.datatype(),
        T => {
            let pairs = a.values::<T>().iter().zip(b.values::<T>()).map(|(&a, &b)| (Number::to_f64(a), Number::to_f64(b)));
            let largest = pairs.clone().map(|(a, _)| a.abs()).filter(|a| a.is_finite()).fold(0.0, f64::max);
            pairs.into_iter().all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= rounding * largest)
        },
        _ => false,
    )
}
