//! An engine's session whose runs stay within the budget.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Budget, BudgetError, Charge, ScheduleError};
use crate::engine::{Interrupt, Outputs, Scratch, Session, metered};
use crate::graph::Footprint;
use crate::tensor::Tensor;

/// What a run may take with no charge. There are only so many threads to take it.
const UNCHARGED_BYTES: usize = 256 << 10;

/// The memory to set aside for some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    /// For the run, its answer included.
    pub run: usize,
    pub answer: usize,
}

pub enum RunFailure {
    /// The run was stopped when it asked to hold this many bytes.
    Short(usize),
    Other(ScheduleError),
}

pub struct BoundedSession {
    session: Box<dyn Session>,
    footprint: Footprint,
    scratch: Scratch,
    budget: &'static Budget,
    /// The most that the engine has been given to keep, where every run reuses it.
    kept: Option<AtomicUsize>,
}

impl BoundedSession {
    /// `lanes` is how many runs the engine has room for at once, if it has a number.
    pub fn new(
        session: Box<dyn Session>,
        footprint: Footprint,
        scratch: Scratch,
        lanes: Option<usize>,
        budget: &'static Budget,
    ) -> Self {
        let kept = (scratch == Scratch::Kept && lanes == Some(1)).then(AtomicUsize::default);
        Self { session, footprint, scratch, budget, kept }
    }

    /// For these inputs, or with `one_row` for each of their rows.
    pub(super) fn need(&self, inputs: &[Option<Tensor>], outputs: &[usize], one_row: bool) -> Need {
        let size = |slot: usize, axis| match inputs.get(slot).and_then(Option::as_ref) {
            Some(input) if axis > 0 || !one_row => input.shape().get(axis).copied().unwrap_or(1),
            _ => 1,
        };
        let estimate = self.footprint.estimate(size, outputs);
        let run = match self.scratch {
            // On the low side, since the run can ask for more, and nothing that would fit may be refused.
            Scratch::Metered if !self.footprint.makes_objects => estimate.peak / 2,
            // On the high side, since nothing would stop the run.
            Scratch::Metered | Scratch::Kept => estimate.peak.saturating_mul(2),
            Scratch::Elsewhere => 0,
        };
        Need { run: run.max(estimate.answer), answer: estimate.answer }
    }

    /// Scratch memory that the engine has already, and that a run needs no charge for.
    pub(super) fn kept(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.load(Relaxed))
    }

    /// Runs with `charge`, and raises it if the run needs more. The outputs keep their part of it.
    pub(super) fn run(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        mut charge: Charge,
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, RunFailure> {
        let allowed = charge.bytes().max(UNCHARGED_BYTES);
        let run = AssertUnwindSafe(|| self.session.run(inputs, outputs, interrupt));
        let mut tensors = match metered(&mut charge, allowed, || catch_unwind(run)) {
            (Ok(Ok(tensors)), _) => tensors,
            (_, Some(wanted)) => return Err(RunFailure::Short(wanted)),
            (Ok(Err(error)), _) => return Err(RunFailure::Other(error.into())),
            (Err(_), _) => return Err(RunFailure::Other(ScheduleError::Panicked)),
        };
        if let Some(kept) = &self.kept {
            let need = self.need(inputs, outputs, false);
            kept.fetch_max(need.run - need.answer, Relaxed);
        }
        tensors.iter_mut().for_each(|tensor| charge.attach(tensor));
        Ok(tensors)
    }

    /// One run on this thread, if there is memory for it now.
    pub fn run_now(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, ScheduleError> {
        let (need, mut charge) = (self.need(inputs, outputs, false), self.budget.charge());
        charge.grow_to(need.run.saturating_sub(self.kept()).max(need.answer))?;
        self.run(inputs, outputs, charge, interrupt).map_err(|failure| self.give_up(failure))
    }

    /// The error for a run that is not tried again.
    pub(super) fn give_up(&self, failure: RunFailure) -> ScheduleError {
        match failure {
            RunFailure::Short(wanted) => {
                self.budget.check_ceiling(wanted, 0).err().unwrap_or(BudgetError::Exhausted).into()
            }
            RunFailure::Other(error) => error,
        }
    }
}
