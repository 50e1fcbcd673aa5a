//! The operator's probes and metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves for ever. A standby is as ready as the leader, or a rolling update could never finish.
pub async fn serve(listener: TcpListener, registry: Arc<Registry>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let registry = registry.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &registry)))
        });
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn answer(path: &str, registry: &Registry) -> Response<String> {
    let mut response = Response::new(String::new());
    match path {
        "/livez" | "/readyz" => response.body_mut().push_str("ok\n"),
        "/metrics" => {
            encode(response.body_mut(), registry).expect("writing to a String cannot fail");
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(OPEN_METRICS));
        }
        _ => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    response
}
