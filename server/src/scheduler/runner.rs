//! Running one version: short work on the caller's thread, and the rest on a worker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::budget::Purpose;
use super::cost::Cost;
use super::execute::Place;
use super::job::{Answer, Job};
use super::lane::Lane;
use super::plan::{Limits, plan_runs};
use super::session::Need;
use super::{BoundedSession, BudgetError, Done, ScheduleError, Scheduler, Work};
use crate::engine::{Interrupt, RunError};
use crate::telemetry::VersionMetrics;

/// For short work on larger inputs, the copying that a merge needs costs more than it saves.
const MERGED_INLINE_BYTES: usize = 8 << 10;
/// The memory that a run should keep to. A larger one is no faster for each row, and keeps others waiting.
const RUN_BYTES: usize = 32 << 20;
/// Ends a run that has no caller to give up on it, if its length depends on its values.
const UNATTENDED_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct RunnerSettings {
    /// Applies only to work that has `rows`.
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

pub struct Runner {
    pub(super) session: BoundedSession,
    pub(super) metrics: Arc<VersionMetrics>,
    pub(super) settings: RunnerSettings,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) cost: Cost,
    pub(super) lane: Mutex<Lane>,
    /// Short jobs about to run, for each connection thread. The locks are uncontended.
    gathered: Box<[Mutex<VecDeque<Job>>]>,
}

impl Runner {
    pub fn new(
        session: BoundedSession,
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

    /// Dropping the future withdraws the work, and stops a run that nobody else waits for.
    pub async fn run(self: &Arc<Self>, work: Work, arrived: Instant) -> Result<Done, ScheduleError> {
        let deadline = work.deadline;
        if deadline.is_some_and(|deadline| deadline <= arrived) {
            return Err(ScheduleError::DeadlineExceeded);
        }
        let merging = self.settings.merging;
        let answer =
            if merging.is_none_or(|merging| merging.delay.is_none()) && self.cost.is_short(&work.inputs) {
                let shares = |merging: Merging| work.rows.is_some_and(|rows| rows < merging.max_rows);
                if !merging.is_some_and(shares) || work.input_bytes() > MERGED_INLINE_BYTES {
                    return self.run_inline(&work, arrived);
                }
                let (job, answer) = Job::new(work, arrived, Need::default());
                self.run_with_neighbours(job).await;
                answer.await
            } else {
                let (job, answer) = self.job(work, arrived)?;
                let ticket = self.enqueue(job)?;
                let answer = match deadline {
                    None => answer.await,
                    Some(deadline) => Box::pin(tokio::time::timeout_at(deadline.into(), answer))
                        .await
                        .map_err(|_| ScheduleError::DeadlineExceeded)?,
                };
                ticket.answered();
                answer
            };
        answer.map_err(|_| ScheduleError::Panicked)?
    }

    /// Runs on this thread, outside the queue and the metrics, and learns the cost. For warm-up and shadows. It
    /// does not wait for memory.
    pub fn run_blocking(&self, work: &Work) -> Result<Done, ScheduleError> {
        let started = Instant::now();
        let (job, mut answer) = self.job(work.clone(), started)?;
        let run = |interrupt: Option<&Interrupt>| {
            self.run_all(&mut [job].into(), || self.limits(), interrupt, Place::Unattended)
        };
        match self.settings.predictable {
            true => run(None),
            false => Interrupt::after(UNATTENDED_LIMIT, |interrupt| run(Some(interrupt))),
        }
        match answer.try_recv().unwrap_or(Err(BudgetError::Exhausted.into())) {
            Err(ScheduleError::Run(error)) if started.elapsed() >= UNATTENDED_LIMIT => {
                Err(RunError::Failed(format!("it ran past {UNATTENDED_LIMIT:?} ({error})")).into())
            }
            outcome => outcome,
        }
    }

    fn job(&self, work: Work, arrived: Instant) -> Result<(Job, Answer), BudgetError> {
        let need = self.session.need(&work.inputs, &work.outputs, work.rows.is_some());
        self.check_fits(&work, need)?;
        Ok(Job::new(work, arrived, need))
    }

    /// Refuses work that could never fit, even a row at a time.
    pub(super) fn check_fits(&self, work: &Work, need: Need) -> Result<(), BudgetError> {
        let answer = need.times(work.units()).answer;
        let scratch = need.scratch().saturating_sub(self.session.kept());
        let text = (answer as f32 * work.text_growth) as usize;
        self.scheduler.budget().check_ceiling(answer.saturating_add(scratch.max(text)), work.request_bytes)
    }

    pub(super) fn limits(&self) -> Limits<'static> {
        let budget = self.scheduler.budget();
        Limits {
            rows: self.settings.merging.map_or(1, |merging| merging.max_rows),
            jobs: usize::MAX,
            run_bytes: RUN_BYTES.min(budget.size() / 8),
            free_bytes: budget.free(Purpose::Step),
            free_for_answers: budget.free(Purpose::Answer),
            kept_bytes: self.session.kept(),
            pace: None,
        }
    }

    /// Lets the tasks that are ready on this thread add their jobs; the first to resume runs them all.
    async fn run_with_neighbours(&self, job: Job) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        let gathered = &self.gathered[THREAD.with(|thread| thread % self.gathered.len())];
        gathered.lock().push_back(job);
        requeue_task().await;
        self.run_all(
            &mut gathered.lock(),
            || Limits { free_bytes: usize::MAX, free_for_answers: usize::MAX, ..self.limits() },
            None,
            Place::Inline,
        );
    }

    /// Runs jobs on this thread until all are answered, or there is no memory for the rest.
    fn run_all(
        &self,
        jobs: &mut VecDeque<Job>,
        limits: impl Fn() -> Limits<'static>,
        interrupt: Option<&Interrupt>,
        place: Place,
    ) {
        while !jobs.is_empty() {
            let run = plan_runs(jobs.make_contiguous(), &limits()).next();
            let Some(taken) = run.and_then(|run| self.take(run, jobs, place)) else { return };
            jobs.extend(self.execute(taken, interrupt, place));
        }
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
