//! A histogram for the request path, where the library's would take a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const MAX_BOUNDS: usize = 19;

/// Nanoseconds, from 10 µs to 10 s.
const DURATION_BOUNDS: [u64; MAX_BOUNDS] = {
    let mut bounds = [10_000; MAX_BOUNDS];
    let mut index = 0;
    while index < MAX_BOUNDS {
        bounds[index] = [10_000, 25_000, 50_000][index % 3] * 10u64.pow(index as u32 / 3);
        index += 1;
    }
    bounds
};

const SIZE_BOUNDS: [u64; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// Counts integer observations under fixed upper bounds.
#[derive(Debug)]
pub struct Histogram {
    bounds: &'static [u64],
    /// How many observed units make one exposed unit.
    divisor: f64,
    sum: AtomicU64,
    counts: [AtomicU64; MAX_BOUNDS + 1],
}

impl Histogram {
    /// Observes nanoseconds and exposes seconds.
    pub fn durations() -> Self {
        Self { bounds: &DURATION_BOUNDS, divisor: 1e9, sum: AtomicU64::new(0), counts: Default::default() }
    }

    pub fn sizes() -> Self {
        Self { bounds: &SIZE_BOUNDS, divisor: 1.0, ..Self::durations() }
    }

    pub fn observe(&self, value: u64) {
        self.counts[self.bounds.iter().take_while(|&&bound| bound < value).count()].fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    pub fn observe_duration(&self, duration: Duration) {
        self.observe(duration.as_nanos() as u64);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// In observed units.
    pub fn sum(&self) -> u64 {
        self.sum.load(Relaxed)
    }

    /// The sum, count and buckets, as the encoder takes them.
    pub(super) fn exposed(&self) -> (f64, u64, Vec<(f64, u64)>) {
        let limits = self.bounds.iter().map(|&bound| bound as f64 / self.divisor).chain([f64::INFINITY]);
        let buckets: Vec<_> =
            limits.zip(&self.counts).map(|(limit, count)| (limit, count.load(Relaxed))).collect();
        let sum = self.sum() as f64 / self.divisor;
        (sum, buckets.iter().map(|bucket| bucket.1).sum(), buckets)
    }
}
