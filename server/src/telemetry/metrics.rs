//! The process's Prometheus registry. Label values are escaped by the encoder.

use std::sync::LazyLock;

use parking_lot::RwLock;
use prometheus_client::collector::Collector;
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("baton");
    registry.register_collector(Box::new(super::version::VersionCollector));
    RwLock::new(registry)
});

/// Exposes `metric` as `baton_NAME`; counters gain `_total`. Call once for each name, as from a `LazyLock`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.write().register(name, help, metric.clone());
    metric
}

/// Adds series that are computed at each scrape. Their names gain the prefix `baton_`.
pub fn register_collector(collector: impl Collector) {
    REGISTRY.write().register_collector(Box::new(collector));
}

/// Every series, as OpenMetrics text.
pub fn render() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.read())
        .expect("writing to memory cannot fail");
    text
}
