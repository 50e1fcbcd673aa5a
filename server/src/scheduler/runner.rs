//! Running one version: short work on the caller's thread, the rest on a worker, merged where that is safe.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::batch::{self, Batch, Job};
use super::cost::Cost;
use super::lane::Lane;
use super::{Done, ScheduleError, Scheduler, Work};
use crate::engine::{Interrupt, Outputs, RunError, Session};
use crate::telemetry::VersionMetrics;
use crate::tensor::Tensor;

/// For short work on larger inputs, the copying that a merge needs costs more than it saves.
const MERGED_INLINE_BYTES: usize = 8 << 10;
/// Ends a run that has no caller to give up on it, if its length depends on its values.
const UNATTENDED_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct RunnerSettings {
    /// Set only for a model whose rows do not affect each other.
    pub merging: Option<Merging>,
    /// The most workers in this version at once.
    pub concurrency: usize,
    /// Whether the cost of a run follows from the shapes of its inputs.
    pub predictable: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Merging {
    pub max_rows: usize,
    /// How long a request may wait for company.
    pub delay: Option<Duration>,
    /// Whether to keep one batch's size close to the last one's, for an engine that pays for each change.
    pub evenly: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Inline,
    Worker,
}

pub struct Runner {
    session: Box<dyn Session>,
    metrics: Arc<VersionMetrics>,
    pub(super) settings: RunnerSettings,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) cost: Cost,
    pub(super) lane: Mutex<Lane>,
    /// Short jobs about to run, for each connection thread. The locks are uncontended.
    gathered: Box<[Mutex<VecDeque<Job>>]>,
}

impl Runner {
    pub fn new(
        session: Box<dyn Session>,
        settings: RunnerSettings,
        scheduler: Arc<Scheduler>,
        metrics: Arc<VersionMetrics>,
    ) -> Arc<Self> {
        let gathered = (0..scheduler.threads).map(|_| Mutex::default()).collect();
        let cost = Cost::new(settings.predictable);
        Arc::new(Self { session, metrics, settings, scheduler, cost, lane: Mutex::default(), gathered })
    }

    pub fn settings(&self) -> RunnerSettings {
        self.settings
    }

    /// Runs on this thread, outside the queue and the metrics, and learns the cost. For warm-up and shadows.
    pub fn run_blocking(&self, work: &Work) -> Result<Done, RunError> {
        let timed = |interrupt: Option<&Interrupt>| {
            let started = Instant::now();
            (self.session.run(&work.inputs, &work.outputs, interrupt), started.elapsed())
        };
        let (outputs, computed) = if self.settings.predictable {
            timed(None)
        } else {
            Interrupt::after(UNATTENDED_LIMIT, |interrupt| timed(Some(interrupt)))
        };
        let stopped = |error| RunError::Failed(format!("it ran past {UNATTENDED_LIMIT:?} ({error})"));
        // The interrupt's clock started a moment earlier.
        let too_long = computed + Duration::from_secs(1) >= UNATTENDED_LIMIT;
        let outputs = outputs.map_err(|error| if too_long { stopped(error) } else { error })?;
        self.cost.measured(&work.inputs, computed);
        Ok(Done { outputs, queued: Duration::ZERO, computed, rows: work.rows.unwrap_or(1) })
    }

    /// Dropping the future withdraws work that has not started.
    pub async fn run(self: &Arc<Self>, work: Work, arrived: Instant) -> Result<Done, ScheduleError> {
        let deadline = work.deadline;
        if deadline.is_some_and(|deadline| deadline <= arrived) {
            return Err(ScheduleError::DeadlineExceeded);
        }
        let merging = self.settings.merging;
        let short = merging.is_none_or(|merging| merging.delay.is_none()) && self.cost.is_short(&work.inputs);
        let bytes = || work.inputs.iter().flatten().map(|input| input.data().len()).sum::<usize>();
        let merged_inline =
            merging.filter(|_| short && work.rows.is_some() && bytes() <= MERGED_INLINE_BYTES);
        if short && merged_inline.is_none() {
            return self.run_alone(&work, arrived, None, Place::Inline);
        }

        let (reply, answer) = oneshot::channel();
        // A run whose length the inputs' values decide could outlast its caller by any amount.
        let interrupt = (!self.settings.predictable).then(Arc::default);
        let _stop_when_gone = interrupt.clone().map(FireOnDrop);
        let job = Job { work, arrived, interrupt, reply };
        let answer = if let Some(merging) = merged_inline {
            self.run_with_neighbours(job, merging.max_rows).await;
            answer.await
        } else {
            self.enqueue(job)?;
            match deadline {
                None => answer.await,
                Some(deadline) => Box::pin(tokio::time::timeout_at(deadline.into(), answer))
                    .await
                    .map_err(|_| ScheduleError::DeadlineExceeded)?,
            }
        };
        answer.map_err(|_| ScheduleError::Panicked)?
    }

