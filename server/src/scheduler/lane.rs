//! One version's queue for the workers. A worker leaves a lane whenever others wait, so lanes take turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::execute::{Jobs, Place, Taken};
use super::job::Job;
use super::plan::{Limits, Pace, first_run, plan_runs, with_margin};
use super::{BudgetError, Runner, ScheduleError, Work};
use crate::engine::Interrupt;

/// Merging stops at about this much work. Past it a run gains no speed, and its callers wait longer.
const LONGEST_MERGE: Duration = Duration::from_millis(30);
/// How often jobs that wait for memory look again.
const MEMORY_POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Lane {
    /// By priority, then by arrival. Each holds one of the scheduler's places.
    waiting: VecDeque<Job>,
    running: Vec<Running>,
    /// Workers that are in this lane or on their way to it.
    workers: usize,
    /// When the next timer fires.
    timer: Option<Instant>,
    /// How many jobs the last run took.
    last_merged: usize,
    last_id: u64,
}

struct Running {
    /// The jobs whose callers still wait.
    awaited: SmallVec<[u64; 4]>,
    interrupt: Arc<Interrupt>,
}

/// A caller's wait for its job. Dropping it withdraws the job, and stops a run that nobody else waits for.
pub struct Ticket<'a> {
    runner: &'a Runner,
    id: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut lane = self.runner.lane.lock();
        if let Some(running) = lane.running.iter_mut().find(|running| running.awaited.contains(&self.id)) {
            running.awaited.retain(|id| *id != self.id);
            if running.awaited.is_empty() {
                running.interrupt.fire();
            }
        } else if let Some(index) = lane.waiting.iter().position(|job| job.id == self.id) {
            let _job = lane.waiting.remove(index);
            self.runner.scheduler.release(1);
            drop(lane);
        }
    }
}

impl Ticket<'_> {
    pub fn answered(self) {
        std::mem::forget(self);
    }
}

