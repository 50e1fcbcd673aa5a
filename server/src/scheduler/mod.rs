//! When and on which thread does work run, and what is refused when there is too much?

mod budget;
mod cost;
mod execute;
mod job;
mod lane;
mod plan;
mod pool;
mod runner;
mod session;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;
use tokio::sync::{Semaphore, oneshot};

pub use budget::{Budget, BudgetError, Charge, LoadReservation};
pub use job::{Done, Work, stack_inputs};
pub use runner::{Merging, Runner, RunnerSettings};
pub use session::BoundedSession;

use crate::engine::RunError;
use crate::telemetry::resources::{self, MemoryLimit};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub struct SchedulerOptions {
    /// Cores to use [default: the CPU limit, rounded up]
    #[arg(long, env = "BATON_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Requests that may wait to run, over all models
    #[arg(long, env = "BATON_MAX_QUEUE", value_name = "N", default_value_t = 4096)]
    pub max_queue: usize,
    /// Bytes of requests held at once [default: an eighth of the memory limit]
    #[arg(long, env = "BATON_MAX_IN_FLIGHT_BYTES", value_name = "SIZE")]
    pub max_in_flight_bytes: Option<ByteSize>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("too many requests are waiting; retry later")]
    QueueFull,
    #[error(transparent)]
    Memory(#[from] BudgetError),
    #[error("the request's timeout or deadline expired")]
    DeadlineExceeded,
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("an internal error ended the request; see the server's log")]
    Panicked,
}

/// The process's workers and limits.
pub struct Scheduler {
    threads: usize,
    pool: pool::Pool,
    offload_slots: Arc<Semaphore>,
    queued: AtomicUsize,
    max_queue: usize,
    budget: &'static Budget,
}

impl Scheduler {
    /// `memory_limit` is the user's setting, if any.
    pub fn new(options: &SchedulerOptions, memory_limit: Option<u64>) -> Arc<Self> {
        let threads =
            options.threads.map_or_else(|| resources::cpu_limit().ceil().max(1.0) as usize, usize::from);
        let memory = memory_limit.map_or_else(resources::memory_limit, MemoryLimit::Set);
        let request_bytes = options.max_in_flight_bytes.map(|size| size.as_u64() as usize);
        Arc::new(Self {
            threads,
            // No version may take the extra worker, so one that is slow leaves the others a way to run.
            pool: pool::Pool::start(threads + 1),
            offload_slots: Arc::new(Semaphore::new(threads)),
            queued: AtomicUsize::new(0),
            max_queue: options.max_queue,
            budget: Budget::leak(memory, request_bytes),
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn budget(&self) -> &'static Budget {
        self.budget
    }

    /// Requests waiting to run.
    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    /// Runs a step that handles `bytes` bytes of text. A long one goes to a worker, so that it does not stall
    /// the other connections of this thread.
    pub async fn compute<T: Send + 'static>(
        &self,
        bytes: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ScheduleError> {
        self.compute_with(bytes, 0, step).await
    }

    /// As [`compute`](Self::compute), for a step that takes `scratch` bytes of memory while it runs. A short one
    /// is not charged for them.
    pub async fn compute_with<T: Send + 'static>(
        &self,
        bytes: usize,
        scratch: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ScheduleError> {
        const SHORT_BYTES: usize = 512 << 10;
        let short = bytes <= SHORT_BYTES && scratch <= 4 * SHORT_BYTES;
        if short { Ok(step()) } else { Box::pin(self.offload(scratch, step)).await }
    }

    async fn offload<T: Send + 'static>(
        &self,
        scratch: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ScheduleError> {
        let slot = self.offload_slots.clone().acquire_owned().await;
        let mut charge = self.budget.charge();
        charge.grow_to(scratch)?;
        let (reply, answer) = oneshot::channel();
        self.pool.spawn(move || {
            if !reply.is_closed() {
                reply.send(step()).ok();
            }
            drop((charge, slot));
        });
        answer.await.map_err(|_| ScheduleError::Panicked)
    }

    /// Runs `task` on a worker only if a core is free and nothing waits. For work that may be dropped.
    pub fn spawn_if_idle(&self, task: impl FnOnce() + Send + 'static) -> bool {
        let idle = self.queued() == 0 && self.pool.load() < self.threads;
        if idle {
            self.pool.spawn(task);
        }
        idle
    }

    /// Takes a place in the queue for a version that has `waiting` there already.
    fn admit(&self, waiting: usize) -> Result<(), ScheduleError> {
        // No version takes the last ninth, and one with nothing waiting always gets a place.
        if waiting > 0 && waiting >= self.max_queue.saturating_sub(self.queued()).saturating_mul(8) {
            return Err(ScheduleError::QueueFull);
        }
        self.readmit();
        Ok(())
    }

    /// Takes a place for a job that was admitted before, and needs another run.
    fn readmit(&self) {
        self.queued.fetch_add(1, Relaxed);
    }

    fn release(&self, places: usize) {
        self.queued.fetch_sub(places, Relaxed);
    }
}

#[cfg(test)]
mod tests;
