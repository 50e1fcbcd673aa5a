//! Asks serving pods questions. Answers are untrusted: bounded in time and size, and never redirected.

use std::net::SocketAddr;
use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::de::DeserializeOwned;

const MAX_ANSWER_BYTES: usize = 2 << 20;
const IDLE_CONNECTION: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AskError {
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the connection failed")]
    Connection,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer was cut short or larger than {MAX_ANSWER_BYTES} bytes")]
    Body,
    #[error("its answer was not understood; is its image a Baton server of a compatible release?")]
    Malformed,
}

#[derive(Clone)]
pub struct AdminClient(Client<HttpConnector, Empty<Bytes>>);

impl AdminClient {
    pub fn new() -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_CONNECTION).build_http())
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        pod: SocketAddr,
        path: &str,
        timeout: Duration,
    ) -> Result<T, AskError> {
        let exchange = async {
            let uri = format!("http://{pod}{path}").parse().map_err(|_| AskError::Connection)?;
            let response = self.0.get(uri).await.map_err(|_| AskError::Connection)?;
            if response.status() != StatusCode::OK {
                return Err(AskError::Status(response.status()));
            }
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
            serde_json::from_slice(&body.map_err(|_| AskError::Body)?.to_bytes())
                .map_err(|_| AskError::Malformed)
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(AskError::Timeout(timeout)))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn ask_a_pod_that_sends(response: String, timeout: Duration) -> Result<Vec<u8>, AskError> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            stream.write_all(response.as_bytes()).await.ok();
            std::future::pending::<()>().await;
        });
        AdminClient::new().ask(address, "/report", timeout).await
    }

    fn ok(body: &str) -> String {
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    }

    #[tokio::test]
    async fn only_a_small_well_formed_answer_is_taken() {
        let redirect = "HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
        for (response, expected) in [
            (ok("[1]"), Ok(vec![1])),
            (ok("{"), Err(AskError::Malformed)),
            (ok(&" ".repeat(MAX_ANSWER_BYTES + 1)), Err(AskError::Body)),
            (redirect.into(), Err(AskError::Status(StatusCode::FOUND))),
        ] {
            assert_eq!(ask_a_pod_that_sends(response, Duration::from_secs(60)).await, expected);
        }
    }

    #[tokio::test]
    async fn the_timeout_covers_the_body() {
        let (unfinished, timeout) =
            ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n[", Duration::from_millis(50));
        assert_eq!(ask_a_pod_that_sends(unfinished.into(), timeout).await, Err(AskError::Timeout(timeout)));
    }
}
