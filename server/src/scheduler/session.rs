//! An engine's session whose runs stay within the budget.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Budget, BudgetError, Charge, ScheduleError};
use crate::engine::{Interrupt, Outputs, Scratch, Session, metered};
use crate::graph::Footprint;
use crate::telemetry::resources::memory_in_use;
use crate::tensor::Tensor;

/// What a run may take with no charge. There are only so many threads to take it.
const UNCHARGED_BYTES: usize = 256 << 10;

/// What an engine keeps after a smaller run is not worth measuring.
const WATCHED_BYTES: usize = 64 << 20;

/// The memory to set aside for some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    /// For the run, its answer included.
    pub run: usize,
    pub answer: usize,
}

impl Need {
    pub fn times(self, rows: usize) -> Self {
        Self { run: self.run.saturating_mul(rows), answer: self.answer.saturating_mul(rows) }
    }

    pub fn scratch(self) -> usize {
        self.run - self.answer
    }

    /// What to charge, if the engine has `kept` bytes of scratch memory already.
    pub fn charge(self, kept: usize) -> usize {
        self.answer.saturating_add(self.scratch().saturating_sub(kept))
    }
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
    /// What the engine has been measured to keep, where every run reuses it.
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
        let estimate = self.footprint.estimate(inputs, outputs, one_row);
        let run = match self.scratch {
            // On the low side, since the run can ask for more, and nothing that would fit may be refused.
            Scratch::Metered if !self.footprint.beyond_tensors => estimate.peak / 2,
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
        let watched =
            self.kept.as_ref().filter(|_| allowed > WATCHED_BYTES).map(|kept| (kept, memory_in_use()));
        let run = AssertUnwindSafe(|| self.session.run(inputs, outputs, interrupt));
        let mut tensors = match metered(&mut charge, allowed, || catch_unwind(run)) {
            (Ok(Ok(tensors)), _) => tensors,
            (_, Some(wanted)) => return Err(RunFailure::Short(wanted)),
            (Ok(Err(error)), _) => return Err(RunFailure::Other(error.into())),
            (Err(_), _) => return Err(RunFailure::Other(ScheduleError::Panicked)),
        };
        if let Some((kept, before)) = watched {
            let answer: usize = tensors.iter().map(|tensor| tensor.data().len()).sum();
            let grown = (memory_in_use().saturating_sub(before) as usize).saturating_sub(answer);
            kept.fetch_add(grown.min(allowed), Relaxed);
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
        charge.grow_to(need.charge(self.kept()))?;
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
