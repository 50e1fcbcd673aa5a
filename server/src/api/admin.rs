//! The admin port: probes, metrics and this replica's report. It changes nothing and shows no secret.

use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::Api;
use super::net::accept;
use crate::telemetry::metrics;

/// Longer than a scraper's usual interval, so that its connection is reused.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

type Shared = State<&'static Api>;

pub async fn serve(api: &'static Api, listener: TcpListener) {
    let router = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .route("/monitoring/prometheus/metrics", get(scrape))
        .route("/report", get(async |State(api): Shared| Json(api.lifecycle.report())))
        .route("/listing", get(async |State(api): Shared| Json(api.lifecycle.listing().await)))
        .with_state(api);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(16 << 10);
    loop {
        let socket = TokioIo::new(accept(&listener).await);
        tokio::spawn(builder.serve_connection(socket, TowerToHyperService::new(router.clone())));
    }
}

async fn ready(State(api): Shared) -> (StatusCode, &'static str) {
    if api.is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

/// With many models the text is long, so it is written off the thread that answers probes.
async fn scrape() -> Result<impl axum::response::IntoResponse, StatusCode> {
    let text =
        tokio::task::spawn_blocking(metrics::render).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}
