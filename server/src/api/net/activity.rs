//! What a connection has been doing. Requests only bump counters; a slow timer reads them and judges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub struct Activity(Arc<Counters>);

#[derive(Default)]
struct Counters {
    busy: AtomicUsize,
    unsent: AtomicUsize,
    answered: AtomicBool,
    wrote: AtomicBool,
    /// Bytes have arrived since the last response.
    read: AtomicBool,
    retiring: AtomicBool,
    expected: AtomicUsize,
}

/// A request in progress.
pub struct Busy(Activity);

/// A large response that the caller has not taken yet.
pub struct Unsent(Activity);

impl Activity {
    pub fn busy(&self) -> Busy {
        self.0.busy.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub fn unsent(&self) -> Unsent {
        self.0.unsent.fetch_add(1, Relaxed);
        Unsent(self.clone())
    }

    /// Says that the caller is about to send this many more bytes of a body.
    pub fn expect(&self, bytes: usize) {
        self.0.expected.store(bytes, Relaxed);
    }

    pub(super) fn expected(&self) -> usize {
        self.0.expected.load(Relaxed)
    }

    pub(super) fn received(&self, bytes: usize) {
        self.0.read.store(true, Relaxed);
        self.expect(self.expected().saturating_sub(bytes));
    }

    pub(super) fn sent(&self, bytes: usize) -> usize {
        self.0.wrote.store(true, Relaxed);
        bytes
    }

    /// Asks that the next response be the connection's last.
    pub fn retire(&self) {
        self.0.retiring.store(true, Relaxed);
    }

    pub fn is_retiring(&self) -> bool {
        self.0.retiring.load(Relaxed)
    }
}

impl Busy {
    pub fn activity(&self) -> &Activity {
        &self.0
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let counters = &self.0.0;
        counters.busy.fetch_sub(1, Relaxed);
        counters.answered.store(true, Relaxed);
        counters.read.store(false, Relaxed);
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.0.unsent.fetch_sub(1, Relaxed);
    }
}

/// How long a connection has been in each state, to within the time between two readings.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// With no request in progress.
    pub idle: Duration,
    /// With no request in progress, and either some bytes of one or none ever.
    pub awaiting_headers: Duration,
    /// With a response that the caller is not reading.
    pub unread: Duration,
    /// With no request in progress and nothing written.
    pub silent: Duration,
}

pub struct Watch {
    activity: Activity,
    ever_answered: bool,
    since: [Option<Instant>; 4],
}

impl Watch {
    pub fn new(activity: Activity, now: Instant) -> Self {
        Self { activity, ever_answered: false, since: [Some(now), Some(now), None, Some(now)] }
    }

    pub fn ever_answered(&self) -> bool {
        self.ever_answered
    }

    /// Counts silence afresh, so that the peer gets its full time to respond to something.
    pub fn forget_silence(&mut self) {
        self.activity.0.wrote.store(true, Relaxed);
    }

    pub fn read(&mut self, now: Instant) -> Reading {
        let counters = &self.activity.0;
        let (answered, wrote) = (counters.answered.swap(false, Relaxed), counters.wrote.swap(false, Relaxed));
        self.ever_answered |= answered;
        let unsent = counters.unsent.load(Relaxed) > 0;
        let idle = !answered && !unsent && counters.busy.load(Relaxed) == 0;
        let holds = [
            idle,
            idle && (counters.read.load(Relaxed) || !self.ever_answered),
            unsent && !wrote,
            idle && !wrote,
        ];
        let [idle, awaiting_headers, unread, silent] = std::array::from_fn(|state| {
            self.since[state] = holds[state].then(|| self.since[state].unwrap_or(now));
            self.since[state].map_or(Duration::ZERO, |since| now - since)
        });
        Reading { idle, awaiting_headers, unread, silent }
    }
}
