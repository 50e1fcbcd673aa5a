//! The protocol's HTTP routes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::Router;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{any, get, post};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use prost::Message;
use prost_reflect::SerializeOptions;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json_request::{self, JsonRequest, ResponseForm};
use super::{control, describe, json_response};
use crate::api::call::JSON_GROWTH;
use crate::api::http::JSON;
use crate::api::reply::Chunks;
use crate::api::{Api, Call};
use crate::inference::{self, Error, ErrorKind, Input, Request, Target};
use crate::lifecycle::interface::Interface;
use crate::repository::text;
use crate::tensor::{Shape, StringsBuilder, Tensor, fill_dynamic};

static JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// The model and the version, still percent-encoded, if `path` is that of an inference call.
pub fn inference_target(path: &str) -> Option<(&str, &str)> {
    let middle = path.strip_prefix("/v2/models/")?.strip_suffix("/infer")?;
    match middle.split_once('/') {
        None => Some((middle, "")),
        Some((model, rest)) => {
            Some((model, rest.strip_prefix("versions/").filter(|version| !version.contains('/'))?))
        }
    }
}

pub async fn infer(
    call: &mut Call,
    target: Target<'_>,
    headers: &HeaderMap,
    mut body: Bytes,
) -> Result<Response<Chunks>, Error> {
    let (answer, form) = match json_length(headers, body.len())? {
        Some(0) => (
            Box::pin(infer_raw(call, target, body)).await?,
            ResponseForm { binary: true, ..ResponseForm::default() },
        ),
        length => {
            let binary = length.map_or_else(Bytes::new, |length| body.split_off(length));
            let (size, read) = (body.len(), move || json_request::read(&json_text(&body)?, binary));
            let JsonRequest { mut request, form } = call.read(size, JSON_GROWTH, read).await??;
            request.answered_as_text = !form.binary && !form.binary_outputs.contains(&Some(true));
            (call.infer(target, request).await?, form)
        }
    };
    let written = call.write(form.text_size(&answer), move || json_response::write(&answer, &form)).await??;

    let mut response = Response::new(written.chunks);
    let headers = response.headers_mut();
    match written.json_length {
        None => headers.insert(CONTENT_TYPE, JSON),
        Some(length) => {
            headers.insert(&JSON_LENGTH, length.into());
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/octet-stream") })
        }
    };
    Ok(response)
}

/// A body of JSON as UTF-8, however it was saved.
pub fn json_text(json: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    // JSON starts with an ASCII character, so anything else is a byte-order mark or a mistake.
    if json.first().is_none_or(u8::is_ascii) {
        return Ok(json.into());
    }
    let text =
        text::decode(json).map_err(|error| Error::invalid(format!("the request is not JSON: {error}")))?;
    Ok(text.into_owned().into_bytes().into())
}

fn json_length(headers: &HeaderMap, body: usize) -> Result<Option<usize>, Error> {
    let parse = |value: &HeaderValue| {
        let length = value.to_str().ok().and_then(|text| text.parse().ok()).filter(|&length| length <= body);
        length.ok_or_else(|| {
            Error::invalid(format!(
                "Inference-Header-Content-Length must be from 0 to the body's {body} bytes"
            ))
        })
    };
    headers.get(&JSON_LENGTH).map(parse).transpose()
}

/// With no JSON at all, the body is the data of the model's only input.
async fn infer_raw(call: &mut Call, target: Target<'_>, body: Bytes) -> Result<inference::Response, Error> {
    let resolved = call.resolve(target).await?;
    let input = raw_input(&resolved.servable.interface, body)
        .map_err(|error| error.within("with Inference-Header-Content-Length 0"))?;
    call.submit(resolved, Request { inputs: vec![input], ..Request::default() }).await
}

fn raw_input(interface: &Interface, body: Bytes) -> Result<Input, Error> {
    let [field] = interface.required_inputs().collect::<Vec<_>>()[..] else {
        return Err(Error::invalid("the model must have exactly one input"));
    };
    let (name, mut shape) = (field.name.clone(), Shape::from_slice(field.shape.as_deref().unwrap_or(&[-1])));
    let Some(width) = field.datatype.width() else {
        let tensor = StringsBuilder::from_iter([body]).finish().reshaped(Shape::from_elem(1, shape.len()))?;
        return Ok(Input { name, tensor });
    };
    if body.is_empty() {
        return Err(Error::invalid("the body is empty"));
    }
    if interface.batched && shape.iter().skip(1).any(|&size| size < 0) {
        shape[0] = 1;
    }
    let shape = fill_dynamic(shape, body.len() / width)
        .ok_or_else(|| Error::invalid(format!("the shape of input '{name}' cannot be told from its size")))?;
    let tensor = Tensor::new(field.datatype, shape, body)
        .map_err(|error| Error::invalid(format!("input '{name}': {error}")))?;
    Ok(Input { name, tensor })
}

