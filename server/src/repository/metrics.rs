//! What storage and the cache are doing.

use std::sync::LazyLock;

use baton_rollout::Failure;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::telemetry::metrics::register;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    operations: register("storage_operations", "Listings and reads, by outcome", Family::default()),
    read_bytes: register("storage_read_bytes", "Bytes read from storage", Counter::default()),
    cache_bytes: register("cache_bytes", "Bytes of model files in the cache", Gauge::default()),
    cache_hits: register("cache_hits", "Versions taken whole from the cache", Counter::default()),
});

pub struct Metrics {
    operations: Family<[(&'static str, String); 2], Counter>,
    pub read_bytes: Counter,
    pub cache_bytes: Gauge,
    pub cache_hits: Counter,
}

impl Metrics {
    pub fn count<T>(&self, operation: &'static str, result: &Result<T, Failure>) {
        let outcome = result.as_ref().map_or_else(|failure| failure.reason.to_string(), |_| "ok".into());
        self.operations.get_or_create(&[("operation", operation.into()), ("outcome", outcome)]).inc();
    }
}
