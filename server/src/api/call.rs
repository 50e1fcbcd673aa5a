//! What every inference call does, on every protocol: tracing, routing, accounting and counting its failure.

use std::sync::LazyLock;
use std::time::Instant;

use http::HeaderMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::Api;
use super::reply::Chunks;
use crate::inference::{Error, Request, Response, Target};
use crate::lifecycle::Resolved;
use crate::scheduler::Charge;
use crate::telemetry::metrics;
use crate::telemetry::traces::Span;

/// JSON's `0,` becomes eight bytes.
pub const JSON_GROWTH: usize = 4;
/// A run is never wasted for want of this much.
const UNCHARGED_TEXT: usize = 4 << 10;

static ROUTING_KEY: http::HeaderName = http::HeaderName::from_static("baton-routing-key");

type ByReason = Family<[(&'static str, &'static str); 1], Counter>;

static REFUSED: LazyLock<ByReason> = LazyLock::new(|| {
    metrics::register("refused", "Calls that were answered with an error.", Family::default())
});

/// Counts a call that was answered with an error. No label comes from the caller.
pub fn count_failure(error: &Error) {
    REFUSED.get_or_create(&[("reason", error.kind.name())]).inc();
}

/// One inference call, from its headers to its answer.
pub struct Call {
    pub api: &'static Api,
    /// For the request's body and tensors.
    pub charge: Charge,
    /// For the answer as it is written out. Its tensors have charges of their own.
    written: Charge,
    pub deadline: Option<Instant>,
    /// Whether the call got as far as [`Call::submit`], which counts its own outcome.
    submitted: bool,
    routing_key: Option<Vec<u8>>,
    span: Option<Span>,
}

impl Call {
    pub fn new(api: &'static Api, headers: &HeaderMap) -> Self {
        Self {
            api,
            charge: api.scheduler().budget().request_charge(),
            written: api.scheduler().budget().answer_charge(),
            deadline: None,
            submitted: false,
            routing_key: headers.get(&ROUTING_KEY).map(|key| key.as_bytes().to_vec()),
            span: api.tracer.as_ref().map(|tracer| tracer.start(headers)),
        }
    }

    pub async fn infer(&mut self, target: Target<'_>, mut request: Request) -> Result<Response, Error> {
        // The request may have to wait for a swap, and holds its memory meanwhile.
        self.admit(&mut request)?;
        let routing_key = request.routing_key.as_deref().or(self.routing_key.as_deref());
        let resolved = self.api.inference.resolve(target, routing_key, request.deadline).await?;
        self.hand_over(resolved, request).await
    }

    /// The first half of [`Call::infer`], for a protocol that needs the version to read its request.
    pub async fn resolve(&self, target: Target<'_>) -> Result<Resolved, Error> {
        self.api.inference.resolve(target, self.routing_key.as_deref(), self.deadline).await
    }

    /// The second half of [`Call::infer`].
    pub async fn submit(&mut self, resolved: Resolved, mut request: Request) -> Result<Response, Error> {
        self.admit(&mut request)?;
        self.hand_over(resolved, request).await
    }

    /// Runs a step that reads `bytes` of the request, and may take `weight` times that while it does.
    pub async fn read<T: Send + 'static>(
        &self,
        bytes: usize,
        weight: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let scheduler = self.api.scheduler();
        scheduler.budget().check_ceiling(bytes * weight, self.charge.bytes())?;
        Ok(scheduler.compute_with(bytes, bytes * weight, step).await?)
    }

    /// Runs a step that writes about `bytes` of the answer.
    pub async fn write<T: Send + 'static>(
        &mut self,
        bytes: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.write_slowly(bytes, bytes, step).await
    }

    /// As [`write`](Self::write), for a step that takes as long as writing `effort` bytes of JSON would.
    pub async fn write_slowly<T: Send + 'static>(
        &mut self,
        bytes: usize,
        effort: usize,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if bytes > UNCHARGED_TEXT {
            self.written.grow_to(self.written.bytes() + bytes)?;
        }
        Ok(self.api.scheduler().compute(effort, step).await?)
    }

    /// Has what was written count against the budget until it has been sent.
    pub fn finish(&mut self, chunks: &mut Chunks) {
        self.written.attach_to_last(chunks);
    }

    fn hand_over(
        &mut self,
        resolved: Resolved,
        request: Request,
    ) -> impl Future<Output = Result<Response, Error>> {
        self.submitted = true;
        self.api.inference.submit(resolved, request, self.span.as_mut())
    }

    fn admit(&mut self, request: &mut Request) -> Result<(), Error> {
        // Text can be several times smaller than the tensors that it spells.
        self.charge.grow_to(request.bytes())?;
        request.charged_bytes = self.charge.bytes();
        request.deadline = request.deadline.into_iter().chain(self.deadline).min();
        Ok(())
    }

    /// Marks the call's trace as failed, and counts the failure against `target` if nothing has yet.
    pub fn fail(&mut self, target: Option<Target<'_>>, error: &Error) {
        if let Some(span) = &mut self.span {
            span.failed(error.kind.name());
        }
        if let Some(target) = target.filter(|_| !self.submitted) {
            self.api.inference.count_refusal(target, error);
        }
    }
}