impl Runner {
    pub(super) fn enqueue(self: &Arc<Self>, mut job: Job) -> Result<Ticket<'_>, ScheduleError> {
        let mut lane = self.lane.lock();
        self.scheduler.admit(lane.waiting.len())?;
        lane.last_id += 1;
        job.id = lane.last_id;
        let ticket = Ticket { runner: self, id: job.id };
        let place = lane.waiting.partition_point(|other| other.work.priority <= job.work.priority);
        lane.waiting.insert(place, job);
        let start = self.claim_worker(&mut lane);
        drop(lane);
        if start {
            self.spawn_turn();
        }
        Ok(ticket)
    }

    fn claim_worker(self: &Arc<Self>, lane: &mut Lane) -> bool {
        let claimed = lane.workers < self.settings.concurrency && self.is_due(lane);
        lane.workers += usize::from(claimed);
        claimed
    }

    /// Whether a run should start now. If the jobs should first wait for company, a timer is set.
    fn is_due(self: &Arc<Self>, lane: &mut Lane) -> bool {
        let Some(first) = lane.waiting.front() else { return false };
        let Some((max_rows, delay)) =
            self.settings.merging.and_then(|merging| Some((merging.max_rows, merging.delay?)))
        else {
            return true;
        };
        let rows: usize =
            lane.waiting.iter().take(max_rows).map(|job| job.work.rows.unwrap_or(max_rows)).sum();
        let due = first.arrived + delay;
        if rows >= max_rows || first.alone || first.progress.is_some() || due <= Instant::now() {
            return true;
        }
        self.wake_at(lane, due);
        false
    }

    fn wake_at(self: &Arc<Self>, lane: &mut Lane, time: Instant) {
        if lane.timer.is_none_or(|set| time < set) {
            lane.timer = Some(time);
            let runner = Arc::downgrade(self);
            let fire = move || runner.upgrade().into_iter().for_each(|runner| runner.timer_fired(time));
            self.scheduler.pool.spawn_at(time, fire);
        }
    }

    fn timer_fired(self: Arc<Self>, time: Instant) {
        let mut lane = self.lane.lock();
        lane.timer.take_if(|set| *set == time);
        let start = self.claim_worker(&mut lane);
        drop(lane);
        if start {
            self.turn();
        }
    }

    fn spawn_turn(self: &Arc<Self>) {
        let runner = self.clone();
        self.scheduler.pool.spawn(move || runner.turn());
    }

    fn turn(self: Arc<Self>) {
        while let Some((taken, interrupt)) = self.next_run() {
            let unfinished = self.execute(taken, Some(&interrupt), Place::Worker);
            self.end_run(&interrupt, unfinished);
            if self.scheduler.pool.has_waiting() {
                return self.spawn_turn();
            }
        }
    }

    /// The next run; or `None`, and the worker has left the lane.
    fn next_run(self: &Arc<Self>) -> Option<(Taken, Arc<Interrupt>)> {
        let mut lane = self.lane.lock();
        let (before, now) = (lane.waiting.len(), Instant::now());
        let taken = if self.is_due(&mut lane) { self.take_next(&mut lane, now) } else { None };
        self.scheduler.release(before - lane.waiting.len());
        let Some(taken) = taken else {
            lane.workers -= 1;
            return None;
        };
        let (interrupt, awaited) =
            (Arc::<Interrupt>::default(), taken.jobs.iter().map(|job| job.id).collect());
        lane.last_merged = taken.jobs.len();
        lane.running.push(Running { awaited, interrupt: interrupt.clone() });
        // Jobs that waited for memory may all have it now, and nothing else would start the other workers.
        let start = self.claim_worker(&mut lane);
        drop(lane);
        if start {
            self.spawn_turn();
        }
        Some((taken, interrupt))
    }

    fn take_next(self: &Arc<Self>, lane: &mut Lane, now: Instant) -> Option<Taken> {
        self.refuse_late(&mut lane.waiting, now);
        let estimate = |work: &Work| self.cost.estimate(&work.inputs);
        let delayed = self.settings.merging.is_some_and(|merging| merging.delay.is_some());
        let pace =
            Pace { now, longest: if delayed { Duration::MAX } else { LONGEST_MERGE }, estimate: &estimate };
        let limits = Limits {
            jobs: if delayed { usize::MAX } else { self.share(lane) },
            pace: Some(pace),
            ..self.limits()
        };
        let run = plan_runs(lane.waiting.make_contiguous(), &limits).next();
        let passed_over = run.as_ref().map_or(lane.waiting.len(), |run| run.jobs[0]);
        let taken = run.and_then(|run| self.take(run, &mut lane.waiting, Place::Worker));
        for index in (0..passed_over).rev() {
            let job = &mut lane.waiting[index];
            if !limits.have_room_for(&first_run(job, index, job.rows_done(), &limits)) {
                job.short_since.get_or_insert(now);
                let refusal = self.check_fits(&job.work, job.need).err();
                if let Some(error) =
                    refusal.or(job.has_waited_too_long(now).then_some(BudgetError::Exhausted))
                {
                    lane.waiting.remove(index).and_then(|job| job.reply.send(Err(error.into())).ok());
                }
            }
        }
        if taken.is_none() && !lane.waiting.is_empty() {
            self.wake_at(lane, now + MEMORY_POLL);
        }
        taken
    }

    /// How many jobs one run may take, so that the workers that could start now each get some.
    fn share(&self, lane: &Lane) -> usize {
        let share =
            1 + lane.waiting.len().saturating_sub(1) / (self.settings.concurrency - lane.running.len());
        match self.settings.merging {
            // Sixteen callers that wait for their answers would go on as 3, 13, 3, 13. Halfway makes that 8, 8.
            Some(merging) if merging.evenly => share.min(share.midpoint(lane.last_merged)).max(1),
            _ => share,
        }
    }

    /// Refuses the first jobs if their deadlines have passed. With others waiting, it also refuses those that would
    /// finish too late; under overload every job would otherwise start just before its deadline.
    fn refuse_late(&self, waiting: &mut VecDeque<Job>, now: Instant) {
        loop {
            let others_wait = waiting.len() > 1;
            let late = |job: &mut Job| {
                let begun = job.progress.is_some();
                let least = if others_wait && !begun {
                    self.cost.least_time(&job.work.inputs)
                } else {
                    Duration::ZERO
                };
                // The margin is for jobs that the queue has made late, not for those that came with little time.
                let needed = with_margin(least).min(least + now.saturating_duration_since(job.arrived));
                job.work.deadline.is_some_and(|deadline| deadline <= now + needed)
            };
            let Some(job) = waiting.pop_front_if(late) else { return };
            job.reply.send(Err(ScheduleError::DeadlineExceeded)).ok();
        }
    }

    /// A job that is being split goes behind those that came meanwhile. Any other keeps its turn.
    fn end_run(&self, interrupt: &Arc<Interrupt>, unfinished: Jobs) {
        let mut lane = self.lane.lock();
        let index = lane.running.iter().position(|running| Arc::ptr_eq(&running.interrupt, interrupt));
        let awaited = index.map(|index| lane.running.swap_remove(index).awaited).unwrap_or_default();
        for job in unfinished.into_iter().rev().filter(|job| awaited.contains(&job.id)) {
            let (priority, yields) = (job.work.priority, job.progress.is_some());
            let ahead =
                |other: &Job| other.work.priority < priority || (yields && other.work.priority == priority);
            let place = lane.waiting.partition_point(ahead);
            self.scheduler.readmit();
            lane.waiting.insert(place, job);
        }
    }
}
