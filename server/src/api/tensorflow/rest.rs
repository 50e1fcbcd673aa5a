//! The `/v1/models` routes.

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use http::Response;
use http::header::CONTENT_TYPE;
use prost::Message;
use prost_reflect::SerializeOptions;
use serde_json::{Value, json};

use super::tasks::{self, Method, Task};
use super::{describe, json_request, json_response, names};
use crate::api::call::JSON_GROWTH;
use crate::api::http::JSON;
use crate::api::reply::Chunks;
use crate::api::v2::rest::{ModelPath, json_text};
use crate::api::{Api, Call};
use crate::inference::{Error, Request, RequestedOutput, Target};
use crate::lifecycle::Resolved;
use crate::lifecycle::interface::Interface;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Predict,
    Task(Method),
}

/// The model and the version or label, still percent-encoded, if `path` is that of an inference call.
pub fn inference_target(path: &str) -> Option<(&str, &str, Verb)> {
    let (middle, verb) = path.strip_prefix("/v1/models/")?.rsplit_once(':')?;
    let verb = match verb {
        "predict" => Verb::Predict,
        "classify" => Verb::Task(Method::Classify),
        "regress" => Verb::Task(Method::Regress),
        _ => return None,
    };
    let Some((model, rest)) = middle.split_once('/') else { return Some((middle, "", verb)) };
    let version = rest.strip_prefix("versions/").or(rest.strip_prefix("labels/"))?;
    (!version.is_empty() && !version.contains('/')).then_some((model, version, verb))
}

pub async fn infer(
    call: &mut Call,
    target: Target<'_>,
    verb: Verb,
    body: Bytes,
) -> Result<Response<Chunks>, Error> {
    let resolved = call.resolve(target).await?;
    let text = match verb {
        Verb::Predict => predict(call, resolved, body).await?,
        Verb::Task(method) => {
            let (signature, examples) = read(call, &resolved, body, json_request::read_examples).await?;
            let task = Task::new(&resolved.servable, method, &signature)?;
            Box::pin(tasks::run(call, resolved, examples, vec![task], json_response::write_results)).await?
        }
    };
    let mut response = Response::new([Bytes::from(text)].into());
    response.headers_mut().insert(CONTENT_TYPE, JSON);
    Ok(response)
}

async fn predict(call: &mut Call, resolved: Resolved, body: Bytes) -> Result<Vec<u8>, Error> {
    let (signature, (form, inputs)) = read(call, &resolved, body, json_request::read_predict).await?;
    let only = names::signature(&resolved.servable, &signature)?
        .map(|index| &resolved.servable.interface.outputs[index]);
    let outputs =
        only.map(|field| RequestedOutput { name: field.name.clone(), classes: None }).into_iter().collect();
    let request = Request { inputs, outputs, answered_as_text: true, ..Request::default() };
    let response = call.submit(resolved, request).await?;
    call.write(json_response::text_size(&response), move || json_response::write_predictions(&response, form))
        .await?
}

async fn read<T: Send + 'static>(
    call: &Call,
    resolved: &Resolved,
    body: Bytes,
    parse: fn(&[u8], &Interface) -> Result<T, Error>,
) -> Result<T, Error> {
    let servable = resolved.servable.clone();
    call.read(body.len(), JSON_GROWTH, move || parse(&json_text(&body)?, &servable.interface)).await?
}

type Shared = State<&'static Api>;

/// Every route but inference.
pub fn routes() -> Router<&'static Api> {
    let model = Router::new().route("/", get(status)).route("/metadata", get(metadata));
    Router::new()
        .route("/v1/models", get(list))
        .nest("/v1/models/{model}", model.clone())
        .nest("/v1/models/{model}/versions/{version}", model.clone())
        .nest("/v1/models/{model}/labels/{version}", model)
}

/// KServe's v1 protocol has this route, and TensorFlow Serving does not.
async fn list(State(api): Shared) -> Json<Value> {
    let mut models: Vec<_> = api.inference.catalog.servables().iter().map(|it| it.model.clone()).collect();
    models.dedup();
    Json(json!({ "models": models }))
}

async fn status(State(api): Shared, Path(path): Path<ModelPath>) -> Result<Json<Value>, Error> {
    let target = path.target();
    let mut status = to_json("GetModelStatusResponse", &describe::status(api, target)?);
    // KServe's clients read these two from the same address.
    status["name"] = target.model.into();
    status["ready"] = api.inference.catalog.peek(target.model, target.selector()).is_ok().into();
    Ok(Json(status))
}

async fn metadata(State(api): Shared, Path(path): Path<ModelPath>) -> Result<Json<Value>, Error> {
    let servable = api.inference.catalog.peek(path.target().model, path.target().selector())?;
    Ok(Json(json!({
        "model_spec": to_json("ModelSpec", &describe::spec(&servable, String::new())),
        "metadata": { "signature_def": to_json("SignatureDefMap", &describe::signatures(&servable)) },
    })))
}

fn to_json(type_name: &str, message: &impl Message) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let message = baton_proto::reflect(&format!("tensorflow.serving.{type_name}"), message);
    message.serialize_with_options(serde_json::value::Serializer, &options).expect("a message is valid JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inference_paths_end_in_a_verb() {
        assert_eq!(inference_target("/v1/models/a:b:predict"), Some(("a:b", "", Verb::Predict)));
        assert_eq!(
            inference_target("/v1/models/m/labels/new:regress"),
            Some(("m", "new", Verb::Task(Method::Regress)))
        );
        for path in [
            "/v1/models/m",
            "/v1/models/m:explain",
            "/v1/models/m/versions/:predict",
            "/v1/models/m/1:predict",
        ] {
            assert_eq!(inference_target(path), None, "{path}");
        }
    }
}
