//! One connection's life: handshake, requests, timeouts and a graceful end.

use std::convert::Infallible;
use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use futures::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::either::Either;

use super::activity::Watch;
use super::socket::Socket;
use super::{Activity, Busy, Connections, Protocol};
use crate::api::body::BodyReader;
use crate::api::reply::Reply;
use crate::api::{Api, grpc, http as rest};
use crate::inference::Error;
use crate::scheduler::ScheduleError;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// At shutdown, how long a connection that has been told to go may stay silent.
const LAST_SILENCE: Duration = Duration::from_secs(1);

/// A record that is decrypted, and one that is not yet whole.
const TLS_BUFFER: usize = 2 * (17 << 10);

const CONNECTION_WINDOW: u32 = 16 << 20;
const MAX_FRAME: u32 = 32 << 10;
const MAX_STREAMS: u32 = 1024;

pub async fn serve(
    server: &'static Connections,
    socket: std::net::TcpStream,
    protocol: Protocol,
) -> Result<(), Box<dyn StdError>> {
    let api = server.api;
    let activity = Activity::default();
    let partial_frame = if protocol == Protocol::Grpc { MAX_FRAME as usize } else { 0 };
    let buffered = partial_frame + server.tls.as_ref().map_or(0, |_| TLS_BUFFER);
    let socket =
        Socket::new(TcpStream::from_std(socket)?, activity.clone(), buffered, api.scheduler().budget());
    let socket = match &server.tls {
        None => Either::Left(socket),
        Some(tls) => {
            let handshake =
                tokio::time::timeout(api.options.read_timeout, tls.acceptor(protocol).accept(socket));
            let Some(secured) = Box::pin(api.stopping.run_until_cancelled(handshake)).await else {
                return Ok(());
            };
            Either::Right(Box::new(secured??))
        }
    };
    let socket = TokioIo::new(socket);
    let (orders, received) = mpsc::channel(1);
    // The timers live in a task of their own, so that the connection's frequent wake-ups do not poll them.
    tokio::spawn(supervise(api, activity.clone(), protocol, orders));
    match protocol {
        Protocol::Http => {
            let service = service_fn(move |request| answer_http(server, request, activity.busy()));
            let connection =
                http1::Builder::new().max_header_size(MAX_HEADER_BYTES).serve_connection(socket, service);
            drive(connection, received, |connection| connection.graceful_shutdown()).await?;
        }
        Protocol::Grpc => {
            let service = service_fn(move |request| answer_grpc(server, request, activity.busy()));
            let connection = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(grpc::STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_frame_size(MAX_FRAME)
                .max_concurrent_streams(MAX_STREAMS)
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .max_header_list_size(MAX_HEADER_BYTES as u32)
                .auto_date_header(false)
                .serve_connection(socket, service);
            drive(connection, received, |connection| connection.graceful_shutdown()).await?;
        }
    }
    Ok(())
}

async fn answer_http(
    server: &'static Connections,
    request: Request<Incoming>,
    busy: Busy,
) -> Result<Response<Reply>, Infallible> {
    let request = request.map(|body| BodyReader::new(server.api, body, busy.activity().clone()));
    let answer = AssertUnwindSafe(server.http.answer(request)).catch_unwind().await;
    let mut response = answer.unwrap_or_else(|_| rest::error_response(&Error::from(ScheduleError::Panicked)));
    response.body_mut().track(busy.activity());
    if busy.activity().is_retiring() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// Boxed, because the HTTP/2 server moves each request's future several times.
fn answer_grpc(
    server: &'static Connections,
    request: Request<Incoming>,
    busy: Busy,
) -> Pin<Box<impl Future<Output = Result<Response<Reply>, Infallible>>>> {
    let request = request.map(|body| BodyReader::new(server.api, body, busy.activity().clone()));
    Box::pin(async move {
        let answer = AssertUnwindSafe(server.grpc.answer(request)).catch_unwind().await;
        let mut response =
            answer.unwrap_or_else(|_| grpc::error_response(Error::from(ScheduleError::Panicked)));
        response.body_mut().track(busy.activity());
        Ok(response)
    })
}

/// Runs a connection. An order starts a graceful close, and the end of the orders cuts it off.
async fn drive<C: Future<Output = hyper::Result<()>>>(
    connection: C,
    mut orders: mpsc::Receiver<()>,
    close_gracefully: impl Fn(Pin<&mut C>),
) -> hyper::Result<()> {
    let mut connection = pin!(connection);
    loop {
        tokio::select! {
            biased;
            result = &mut connection => return result,
            order = orders.recv() => match order {
                Some(()) => close_gracefully(connection.as_mut()),
                None => return Ok(()),
            },
        }
    }
}

/// Decides when a connection ends. An HTTP/1.1 client may be sending at any moment, so an aged or draining
/// connection is closed only by a response. HTTP/2 has a two-stage GOAWAY for the same purpose.
async fn supervise(api: &'static Api, activity: Activity, protocol: Protocol, orders: mpsc::Sender<()>) {
    let options = &api.options;
    let mut watch = Watch::new(activity.clone(), Instant::now());
    let aged =
        options.max_connection_age.map(|age| Instant::now() + age.mul_f64(0.9 + fastrand::f64() / 5.0));
    let period = (options.read_timeout.min(options.idle_timeout) / 4).max(Duration::from_millis(10));
    let mut closing = false;
    loop {
        let stopping = api.stopping.is_cancelled();
        let wake = Instant::now() + if stopping { period.min(LAST_SILENCE / 4) } else { period };
        let wake = aged.filter(|_| !activity.is_retiring()).map_or(wake, |aged| aged.min(wake));
        tokio::select! {
            () = orders.closed() => return,
            () = tokio::time::sleep_until(wake.into()) => {}
            () = api.draining.cancelled(), if !activity.is_retiring() => {}
            () = api.stopping.cancelled(), if !stopping => {}
        }
        let now = Instant::now();
        let reading = watch.read(now);
        if reading.unread >= options.read_timeout
            || (protocol == Protocol::Http && reading.awaiting_headers >= options.read_timeout)
            || (closing && reading.silent >= if stopping { LAST_SILENCE } else { options.read_timeout })
        {
            return;
        }
        if api.draining.is_cancelled() || aged.is_some_and(|aged| aged <= now) {
            activity.retire();
        }
        // While draining, the Service may still send a reconnecting gRPC client back here, so it is told only at the end.
        let aged_out = protocol == Protocol::Grpc && aged.is_some_and(|aged| aged <= now);
        let unused = !watch.ever_answered() && reading.awaiting_headers >= options.read_timeout;
        if !closing
            && (api.stopping.is_cancelled() || aged_out || unused || reading.idle >= options.idle_timeout)
        {
            closing = true;
            watch.forget_silence();
            orders.try_send(()).ok();
        }
    }
}
