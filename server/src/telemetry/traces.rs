//! OpenTelemetry spans for inference requests.

use std::time::Duration;

use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer as _, TracerProvider};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// Exports spans over OTLP/HTTP from a thread of its own. Sampling follows the `OTEL_TRACES_SAMPLER` variables.
pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Tracer {
    /// `collector` is a base URL, as in `OTEL_EXPORTER_OTLP_ENDPOINT`. Call this outside any async runtime.
    pub fn new(collector: &str) -> Result<Self, ExporterBuildError> {
        let base = collector.trim_end_matches('/').trim_end_matches("/v1/traces");
        let exporter =
            SpanExporter::builder().with_http().with_endpoint(format!("{base}/v1/traces")).build()?;
        let service = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "baton".into());
        let resource = Resource::builder().with_service_name(service).build();
        let provider =
            SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
        Ok(Self { tracer: provider.tracer("baton"), provider })
    }

    /// Starts a span under the caller's `traceparent`. It ends when it is dropped.
    pub fn start(&self, headers: &HeaderMap) -> Span {
        let parent = TraceContextPropagator::new().extract(&Headers(headers));
        let builder = self.tracer.span_builder("infer").with_kind(SpanKind::Server);
        Span(Box::new(builder.start_with_context(&self.tracer, &parent)))
    }

    /// Sends what is buffered, giving up quickly on a collector that is away.
    pub fn flush(&self) {
        if let Err(error) = self.provider.shutdown_with_timeout(Duration::from_secs(2)) {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}

pub struct Span(Box<opentelemetry_sdk::trace::Span>);

impl Span {
    pub fn served_by(&mut self, model: &str, version: u64) {
        self.0.set_attribute(KeyValue::new("baton.model", model.to_owned()));
        self.0.set_attribute(KeyValue::new("baton.version", version as i64));
    }

    pub fn ran(&mut self, queued: Duration, computed: Duration) {
        self.0.set_attribute(KeyValue::new("baton.queue_seconds", queued.as_secs_f64()));
        self.0.set_attribute(KeyValue::new("baton.compute_seconds", computed.as_secs_f64()));
    }

    /// Records the kind of failure. Messages can quote request data, so they stay out of traces.
    pub fn failed(&mut self, kind: &'static str) {
        self.0.set_status(Status::error(kind));
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
