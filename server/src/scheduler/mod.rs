//! When and on which thread does work run, and what is refused when there is too much?

mod batch;
mod budget;
mod cost;
mod lane;
mod pool;
mod runner;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use smallvec::SmallVec;
use tokio::sync::{Semaphore, oneshot};

pub use batch::stack_inputs;
pub use budget::{Budget, Charge};
pub use runner::{Merging, Runner, RunnerSettings};

use crate::engine::{Inputs, Outputs, RunError};
use crate::telemetry::resources;

/// A request's memory peaks at several times its body: text, tensors, the engine's scratch, then the answer.
const MEMORY_PER_BODY_BYTE: u64 = 8;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub struct SchedulerOptions {
    /// Cores to use [default: the CPU limit, rounded up]
    #[arg(long, env = "BATON_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Requests that may wait to run, over all models
    #[arg(long, env = "BATON_MAX_QUEUE", value_name = "N", default_value_t = 4096)]
    pub max_queue: usize,
    /// Bytes of requests and responses held at once [default: an eighth of the memory limit]
    #[arg(long, env = "BATON_MAX_IN_FLIGHT_BYTES", value_name = "SIZE")]
    pub max_in_flight_bytes: Option<ByteSize>,
}

/// One request's run, already checked against the model.
#[derive(Clone)]
pub struct Work {
    pub inputs: Inputs,
    /// Indices of the model's outputs.
    pub outputs: SmallVec<[usize; 4]>,
    /// The size of the first dimension, if the version is batched and every input agrees on it.
    pub rows: Option<usize>,
    pub deadline: Option<Instant>,
    /// Lower runs first.
    pub priority: u64,
}

pub struct Done {
    pub outputs: Outputs,
    pub queued: Duration,
    /// The time of the whole run, which other requests may have shared.
    pub computed: Duration,
    /// The rows that `computed` was spent on, other requests' included.
    pub rows: usize,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("too many requests are waiting; retry later")]
    QueueFull,
    #[error("too many request bytes are in flight; retry later")]
    OutOfBudget,
    #[error(
        "the request or its answer needs more memory than --max-in-flight-bytes allows, which follows the \
         memory limit; ask for less at a time, or use binary tensors"
    )]
    PastBudget,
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
        let memory = memory_limit.or_else(resources::memory_limit).unwrap_or(16 << 30);
        let bytes = options.max_in_flight_bytes.map_or(memory / MEMORY_PER_BODY_BYTE, |size| size.as_u64());
        Arc::new(Self {
            threads,
            // No version may take the extra worker, so one that is slow leaves the others a way to run.
            pool: pool::Pool::start(threads + 1),
            offload_slots: Arc::new(Semaphore::new(threads)),
            queued: AtomicUsize::new(0),
            max_queue: options.max_queue,
            budget: Budget::leak(bytes as usize),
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
        const SHORT_BYTES: usize = 512 << 10;
        if bytes <= SHORT_BYTES { Ok(step()) } else { Box::pin(self.offload(step)).await }
    }

    async fn offload<T: Send + 'static>(
        &self,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ScheduleError> {
        let slot = self.offload_slots.clone().acquire_owned().await;
        let (reply, answer) = oneshot::channel();
        self.pool.spawn(move || {
            if !reply.is_closed() {
                reply.send(step()).ok();
            }
            drop(slot);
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
        self.queued.fetch_add(1, Relaxed);
        Ok(())
    }

    fn release(&self, places: usize) {
        self.queued.fetch_sub(places, Relaxed);
    }
}

#[cfg(test)]
mod tests;