type Shared = State<&'static Api>;

#[derive(Deserialize)]
pub struct ModelPath {
    model: String,
    #[serde(default)]
    version: String,
}

impl ModelPath {
    pub fn target(&self) -> Target<'_> {
        Target { model: &self.model, version: &self.version }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RepositoryRequest {
    ready: bool,
    parameters: BTreeMap<String, IgnoredAny>,
}

impl RepositoryRequest {
    fn read(body: &[u8]) -> Result<Self, Error> {
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
        serde_json::from_slice(body)
            .map_err(|error| Error::invalid(format!("the request's JSON is not valid: {error}")))
    }
}

/// Every route but inference.
pub fn routes() -> Router<&'static Api> {
    let model = Router::new()
        .route(
            "/",
            get(async |State(api): Shared, Path(path): Path<ModelPath>| {
                describe::metadata(api, path.target())
                    .map(|metadata| json("ModelMetadataResponse", &metadata))
            }),
        )
        .route(
            "/ready",
            get(async |State(api): Shared, Path(path): Path<ModelPath>| {
                describe::check_ready(api, path.target()).map_err(|error| Error::invalid(error.message))?;
                Ok::<_, Error>(axum::Json(serde_json::json!({"name": path.model, "ready": true})))
            }),
        )
        .route(
            "/config",
            get(async |State(api): Shared, Path(path): Path<ModelPath>| {
                describe::config(api, path.target()).map(|config| json("ModelConfig", &config))
            }),
        )
        .route(
            "/stats",
            get(async |State(api): Shared, Path(path): Path<ModelPath>| statistics(api, path.target())),
        );
    let mut router = Router::new()
        .route("/v2", get(async || json("ServerMetadataResponse", &describe::server())))
        .route("/v2/openapi.json", get(async || ([(CONTENT_TYPE, JSON)], include_str!("../openapi.json"))))
        .route("/v2/health/live", get(async || axum::Json(serde_json::json!({"live": true}))))
        .route("/v2/health/ready", get(ready))
        .route(
            "/v2/models/stats",
            get(async |State(api): Shared| statistics(api, Target { model: "", version: "" })),
        )
        .nest("/v2/models/{model}", model.clone())
        .nest("/v2/models/{model}/versions/{version}", model)
        .route("/v2/repository/index", post(index))
        .route("/v2/repository/models/{model}/load", post(load))
        .route(
            "/v2/repository/models/{model}/unload",
            post(async |State(api): Shared, Path(model): Path<String>| control::unload(api, &model).await),
        );
    for path in ["/v2/systemsharedmemory/{*rest}", "/v2/cudasharedmemory/{*rest}"] {
        router = router.route(path, any(async || control::shared_memory_refusal()));
    }
    router
}

async fn ready(State(api): Shared) -> Result<impl IntoResponse, Error> {
    let unready = || Error::new(ErrorKind::Unavailable, "the server is not ready");
    api.is_ready().then(|| axum::Json(serde_json::json!({"ready": true}))).ok_or_else(unready)
}

fn statistics(api: &Api, target: Target<'_>) -> Result<axum::response::Response, Error> {
    Ok(json("ModelStatisticsResponse", &describe::statistics(api, target)?))
}

async fn index(State(api): Shared, body: Bytes) -> Result<impl IntoResponse, Error> {
    let models = control::index(api, RepositoryRequest::read(&body)?.ready).models;
    let present = |model: baton_proto::inference::repository_index_response::ModelIndex| {
        let members = [
            ("name", model.name),
            ("version", model.version),
            ("state", model.state),
            ("reason", model.reason),
        ];
        members.into_iter().filter(|member| !member.1.is_empty()).collect::<BTreeMap<_, _>>()
    };
    Ok(axum::Json(models.into_iter().map(present).collect::<Vec<_>>()))
}

async fn load(State(api): Shared, Path(model): Path<String>, body: Bytes) -> Result<(), Error> {
    control::load(api, &model, RepositoryRequest::read(&body)?.parameters.keys()).await
}

/// Writes the protobuf message of the given type as the HTTP protocol spells it.
fn json(type_name: &str, message: &impl Message) -> axum::response::Response {
    let dynamic = baton_proto::reflect(&format!("inference.{type_name}"), message);
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let mut text = Vec::new();
    dynamic
        .serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options)
        .expect("writing to memory cannot fail");
    ([(CONTENT_TYPE, JSON)], text).into_response()
}
