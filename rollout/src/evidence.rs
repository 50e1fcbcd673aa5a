//! The counts that a shadow or a canary is judged on. They hold no request data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
    /// Whether some output was compared by its top class.
    pub by_top_class: bool,
    pub largest_difference: f64,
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
    /// The sum of ln(microseconds) over the answers. Logarithms keep one stall from deciding a verdict.
    pub log_latency: f64,
    pub log_latency_squared: f64,
}

impl Evidence {
    pub fn add(&mut self, other: &Self) {
        self.stable.add(&other.stable);
        self.candidate.add(&other.candidate);
        self.agreed = self.agreed.saturating_add(other.agreed);
        self.by_top_class |= other.by_top_class;
        self.largest_difference = self.largest_difference.max(other.largest_difference);
        self.dropped = self.dropped.saturating_add(other.dropped);
    }
}

impl Tally {
    pub fn record_answer(&mut self, latency: Duration, finite: bool) {
        let logarithm = (latency.as_secs_f64() * 1e6).max(1.0).ln();
        self.requests += 1;
        self.non_finite += u64::from(!finite);
        self.log_latency += logarithm;
        self.log_latency_squared += logarithm * logarithm;
    }

    pub fn record_error(&mut self) {
        self.requests += 1;
        self.errors += 1;
    }

    fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.non_finite = self.non_finite.saturating_add(other.non_finite);
        self.log_latency += other.log_latency;
        self.log_latency_squared += other.log_latency_squared;
    }
}
