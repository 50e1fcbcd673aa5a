//! Ending a run from another thread.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// Ends one run, whether it fires before the run starts or during it.
#[derive(Default)]
pub struct Interrupt(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Armed(Box<dyn FnOnce() + Send>),
    Fired,
}

impl Interrupt {
    /// Calls `run` with an interrupt that fires after `limit`.
    pub fn after<T>(limit: Duration, run: impl FnOnce(&Self) -> T) -> T {
        let interrupt = &Self::default();
        let (running, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                finished.recv_timeout(limit).ok();
                interrupt.fire();
            });
            let _running = running;
            run(interrupt)
        })
    }

    pub fn fire(&self) {
        if let State::Armed(stop) = std::mem::replace(&mut *self.0.lock(), State::Fired) {
            stop();
        }
    }

    pub fn has_fired(&self) -> bool {
        matches!(*self.0.lock(), State::Fired)
    }

    /// Tells how to stop the run that is about to start.
    pub(super) fn arm(&self, stop: impl FnOnce() + Send + 'static) {
        match &mut *self.0.lock() {
            State::Fired => stop(),
            state => *state = State::Armed(Box::new(stop)),
        }
    }
}
