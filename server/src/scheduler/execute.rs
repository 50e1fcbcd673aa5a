//! Carrying out one planned run, and answering the jobs that it finishes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::job::{Job, stack_inputs};
use super::plan::Run;
use super::session::RunFailure;
use super::{BudgetError, Charge, Done, Runner, ScheduleError, Work};
use crate::engine::{Interrupt, Outputs};
use crate::tensor::Tensor;

pub type Jobs = SmallVec<[Job; 1]>;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// On a connection's thread.
    Inline,
    Worker,
    /// For warm-up or a shadow, which the metrics leave out.
    Unattended,
}

/// A run that has its jobs and its memory.
pub struct Taken {
    pub jobs: Jobs,
    part: Option<Range<usize>>,
    charge: Charge,
}

impl Runner {
    /// Takes the run's jobs out of `waiting`, unless its memory has gone since it was planned.
    pub(super) fn take(&self, run: Run, waiting: &mut VecDeque<Job>, place: Place) -> Option<Taken> {
        let budget = self.scheduler.budget();
        let (mut charge, mut answer) = (budget.charge(), budget.answer_charge());
        if place != Place::Inline {
            answer.grow_to(if run.begins_split() { run.answers } else { 0 }).ok()?;
            charge.grow_to(run.bytes - answer.bytes()).ok()?;
        }
        let removed = run.jobs.iter().enumerate().filter_map(|(gone, index)| waiting.remove(index - gone));
        let mut jobs = Jobs::with_capacity(run.jobs.len());
        jobs.extend(removed);
        if run.begins_split() {
            jobs[0].begin(answer);
        }
        Some(Taken { jobs, part: run.part, charge })
    }

    /// Gives back the jobs that need another run.
    pub(super) fn execute(&self, taken: Taken, interrupt: Option<&Interrupt>, place: Place) -> Jobs {
        let Taken { mut jobs, part, charge } = taken;
        if jobs.len() > 1 {
            return self.run_merged(jobs, charge, interrupt, place);
        }
        let mut job = jobs.remove(0);
        match self.advance(&mut job, part, charge, interrupt, place).transpose() {
            Some(outcome) => drop(job.reply.send(outcome)),
            None => jobs.push(job),
        }
        jobs
    }

    /// If it fails, each job runs again by itself, so that a bad request fails alone.
    fn run_merged(
        &self,
        mut jobs: Jobs,
        charge: Charge,
        interrupt: Option<&Interrupt>,
        place: Place,
    ) -> Jobs {
        let inputs = stack_inputs(jobs.iter().map(|job| &job.work.inputs));
        let rows = jobs.iter().map(|job| job.work.units()).sum();
        match self.timed(&inputs, &jobs[0].work.outputs, (jobs.len(), rows), charge, interrupt, place) {
            Ok((mut outputs, computed)) if outputs.iter().all(|output| output.rows() == Some(rows)) => {
                let now = Instant::now();
                for job in jobs.drain(..) {
                    let own = outputs.iter_mut().map(|output| output.take_rows(job.work.units())).collect();
                    job.reply.send(Ok(self.done(own, now - job.arrived, computed, rows, place))).ok();
                }
            }
            _ => jobs.iter_mut().for_each(|job| job.alone = true),
        }
        jobs
    }

    /// Runs one job, or a part of it. `None` if it is not finished.
    fn advance(
        &self,
        job: &mut Job,
        part: Option<Range<usize>>,
        charge: Charge,
        interrupt: Option<&Interrupt>,
        place: Place,
    ) -> Result<Option<Done>, ScheduleError> {
        let rows = part.as_ref().map_or(job.work.units(), Range::len);
        let sliced = part.as_ref().map(|part| job.inputs_for(part));
        let inputs = sliced.as_ref().unwrap_or(&job.work.inputs);
        let finished = match self.timed(inputs, &job.work.outputs, (1, rows), charge, interrupt, place) {
            Ok(whole) if part.is_none() => Some(whole),
            Ok((outputs, computed)) => {
                job.short_since = None;
                job.append(&outputs, rows, computed)?
            }
            Err(RunFailure::Short(wanted)) if place != Place::Inline => {
                // With what it is now known to need, it is split further, waits for room, or is refused.
                job.need.run = job.need.run.saturating_add(1).max(wanted.div_ceil(rows));
                job.progress.take_if(|_| part.is_some_and(|part| part.start == 0));
                self.check_fits(&job.work, job.need)?;
                job.short_since.get_or_insert_with(Instant::now);
                if job.has_waited_too_long(Instant::now()) {
                    return Err(BudgetError::Exhausted.into());
                }
                None
            }
            Err(failure) => return Err(self.session.give_up(failure)),
        };
        let done = |(outputs, computed)| {
            self.done(outputs, job.arrived.elapsed(), computed, job.work.units(), place)
        };
        Ok(finished.map(done))
    }

    /// Short work that shares no run needs no job.
    pub(super) fn run_inline(&self, work: &Work, arrived: Instant) -> Result<Done, ScheduleError> {
        let (charge, rows) = (self.scheduler.budget().charge(), work.units());
        let ran = self.timed(&work.inputs, &work.outputs, (1, rows), charge, None, Place::Inline);
        let (outputs, computed) = ran.map_err(|failure| self.session.give_up(failure))?;
        Ok(self.done(outputs, arrived.elapsed(), computed, rows, Place::Inline))
    }

    fn timed(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        (requests, rows): (usize, usize),
        charge: Charge,
        interrupt: Option<&Interrupt>,
        place: Place,
    ) -> Result<(Outputs, Duration), RunFailure> {
        let started = Instant::now();
        let outputs = self.session.run(inputs, outputs, charge, interrupt).inspect_err(|_| {
            // Under overload every run may be cut short, and the estimate must still grow.
            if interrupt.is_some_and(Interrupt::has_fired) {
                self.cost.cut_short(inputs, started.elapsed());
            }
        })?;
        let computed = started.elapsed();
        match place {
            Place::Inline => self.cost.ran_inline(requests, computed),
            Place::Worker | Place::Unattended => self.cost.measured(inputs, computed),
        }
        if place != Place::Unattended {
            self.metrics.compute_time.observe_duration(computed);
            self.metrics.batch_size.observe(rows as u64);
        }
        Ok((outputs, computed))
    }

    fn done(&self, outputs: Outputs, took: Duration, computed: Duration, rows: usize, place: Place) -> Done {
        let queued = took.saturating_sub(computed);
        if place != Place::Unattended {
            self.metrics.ran(queued, computed);
        }
        Done { outputs, queued, computed, rows }
    }
}
