//! One gRPC call that carries inference requests, singly or as a stream.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tokio::sync::mpsc;
use tonic::Status;

use super::GRPC;
use super::messages::{PREFIX, prefix};
use super::pipeline::in_order;
use crate::api::body::BodyReader;
use crate::api::compression::Encoding;
use crate::api::reply::{Chunks, Part, Reply};
use crate::api::{Api, Call};
use crate::inference::{Error, ErrorKind};

static ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// HTTP/2's window for each call, large enough that a tensor never waits for an update.
pub const STREAM_WINDOW: u32 = 4 << 20;
/// How many of a stream's requests may wait to be started.
const READ_AHEAD: usize = 32;

type StreamHandler = fn(&mut Call, Bytes) -> BoxFuture<'_, Result<Chunks, Error>>;

pub struct Exchange {
    api: &'static Api,
    headers: HeaderMap,
    body: BodyReader,
    deadline: Option<Instant>,
    encoding: Option<Encoding>,
}

impl Exchange {
    pub fn new(api: &'static Api, request: Request<BodyReader>) -> Result<Self, Error> {
        let (head, body) = request.into_parts();
        let timeout = head.headers.get(&TIMEOUT).and_then(parse_timeout);
        Ok(Self {
            api,
            body,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            encoding: Encoding::declared(head.headers.get(&ENCODING))?,
            headers: head.headers,
        })
    }

    /// Answers one message. `handler` returns a framed one.
    pub async fn unary(
        mut self,
        handler: impl AsyncFnOnce(&mut Call, Bytes) -> Result<Chunks, Error>,
    ) -> Result<Response<Reply>, Error> {
        let mut call = self.call();
        let encoding = self.response_encoding();
        let answer = async {
            let message = self.read_message(&mut call).await?;
            if self.body.fill(0).await? {
                return Err(Error::invalid("this call takes one message, and more followed it"));
            }
            let framed = handler(&mut call, message).await?;
            finish(&mut call, encoding, framed).await
        };
        let chunks = answer.await.inspect_err(|error| call.fail(None, error))?;
        Ok(response(Reply::new(chunks).with_trailers(success()), encoding))
    }

    /// Answers each message until the caller stops, or the server does. An error from `handler` ends the stream.
    pub fn stream(self, handler: StreamHandler) -> Response<Reply> {
        let encoding = self.response_encoding();
        // A task of its own, since the answers are not polled while the caller is slow to read them.
        let (messages, mut received) = mpsc::channel(READ_AHEAD);
        let reader = tokio::spawn(self.read_stream(messages));
        let ending = stream::once(reader).filter_map(async |ended| ended.ok()?.err().map(Err));
        let requests = stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(ending);
        let answers = requests.map(move |read| async move {
            let (mut call, message) = read?;
            let framed = handler(&mut call, message).await?;
            finish(&mut call, encoding, framed).await
        });
        let parts = in_order(answers)
            .map(|answer| answer.map_or_else(|error| Part::Trailers(failure(error)), Part::Data));
        response(
            Reply::stream(parts.chain(stream::iter([Part::Trailers(success())])).boxed(), true),
            encoding,
        )
    }

    async fn read_stream(mut self, messages: mpsc::Sender<(Call, Bytes)>) -> Result<(), Error> {
        // A token of its own keeps streams from contending for the lock of the shared one.
        let stop = self.api.stopping.child_token();
        let stopping =
            || Error::new(ErrorKind::Unavailable, "the server is shutting down; open a new stream");
        let read = async {
            while stop.run_until_cancelled(self.body.has_more()).await.ok_or_else(stopping)?? {
                let mut call = self.call();
                let message = self.read_message(&mut call).await?;
                // While this waits, the caller may fill HTTP/2's buffers with a whole window.
                let mut window = self.api.scheduler().budget().answer_charge();
                if messages.capacity() == 0 {
                    tokio::task::yield_now().await;
                }
                if messages.capacity() == 0 {
                    window.grow_to(STREAM_WINDOW as usize)?;
                }
                messages.send((call, message)).await.ok();
            }
            Ok(())
        };
        tokio::select! {
            ended = read => ended,
            () = messages.closed() => Ok(()),
        }
    }

    fn call(&self) -> Call {
        let mut call = Call::new(self.api, &self.headers);
        call.deadline = self.deadline;
        call
    }

    /// Clients list gzip whether or not they want it, so only one that compresses gets compressed answers.
    fn response_encoding(&self) -> Option<Encoding> {
        self.encoding.filter(|&own| {
            Encoding::accepted(self.headers.get(&ACCEPT_ENCODING)).any(|(other, _)| other == own)
        })
    }

    async fn read_message(&mut self, call: &mut Call) -> Result<Bytes, Error> {
        let mut prefix = self.body.read(Some(PREFIX), &mut call.charge).await?;
        let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
        drop(prefix);
        let message = self.body.read(Some(length), &mut call.charge).await?;
        match self.encoding {
            _ if !compressed => Ok(message),
            Some(encoding) => Box::pin(encoding.inflate(call, message)).await,
            None => Err(Error::invalid("the message is compressed, but grpc-encoding names no encoding")),
        }
    }
}

/// Compresses a framed message if that pays. Each message says for itself whether it is compressed.
async fn finish(call: &mut Call, encoding: Option<Encoding>, mut framed: Chunks) -> Result<Chunks, Error> {
    if let Some(encoding) = encoding {
        let mut plain = framed.clone();
        plain[0].advance(PREFIX);
        if let Some(packed) = Box::pin(encoding.deflate(call, &plain)).await? {
            framed = [Bytes::copy_from_slice(&prefix(true, packed.len())?), packed].into_iter().collect();
        }
    }
    call.finish(&mut framed);
    Ok(framed)
}

fn response(reply: Reply, encoding: Option<Encoding>) -> Response<Reply> {
    let mut response = Response::new(reply);
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    if let Some(encoding) = encoding {
        response.headers_mut().insert(&ENCODING, HeaderValue::from_static(encoding.name()));
    }
    response
}

fn success() -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert(&STATUS, const { HeaderValue::from_static("0") });
    trailers
}

fn failure(error: Error) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    Status::from(error).add_header(&mut trailers).ok();
    trailers
}

fn parse_timeout(header: &HeaderValue) -> Option<Duration> {
    let (unit, digits) = header.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}
