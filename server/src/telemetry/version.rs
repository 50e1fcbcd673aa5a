//! Request metrics of one version's number. Its series exist for as long as something with that number is loaded.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Histogram;

static LIVE: Mutex<BTreeMap<(String, u64), Weak<VersionMetrics>>> = Mutex::new(BTreeMap::new());

/// How a request that reached a version ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    /// The caller's mistake.
    Invalid,
    Overloaded,
    DeadlineExceeded,
    /// The model failed on a valid request.
    ModelError,
}

const OUTCOMES: [(Outcome, &str); 5] = [
    (Outcome::Ok, "ok"),
    (Outcome::Invalid, "invalid"),
    (Outcome::Overloaded, "overloaded"),
    (Outcome::DeadlineExceeded, "deadline_exceeded"),
    (Outcome::ModelError, "model_error"),
];

#[derive(Debug)]
pub struct VersionMetrics {
    model: String,
    version: u64,
    created: Instant,
    outcomes: [AtomicU64; OUTCOMES.len()],
    last_answer_nanos: AtomicU64,
    failure_nanos: AtomicU64,
    request_compute_nanos: AtomicU64,
    /// From a decoded request to its outputs, for requests that succeeded.
    pub request_time: Histogram,
    /// How long each request waited to run.
    pub queue_time: Histogram,
    /// How long each run of the engine took.
    pub compute_time: Histogram,
    /// Rows in each run of the engine.
    pub batch_size: Histogram,
}

impl VersionMetrics {
    /// A candidate shares those of the version that it would replace, so that no count falls when either goes.
    pub fn of(model: &str, version: u64) -> Arc<Self> {
        let mut live = LIVE.lock();
        live.retain(|_, metrics| metrics.strong_count() > 0);
        let known = live.entry((model.to_owned(), version)).or_default();
        if let Some(metrics) = known.upgrade() {
            return metrics;
        }
        let metrics = Arc::new(Self {
            model: model.to_owned(),
            version,
            created: Instant::now(),
            outcomes: Default::default(),
            last_answer_nanos: AtomicU64::new(0),
            failure_nanos: AtomicU64::new(0),
            request_compute_nanos: AtomicU64::new(0),
            request_time: Histogram::durations(),
            queue_time: Histogram::durations(),
            compute_time: Histogram::durations(),
            batch_size: Histogram::sizes(),
        });
        *known = Arc::downgrade(&metrics);
        metrics
    }

    pub fn record(&self, outcome: Outcome, started: Instant, ended: Instant) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
        if outcome == Outcome::Ok {
            self.request_time.observe_duration(ended - started);
            self.last_answer_nanos.store((ended - self.created).as_nanos() as u64, Relaxed);
        } else {
            self.failure_nanos.fetch_add((ended - started).as_nanos() as u64, Relaxed);
        }
    }

    /// Records one request's part in a run.
    pub fn ran(&self, queued: Duration, computed: Duration) {
        self.queue_time.observe_duration(queued);
        self.request_compute_nanos.fetch_add(computed.as_nanos() as u64, Relaxed);
    }

    /// Compute time summed over requests, so that a merged run counts once for each.
    pub fn request_compute_nanos(&self) -> u64 {
        self.request_compute_nanos.load(Relaxed)
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(Relaxed)
    }

    /// How many requests did not succeed, and the nanoseconds that they took.
    pub fn failures(&self) -> (u64, u64) {
        (
            OUTCOMES[1..].iter().map(|&(outcome, _)| self.count(outcome)).sum(),
            self.failure_nanos.load(Relaxed),
        )
    }

    /// When a request last succeeded.
    pub fn last_answer(&self) -> Option<Instant> {
        let nanos = self.last_answer_nanos.load(Relaxed);
        (nanos > 0).then(|| self.created + Duration::from_nanos(nanos))
    }
}

#[derive(Debug)]
pub(super) struct VersionCollector;

type Field = fn(&VersionMetrics) -> &Histogram;

const HISTOGRAMS: [(&str, &str, Field); 4] = [
    ("request_duration_seconds", "Time from a decoded request to its outputs.", |metrics| {
        &metrics.request_time
    }),
    ("queue_duration_seconds", "Time that a request waited to run.", |metrics| &metrics.queue_time),
    ("compute_duration_seconds", "Time of one run of the engine.", |metrics| &metrics.compute_time),
    ("batch_size", "Rows in one run of the engine.", |metrics| &metrics.batch_size),
];

impl Collector for VersionCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let live: Vec<_> = LIVE.lock().values().filter_map(Weak::upgrade).collect();
        let series: Vec<_> =
            live.iter().map(|metrics| (&*metrics.model, metrics.version.to_string(), metrics)).collect();

        let mut family =
            encoder.encode_descriptor("requests", "Inference requests.", None, MetricType::Counter)?;
        for (model, version, metrics) in &series {
            for (outcome, name) in OUTCOMES {
                let count = metrics.count(outcome);
                let labels = [("model", *model), ("version", version), ("outcome", name)];
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        for (name, help, field) in HISTOGRAMS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for (model, version, metrics) in &series {
                let (sum, count, buckets) = field(metrics).exposed();
                let labels = [("model", *model), ("version", version)];
                family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::metrics::render;

    #[test]
    fn series_are_escaped_and_go_with_their_version() {
        let metrics = VersionMetrics::of("quo\"ted\nname", 3);
        let now = Instant::now();
        metrics.record(Outcome::Ok, now, now + Duration::from_micros(30));
        let text = render();
        assert!(
            text.contains(r#"baton_requests_total{model="quo\"ted\nname",version="3",outcome="ok"} 1"#),
            "{text}"
        );
        assert!(
            text.contains(r#"seconds_bucket{le="0.00005",model="quo\"ted\nname",version="3"} 1"#),
            "{text}"
        );
        drop(metrics);
        assert!(!render().contains("ted\\nname"));
    }
}
