//! What storage and the cache are doing.

use baton_rollout::Failure;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct Metrics {
    operations: Family<[(&'static str, String); 2], Counter>,
    pub read_bytes: Counter,
    pub cache_bytes: Gauge,
    pub cache_hits: Counter,
}

impl Metrics {
    pub fn count<T>(&self, operation: &'static str, result: &Result<T, Failure>) {
        let outcome = result.as_ref().map_or_else(|failure| failure.reason.to_string(), |_| "Ok".into());
        self.operations.get_or_create(&[("operation", operation.into()), ("outcome", outcome)]).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        let operations = self.operations.clone();
        registry.register("baton_storage_operations", "Listings and reads, by outcome", operations);
        registry.register("baton_storage_read_bytes", "Bytes read from storage", self.read_bytes.clone());
        registry.register("baton_cache_bytes", "Bytes of model files in the cache", self.cache_bytes.clone());
        registry.register("baton_cache_hits", "Versions taken whole from the cache", self.cache_hits.clone());
    }
}
