//! A fixed set of worker threads that take tasks in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

type Task = Box<dyn FnOnce() + Send>;

/// The workers end when the pool is dropped.
pub struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Task>,
    /// The earliest first.
    timers: VecDeque<(Instant, Task)>,
    running: usize,
    stopped: bool,
}

impl Pool {
    pub fn start(workers: usize) -> Self {
        let shared = Arc::<Shared>::default();
        for _ in 0..workers {
            let shared = shared.clone();
            thread::Builder::new()
                .name("worker".into())
                .spawn(move || shared.work())
                .expect("a thread starts");
        }
        Self(shared)
    }

    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.0.state.lock().ready.push_back(Box::new(task));
        self.0.wake.notify_one();
    }

    /// Unlike the async runtime's timers, this is precise to well under a millisecond.
    pub fn spawn_at(&self, time: Instant, task: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        let place = state.timers.partition_point(|timer| timer.0 <= time);
        state.timers.insert(place, (time, Box::new(task)));
        drop(state);
        self.0.wake.notify_all();
    }

    /// Tasks that are running or ready to.
    pub fn load(&self) -> usize {
        let state = self.0.state.lock();
        state.running + state.ready.len()
    }

    pub fn has_waiting(&self) -> bool {
        let state = self.0.state.lock();
        !state.ready.is_empty() || state.timers.front().is_some_and(|timer| timer.0 <= Instant::now())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.wake.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            let due = state.timers.pop_front_if(|timer| timer.0 <= Instant::now()).map(|timer| timer.1);
            if let Some(task) = due.or_else(|| state.ready.pop_front()) {
                state.running += 1;
                // A task's owner learns of its panic from the reply channel that it drops.
                MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(task)).ok());
                state.running -= 1;
            } else if let Some(&(time, _)) = state.timers.front() {
                self.wake.wait_until(&mut state, time);
            } else {
                self.wake.wait(&mut state);
            }
        }
    }
}
