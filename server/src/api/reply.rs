//! The body of every response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use smallvec::SmallVec;

use super::net::{Activity, Busy};
use crate::tensor::keeping;

/// Smaller tensors are copied into the chunk before them; larger ones are sent from where they lie.
const COPIED_BYTES: usize = 8 << 10;
/// A response of this size can outlast a socket's buffer, and so is watched until it is sent.
const TRACKED_BYTES: usize = 64 << 10;

pub type Chunks = SmallVec<[Bytes; 1]>;

/// Builds a response from written bytes and tensors.
#[derive(Default)]
pub struct ChunkWriter {
    chunks: Chunks,
    /// The chunk being written.
    pub buffer: Vec<u8>,
}

impl ChunkWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { chunks: Chunks::new(), buffer: Vec::with_capacity(bytes) }
    }

    pub fn append(&mut self, data: &Bytes) {
        if data.len() <= COPIED_BYTES {
            return self.buffer.extend_from_slice(data);
        }
        self.end_chunk();
        self.chunks.push(data.clone());
    }

    pub fn finish(mut self) -> Chunks {
        self.end_chunk();
        self.chunks
    }

    fn end_chunk(&mut self) {
        if !self.buffer.is_empty() {
            self.chunks.push(std::mem::take(&mut self.buffer).into());
        }
    }
}

/// What a stream yields next.
pub enum Part {
    Data(Chunks),
    Trailers(HeaderMap),
}

pub struct Reply {
    chunks: smallvec::IntoIter<[Bytes; 1]>,
    stream: Option<Box<Streamed>>,
    trailers: Option<HeaderMap>,
}

struct Streamed {
    parts: BoxStream<'static, Part>,
    tracking: Option<Activity>,
    /// Set for streams that a shutdown should wait for.
    holds_connection: bool,
    _busy: Option<Busy>,
}

impl Reply {
    pub fn new(chunks: Chunks) -> Self {
        Self { chunks: chunks.into_iter(), stream: None, trailers: None }
    }

    pub fn with_trailers(self, trailers: HeaderMap) -> Self {
        Self { trailers: Some(trailers), ..self }
    }

    pub fn stream(parts: BoxStream<'static, Part>, holds_connection: bool) -> Self {
        let stream = Streamed { parts, tracking: None, holds_connection, _busy: None };
        Self { stream: Some(Box::new(stream)), ..Self::new(Chunks::new()) }
    }

    /// Counts the response against the connection until it has been sent.
    pub fn track(&mut self, activity: &Activity) {
        if let Some(stream) = &mut self.stream {
            stream._busy = stream.holds_connection.then(|| activity.busy());
            stream.tracking = Some(activity.clone());
        }
        track_chunks(self.chunks.as_mut_slice(), activity);
    }
}

fn track_chunks(chunks: &mut [Bytes], activity: &Activity) {
    let size: usize = chunks.iter().map(Bytes::len).sum();
    if let Some(last) = chunks.last_mut().filter(|_| size >= TRACKED_BYTES) {
        *last = keeping(std::mem::take(last), activity.unsent());
    }
}

impl Default for Reply {
    fn default() -> Self {
        Self::new(Chunks::new())
    }
}

impl From<Bytes> for Reply {
    fn from(bytes: Bytes) -> Self {
        Self::new(Some(bytes).into_iter().filter(|bytes| !bytes.is_empty()).collect())
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = std::convert::Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let reply = self.get_mut();
        loop {
            if let Some(chunk) = reply.chunks.next() {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            let Some(stream) = &mut reply.stream else {
                return Poll::Ready(reply.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            };
            match ready!(stream.parts.poll_next_unpin(context)) {
                Some(Part::Data(mut chunks)) => {
                    if let Some(activity) = &stream.tracking {
                        track_chunks(&mut chunks, activity);
                    }
                    reply.chunks = chunks.into_iter();
                }
                Some(Part::Trailers(trailers)) => (reply.trailers, reply.stream) = (Some(trailers), None),
                None => reply.stream = None,
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.len() == 0 && self.stream.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.stream.is_some() || self.trailers.is_some() {
            return SizeHint::default();
        }
        SizeHint::with_exact(self.chunks.as_slice().iter().map(|chunk| chunk.len() as u64).sum())
    }
}
