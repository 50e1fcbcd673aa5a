//! How full the server is, read at each scrape.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::Api;
use crate::api::net::Connections;
use crate::telemetry::metrics;

pub fn register(api: &'static Api, connections: &'static Connections) {
    metrics::register_collector(Gauges { api, connections });
}

struct Gauges {
    api: &'static Api,
    connections: &'static Connections,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let scheduler = self.api.scheduler();
        for (name, help, value) in [
            ("queued_requests", "Requests waiting to run.", scheduler.queued()),
            ("in_flight_bytes", "Bytes held by requests.", scheduler.budget().request_bytes()),
            (
                "budget_bytes",
                "The memory that requests, runs, answers and connections may take.",
                scheduler.budget().size(),
            ),
            ("budget_used_bytes", "How much of the budget is taken.", scheduler.budget().used()),
            ("connections", "Open inference connections.", self.connections.count()),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
        }
        Ok(())
    }
}
