//! The HTTP transport: routing, bodies, encodings and statuses.

use std::borrow::Cow;

use axum::Router;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ALLOW, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tower::ServiceExt;

use super::body::BodyReader;
use super::call::count_failure;
use super::compression::Encoding;
use super::reply::{Chunks, Reply};
use super::{Api, Call, tensorflow, v2};
use crate::inference::{Error, ErrorKind, Target};

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct HttpRoutes {
    api: &'static Api,
    /// Everything but inference, which skips the router.
    control: Router,
}

impl HttpRoutes {
    pub fn new(api: &'static Api) -> Self {
        let unknown = async |uri: http::Uri| {
            Error::new(ErrorKind::NotFound, format!("there is nothing at '{}'", uri.path()))
        };
        Self {
            api,
            control: v2::rest::routes().merge(tensorflow::rest::routes()).fallback(unknown).with_state(api),
        }
    }

    pub async fn answer(&self, request: Request<BodyReader>) -> Response<Reply> {
        let (head, mut body) = request.into_parts();
        let result = self.route(&head, &mut body).await;
        if !matches!(&result, Err(error) if error.kind == ErrorKind::SlowCaller) {
            body.discard();
        }
        result.unwrap_or_else(|error| error_response(&error))
    }

    async fn route(&self, head: &Parts, body: &mut BodyReader) -> Result<Response<Reply>, Error> {
        let path = head.uri.path();
        if !matches!(path, "/v2/health/live" | "/v2/health/ready") {
            self.api.authenticate(&head.headers)?;
        }
        let v2 = v2::rest::inference_target(path).map(|(model, version)| (model, version, None));
        let v1 = || {
            tensorflow::rest::inference_target(path)
                .map(|(model, version, verb)| (model, version, Some(verb)))
        };
        let Some((model, version, v1_verb)) = v2.or_else(v1) else {
            return Box::pin(self.control(head, body)).await;
        };
        if head.method != Method::POST {
            return Ok(wrong_method(&HeaderValue::from_static("POST")));
        }
        let target = Target { model: &decode_segment(model), version: &decode_segment(version) };
        let mut call = Call::new(self.api, &head.headers);
        let answer = async {
            let body = read_body(&mut call, &head.headers, body).await?;
            let response = match v1_verb {
                None => v2::rest::infer(&mut call, target, &head.headers, body).await?,
                Some(verb) => Box::pin(tensorflow::rest::infer(&mut call, target, verb, body)).await?,
            };
            encode_response(&mut call, &head.headers, response).await
        };
        answer.await.inspect_err(|error| call.fail(Some(target), error))
    }

    async fn control(&self, head: &Parts, body: &mut BodyReader) -> Result<Response<Reply>, Error> {
        let mut charge = self.api.scheduler().budget().request_charge();
        let request =
            Request::from_parts(head.clone(), axum::body::Body::from(body.read_small(&mut charge).await?));
        let Ok(response) = self.control.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        if let (StatusCode::METHOD_NOT_ALLOWED, Some(allowed)) = (head.status, head.headers.get(ALLOW)) {
            return Ok(wrong_method(allowed));
        }
        // The router's own refusals are plain text.
        if head.status.is_client_error() && head.headers.get(CONTENT_TYPE) != Some(&JSON) {
            return Ok(failure(head.status, &String::from_utf8_lossy(&body)));
        }
        Ok(Response::from_parts(head, body.into()))
    }
}

fn decode_segment(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

/// The whole body, decompressed.
async fn read_body(call: &mut Call, headers: &HeaderMap, body: &mut BodyReader) -> Result<Bytes, Error> {
    let encoding = Encoding::declared(headers.get(CONTENT_ENCODING))?;
    let body = body.read_all(&mut call.charge).await?;
    match encoding {
        None => Ok(body),
        Some(encoding) => Box::pin(encoding.inflate(call, body)).await,
    }
}

async fn encode_response(
    call: &mut Call,
    request: &HeaderMap,
    mut response: Response<Chunks>,
) -> Result<Response<Reply>, Error> {
    let accepted = Encoding::accepted(request.get(ACCEPT_ENCODING));
    if let Some((encoding, _)) = accepted.rev().max_by(|a, b| a.1.total_cmp(&b.1))
        && let Some(packed) = Box::pin(encoding.deflate(call, response.body())).await?
    {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
        *response.body_mut() = [packed].into();
    }
    call.finish(response.body_mut());
    Ok(response.map(Reply::new))
}

pub fn error_response(error: &Error) -> Response<Reply> {
    count_failure(error);
    let (status, header) = match error.kind {
        ErrorKind::Invalid => (StatusCode::BAD_REQUEST, None),
        ErrorKind::Unauthenticated => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
        ErrorKind::Forbidden => (StatusCode::FORBIDDEN, None),
        ErrorKind::NotFound => (StatusCode::NOT_FOUND, None),
        ErrorKind::SlowCaller => (StatusCode::REQUEST_TIMEOUT, Some((CONNECTION, "close"))),
        ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, None),
        ErrorKind::UnknownEncoding => {
            (StatusCode::UNSUPPORTED_MEDIA_TYPE, Some((ACCEPT_ENCODING, "gzip, deflate")))
        }
        ErrorKind::Overloaded => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
        ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "1"))),
        ErrorKind::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, None),
        ErrorKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, None),
    };
    let mut response = failure(status, &error.message);
    response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn wrong_method(allowed: &HeaderValue) -> Response<Reply> {
    let message = format!("this path takes only {}", allowed.to_str().unwrap_or_default());
    let mut response = failure(StatusCode::METHOD_NOT_ALLOWED, &message);
    response.headers_mut().insert(ALLOW, allowed.clone());
    response
}

fn failure(status: StatusCode, message: &str) -> Response<Reply> {
    let mut response = Response::new(Bytes::from(serde_json::json!({ "error": message }).to_string()).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, JSON);
    response
}

impl IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        error_response(&self).map(axum::body::Body::new)
    }
}