    /// Lets the tasks that are ready on this thread add their jobs; the first to resume runs them all.
    async fn run_with_neighbours(&self, job: Job, max_rows: usize) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        let gathered = &self.gathered[THREAD.with(|thread| thread % self.gathered.len())];
        gathered.lock().push_back(job);
        requeue_task().await;
        loop {
            let mut waiting = gathered.lock();
            let Some(first) = waiting.pop_front() else { return };
            let batch = batch::gather(first, &mut waiting, max_rows, |_| true);
            drop(waiting);
            self.execute(batch, Place::Inline);
        }
    }

    /// Answers every job. If a merged run fails they run one by one, so that a bad request fails alone.
    pub(super) fn execute(&self, batch: Batch, place: Place) {
        if batch.len() > 1
            && let Some((mut outputs, started, computed)) = self.run_merged(&batch, place)
        {
            let rows = batch::rows(&batch);
            for job in batch {
                let done =
                    self.done(batch::split_off(&mut outputs, &job), started - job.arrived, computed, rows);
                job.reply.send(Ok(done)).ok();
            }
            return;
        }
        for job in batch {
            job.reply.send(self.run_alone(&job.work, job.arrived, job.interrupt.as_deref(), place)).ok();
        }
    }

    fn run_merged(&self, batch: &[Job], place: Place) -> Option<(Outputs, Instant, Duration)> {
        let (inputs, rows, started) = (
            batch::stack_inputs(batch.iter().map(|job| &job.work.inputs)),
            batch::rows(batch),
            Instant::now(),
        );
        let outputs = self.run_session(&inputs, &batch[0].work.outputs, None).ok()?;
        let computed = started.elapsed();
        if outputs.iter().any(|output| output.rows() != Some(rows)) {
            return None;
        }
        self.record(&inputs, batch.len(), rows, computed, place);
        Some((outputs, started, computed))
    }

    fn run_alone(
        &self,
        work: &Work,
        arrived: Instant,
        interrupt: Option<&Interrupt>,
        place: Place,
    ) -> Result<Done, ScheduleError> {
        let started = Instant::now();
        let outputs = self.run_session(&work.inputs, &work.outputs, interrupt).inspect_err(|_| {
            // Under overload every run may be cut short, and the estimate must still grow.
            if work.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.cost.measured(&work.inputs, started.elapsed());
            }
        })?;
        let computed = started.elapsed();
        self.record(&work.inputs, 1, work.rows.unwrap_or(1), computed, place);
        Ok(self.done(outputs, started - arrived, computed, work.rows.unwrap_or(1)))
    }

    fn run_session(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, ScheduleError> {
        Ok(catch_unwind(AssertUnwindSafe(|| self.session.run(inputs, outputs, interrupt)))
            .map_err(|_| ScheduleError::Panicked)??)
    }

    fn record(
        &self,
        inputs: &[Option<Tensor>],
        requests: usize,
        rows: usize,
        computed: Duration,
        place: Place,
    ) {
        match place {
            Place::Inline => self.cost.ran_inline(requests, computed),
            Place::Worker => self.cost.measured(inputs, computed),
        }
        self.metrics.compute_time.observe_duration(computed);
        self.metrics.batch_size.observe(rows as u64);
    }

    fn done(&self, outputs: Outputs, queued: Duration, computed: Duration, rows: usize) -> Done {
        self.metrics.ran(queued, computed);
        Done { outputs, queued, computed, rows }
    }
}

struct FireOnDrop(Arc<Interrupt>);

impl Drop for FireOnDrop {
    fn drop(&mut self) {
        self.0.fire();
    }
}

/// Goes to the back of the thread's run queue. Tokio's `yield_now` would also poll for I/O, a system call.
fn requeue_task() -> impl Future<Output = ()> {
    let mut requeued = false;
    poll_fn(move |context| {
        if std::mem::replace(&mut requeued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}
