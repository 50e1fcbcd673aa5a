//! Ending a run from another thread.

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
    pub fn fire(&self) {
        if let State::Armed(stop) = std::mem::replace(&mut *self.0.lock(), State::Fired) {
            stop();
        }
    }

    /// Tells how to stop the run that is about to start.
    pub(super) fn arm(&self, stop: impl FnOnce() + Send + 'static) {
        match &mut *self.0.lock() {
            State::Fired => stop(),
            state => *state = State::Armed(Box::new(stop)),
        }
    }
}
