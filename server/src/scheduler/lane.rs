//! One version's queue for the workers. A worker leaves a lane whenever others wait, so lanes take turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{self, Batch, Job};
use super::runner::Place;
use super::{Runner, ScheduleError};

/// Merging stops at about this much work. Past it a run gains no speed, and its callers wait longer.
const LONGEST_MERGE: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Lane {
    /// By priority, then by arrival.
    waiting: VecDeque<Job>,
    /// Workers that are in this lane or on their way to it.
    workers: usize,
    /// Those of them that are in a run.
    running: usize,
    timer_set: bool,
    /// How many jobs the last run took.
    last_batch: usize,
}

impl Runner {
    pub(super) fn enqueue(self: &Arc<Self>, job: Job) -> Result<(), ScheduleError> {
        let mut lane = self.lane.lock();
        self.scheduler.admit(lane.waiting.len())?;
        let place = lane.waiting.partition_point(|other| other.work.priority <= job.work.priority);
        lane.waiting.insert(place, job);
        let start = self.claim_worker(&mut lane);
        drop(lane);
        if start {
            self.spawn_turn();
        }
        Ok(())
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
        if rows >= max_rows || due <= Instant::now() {
            return true;
        }
        if !std::mem::replace(&mut lane.timer_set, true) {
            let runner = Arc::downgrade(self);
            self.scheduler
                .pool
                .spawn_at(due, move || runner.upgrade().into_iter().for_each(Self::timer_fired));
        }
        false
    }

    fn timer_fired(self: Arc<Self>) {
        let mut lane = self.lane.lock();
        lane.timer_set = false;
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
        while let Some(batch) = self.next_batch() {
            self.execute(batch, Place::Worker);
            self.lane.lock().running -= 1;
            if self.scheduler.pool.has_waiting() {
                return self.spawn_turn();
            }
        }
    }

    /// The next jobs to run; or `None`, and the worker has left the lane.
    fn next_batch(self: &Arc<Self>) -> Option<Batch> {
        let mut lane = self.lane.lock();
        let before = lane.waiting.len();
        let now = Instant::now();
        let first = if self.is_due(&mut lane) { self.next_wanted(&mut lane.waiting, now) } else { None };
        let batch = first.map(|first| self.gather(first, &mut lane, now));
        lane.last_batch = batch.as_ref().map_or(lane.last_batch, Batch::len);
        lane.running += usize::from(batch.is_some());
        lane.workers -= usize::from(batch.is_none());
        self.scheduler.release(before - lane.waiting.len());
        batch
    }

    /// Skips jobs whose callers have gone or whose deadlines have passed. With others waiting, it also skips those
    /// that would finish too late; under overload every job would otherwise start just before its deadline.
    fn next_wanted(&self, waiting: &mut VecDeque<Job>, now: Instant) -> Option<Job> {
        loop {
            let job = waiting.pop_front()?;
            let least =
                if waiting.is_empty() { Duration::ZERO } else { self.cost.least_time(&job.work.inputs) };
            // The margin is for jobs that the queue has made late, not for those that came with little time.
            let needed = with_margin(least).min(least + now.saturating_duration_since(job.arrived));
            if job.work.deadline.is_some_and(|deadline| deadline <= now + needed) {
                job.reply.send(Err(ScheduleError::DeadlineExceeded)).ok();
            } else if !job.reply.is_closed() {
                return Some(job);
            }
        }
    }

    fn gather(&self, first: Job, lane: &mut Lane, now: Instant) -> Batch {
        let Some(merging) = self.settings.merging else { return Batch::from_buf([first]) };
        let (mut total, mut earliest) = (self.cost.estimate(&first.work.inputs), first.work.deadline);
        // Workers that could start now get their share of the queue, unless the user asked for full batches.
        let mut share = lane.waiting.len() / (self.settings.concurrency - lane.running);
        if merging.delay.is_some() {
            share = usize::MAX;
        } else if merging.evenly {
            // Sixteen callers that wait for their answers would go on as 3, 13, 3, 13. Halfway makes that 8, 8.
            share = share.min((share + 1).midpoint(lane.last_batch).saturating_sub(1));
        }
        batch::gather(first, &mut lane.waiting, merging.max_rows, |job| {
            total += self.cost.estimate(&job.work.inputs);
            earliest = earliest.into_iter().chain(job.work.deadline).min();
            let in_time = earliest.is_none_or(|deadline| now + with_margin(total) < deadline);
            let wanted = share > 0 && (merging.delay.is_some() || total <= LONGEST_MERGE);
            share = share.saturating_sub(1);
            wanted && in_time
        })
    }
}

fn with_margin(estimate: Duration) -> Duration {
    estimate * 2
}
