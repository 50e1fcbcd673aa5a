//! Reading a request's bytes within the limits on size, memory and time.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use futures::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::Api;
use super::net::Activity;
use crate::inference::{Error, ErrorKind};
use crate::scheduler::Charge;

/// A caller gets the read timeout, and a second more for each time that it sends this much.
const SLOWEST_BYTES_PER_SECOND: f64 = 8192.0;
/// A declared length is believed up to this multiple of the bytes that have arrived.
const TRUST_FACTOR: usize = 1024;
const SMALL_BODY: usize = 1 << 20;
const WIDEST_ELEMENT: usize = 8;

/// Refuses a request of `bytes` that could never be served.
pub fn check_size(api: &Api, bytes: usize) -> Result<(), Error> {
    let limits = [
        (api.options.max_body_size.as_u64(), "--max-body-size"),
        (
            api.scheduler().budget().largest_request() as u64,
            "--max-in-flight-bytes, which follows the memory limit",
        ),
    ];
    match limits.into_iter().find(|(limit, _)| bytes as u64 > *limit) {
        None => Ok(()),
        Some((limit, setting)) => {
            let message = format!(
                "the request is larger than the limit of {} ({setting}): it has at least {}",
                ByteSize(limit),
                ByteSize(bytes as u64)
            );
            Err(Error::new(ErrorKind::TooLarge, message))
        }
    }
}

/// A request's body, read in pieces of any length.
pub struct BodyReader {
    api: &'static Api,
    body: Incoming,
    activity: Activity,
    /// A limit below the general one.
    limit: usize,
    /// Received and not yet handed out.
    pending: Bytes,
    /// When the piece being read first had to be waited for.
    waiting_since: Option<Instant>,
}

impl BodyReader {
    pub fn new(api: &'static Api, body: Incoming, activity: Activity) -> Self {
        Self { api, body, activity, limit: usize::MAX, pending: Bytes::new(), waiting_since: None }
    }

    /// The length that the headers declare.
    pub fn declared_length(&self) -> Option<usize> {
        self.body.size_hint().exact().map(|length| length as usize)
    }

    /// Reads the rest of the body.
    pub async fn read_all(&mut self, charge: &mut Charge) -> Result<Bytes, Error> {
        self.read(self.declared_length(), charge).await
    }

    /// Reads the body of a call that carries no tensors. Probes are among those, and need no token.
    pub async fn read_small(&mut self, charge: &mut Charge) -> Result<Bytes, Error> {
        self.limit = SMALL_BODY;
        self.read_all(charge).await
    }

    pub fn into_inner(self) -> Incoming {
        self.body
    }

    fn check_size(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.limit {
            let message =
                format!("the request is larger than this call's limit of {}", ByteSize(self.limit as u64));
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        check_size(self.api, bytes)
    }

    /// Reads `length` bytes, or all that remain. Memory is charged as they arrive, so a stalled caller holds none.
    pub async fn read(&mut self, length: Option<usize>, charge: &mut Charge) -> Result<Bytes, Error> {
        self.waiting_since = None;
        if let Some(length) = length {
            self.check_size(length)?;
            self.api.scheduler().budget().check_request(length)?;
            if length == 0 || (self.fill(0).await? && self.pending.len() >= length) {
                charge.grow_to(length)?;
                return Ok(self.pending.split_to(length));
            }
        }
        // Tensors come last in a message, so aligning its end lets the engine read the last one in place.
        let padding = length.map_or(0, |length| length.next_multiple_of(WIDEST_ELEMENT) - length);
        let (mut buffer, mut received) = (vec![0; padding], 0);
        while Some(received) != length && self.fill(received).await? {
            let taken = length.map_or(usize::MAX, |length| length - received).min(self.pending.len());
            received += taken;
            self.check_size(received)?;
            charge.grow_to(received)?;
            if let Some(length) = length.filter(|_| buffer.capacity() < padding + received) {
                buffer.reserve_exact(padding + length.min(received * TRUST_FACTOR) - buffer.len());
            }
            buffer.extend_from_slice(&self.pending.split_to(taken));
            self.activity.expect(length.map_or(0, |length| length - received));
        }
        if length.is_some_and(|length| received < length) {
            return Err(Error::invalid("the request ended before its declared length"));
        }
        let mut bytes = Bytes::from(buffer);
        bytes.advance(padding);
        Ok(bytes)
    }

    /// Waits without a time limit for more bytes, as between the messages of a stream. False at the end.
    pub async fn has_more(&mut self) -> Result<bool, Error> {
        while self.pending.is_empty() {
            // An empty handle would still keep the connection from reusing its buffer.
            self.pending = Bytes::new();
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            let frame = frame.map_err(|error| Error::invalid(format!("the request broke off: {error}")))?;
            self.pending = frame.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// Like `has_more`, within the time that a caller has earned by sending `received` bytes.
    pub async fn fill(&mut self, received: usize) -> Result<bool, Error> {
        if let Some(result) = self.has_more().now_or_never() {
            return result;
        }
        let (now, timeout) = (Instant::now(), self.api.options.read_timeout);
        let earned = Duration::from_secs_f64(received as f64 / SLOWEST_BYTES_PER_SECOND);
        let deadline = now.min(*self.waiting_since.get_or_insert(now) + earned) + timeout;
        let slow =
            |_| Error::new(ErrorKind::SlowCaller, "the request's body arrived too slowly (--read-timeout)");
        Box::pin(tokio::time::timeout_at(deadline.into(), self.has_more())).await.map_err(slow)?
    }

    /// Discards the rest in the background. Most HTTP/1.1 clients read no response until they have sent
    /// everything, and would see a reset in place of the reason for a refusal.
    pub fn discard(mut self) {
        if !self.body.is_end_stream() {
            let timeout = self.api.options.read_timeout;
            tokio::spawn(tokio::time::timeout(timeout, async move {
                while let Some(Ok(_)) = self.body.frame().await {}
            }));
        }
    }
}
