//! The counts that a shadow or a canary is judged on. They hold no request data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A replica times its first requests of a step, and after those one in so many.
const TIMED_AT_FIRST: u64 = 50;
const TIMED_ONE_IN: u64 = 20;

/// What one replica, or a whole fleet, has seen during one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    /// The [`Trial::round`](crate::Trial::round) that was counted.
    pub round: u64,
    pub stable: Tally,
    pub candidate: Tally,
    /// Shadowed requests on which every compared output agreed.
    pub agreed: u64,
    /// The rows of the shadowed requests, and those that agreed. An older server counts none.
    pub rows: u64,
    pub agreed_rows: u64,
    /// Whether some output was compared by its top class.
    pub by_top_class: bool,
    /// Whether some output was compared tag by tag.
    pub by_tags: bool,
    pub largest_difference: f64,
    /// The inputs that both versions were timed on, and the sum of the squares of ln(candidate ÷ stable).
    pub pairs: u64,
    pub log_ratio_squared: f64,
    /// Copies that were not run because the replica was busy.
    pub dropped: u64,
}

/// One version's side of the evidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    /// Requests that reached the model, failed ones included.
    pub requests: u64,
    pub errors: u64,
    /// Answers that held NaN or an infinity.
    pub non_finite: u64,
    /// Runs that were timed, each against the other version's run of the same input. `None` from an older
    /// server, which timed every answer.
    pub timed: Option<u64>,
    /// The sum of ln(microseconds) over those. Logarithms keep one stall from deciding a verdict.
    pub log_latency: f64,
    pub log_latency_squared: f64,
}

impl Evidence {
    pub fn add(&mut self, other: &Self) {
        self.stable.add(&other.stable);
        self.candidate.add(&other.candidate);
        self.agreed = self.agreed.saturating_add(other.agreed);
        let (agreed_rows, rows) = other.agreement();
        self.rows = self.rows.saturating_add(rows);
        self.agreed_rows = self.agreed_rows.saturating_add(agreed_rows);
        self.by_top_class |= other.by_top_class;
        self.by_tags |= other.by_tags;
        self.largest_difference = self.largest_difference.max(other.largest_difference);
        self.pairs = self.pairs.saturating_add(other.pairs);
        self.log_ratio_squared += other.log_ratio_squared;
        self.dropped = self.dropped.saturating_add(other.dropped);
    }

    /// Whether to spend extra runs on timing the next request.
    pub fn wants_timing(&self) -> bool {
        self.candidate.timed() < TIMED_AT_FIRST + self.candidate.requests / TIMED_ONE_IN
    }

    /// Adds the times that the two versions took over the same input.
    pub fn record_times(&mut self, stable: Duration, candidate: Duration) {
        let log_ratio = self.candidate.record_time(candidate) - self.stable.record_time(stable);
        self.pairs += 1;
        self.log_ratio_squared += log_ratio * log_ratio;
    }

    /// False if an older server has added times of its own.
    pub(crate) fn is_paired(&self) -> bool {
        self.pairs == self.candidate.timed()
    }

    /// The rows that agreed, and all rows.
    pub(crate) fn agreement(&self) -> (u64, u64) {
        if self.rows > 0 { (self.agreed_rows, self.rows) } else { (self.agreed, self.candidate.requests) }
    }

    /// With numbers short enough to come back from JSON exactly, as those in a plan must.
    pub(crate) fn storable(mut self) -> Self {
        let Self { stable, candidate, log_ratio_squared, .. } = &mut self;
        let sums = [stable, candidate].map(|tally| [&mut tally.log_latency, &mut tally.log_latency_squared]);
        for sum in sums.into_iter().flatten().chain([log_ratio_squared]) {
            *sum = (sum.clamp(0.0, 1e10) * 1e4).round() / 1e4;
        }
        self.largest_difference = (self.largest_difference.clamp(0.0, 1e5) * 1e9).round() / 1e9;
        self
    }
}

impl Tally {
    pub fn record_answer(&mut self, finite: bool) {
        self.timed.get_or_insert(0);
        self.requests += 1;
        self.non_finite += u64::from(!finite);
    }

    pub fn record_error(&mut self) {
        self.requests += 1;
        self.errors += 1;
    }

    /// How many runs the latency is summed over.
    pub fn timed(&self) -> u64 {
        self.timed.unwrap_or(self.requests.saturating_sub(self.errors))
    }

    /// Returns the logarithm.
    fn record_time(&mut self, latency: Duration) -> f64 {
        let logarithm = (latency.as_secs_f64() * 1e6).max(1.0).ln();
        *self.timed.get_or_insert(0) += 1;
        self.log_latency += logarithm;
        self.log_latency_squared += logarithm * logarithm;
        logarithm
    }

    fn add(&mut self, other: &Self) {
        self.timed = Some(self.timed().saturating_add(other.timed()));
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.non_finite = self.non_finite.saturating_add(other.non_finite);
        self.log_latency += other.log_latency;
        self.log_latency_squared += other.log_latency_squared;
    }
}
