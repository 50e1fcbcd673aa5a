//! `PredictionService`, `ModelService` and `SessionService`.

use baton_proto::Any;
use baton_proto::tensorflow::TensorProto;
use baton_proto::tensorflow::serving::inference_result::Result as Outcome;
use baton_proto::tensorflow::serving::model_spec::VersionChoice;
use baton_proto::tensorflow::serving::*;
use bytes::Bytes;
use prost::Message;
use smallvec::SmallVec;

use super::examples::Examples;
use super::tasks::{self, Method, Task};
use super::tensors::{Abridged, Named};
use super::{describe, expand, names};
use crate::api::Call;
use crate::api::grpc::{Exchange, MESSAGE_GROWTH, MessageWriter, decode};
use crate::api::reply::{Chunks, Reply};
use crate::api::v2::check_count;
use crate::inference::{self, Error, Request, RequestedOutput, Target};
use crate::lifecycle::{ModelEntry, Resolved};

/// The way to `tensor_content` in both `PredictRequest` and `SessionRunRequest`.
const TENSOR_CONTENT: &[u32] = &[2, 2, 4];
/// The number of both `PredictResponse.outputs` and `SessionRunResponse.tensor`.
const OUTPUTS: u32 = 1;

/// Each task's outcome, with the version and the signature that gave it.
type Results = Vec<(Option<ModelSpec>, Outcome)>;

type Handler = fn(&mut Call, Bytes) -> futures::future::BoxFuture<'_, Result<Chunks, Error>>;

/// `None` if `path` is not one of these services' methods.
pub fn handler(path: &str) -> Option<Handler> {
    Some(match path.strip_prefix("/tensorflow.serving.")? {
        "PredictionService/Predict" => |call, message| Box::pin(predict(call, message)),
        "PredictionService/Classify" => {
            |call, message| Box::pin(single_task(call, message, Method::Classify))
        }
        "PredictionService/Regress" => |call, message| Box::pin(single_task(call, message, Method::Regress)),
        "PredictionService/MultiInference" => |call, message| Box::pin(multi_inference(call, message)),
        "PredictionService/GetModelMetadata" => |call, message| Box::pin(metadata(call, message)),
        "ModelService/GetModelStatus" => |call, message| Box::pin(status(call, message)),
        "ModelService/HandleReloadConfigRequest" => |call, message| Box::pin(reload(call, message)),
        "SessionService/SessionRun" => |call, message| Box::pin(session_run(call, message)),
        _ => return None,
    })
}

pub async fn answer(exchange: Exchange, handler: Handler) -> Result<http::Response<Reply>, Error> {
    exchange.unary(async move |call: &mut Call, message| handler(call, message).await).await
}

/// A `ModelSpec` that names a model.
struct Spec {
    model: String,
    version: String,
    signature: String,
}

impl Spec {
    fn new(spec: Option<ModelSpec>) -> Result<Self, Error> {
        let spec = spec
            .filter(|spec| !spec.name.is_empty())
            .ok_or_else(|| Error::invalid("model_spec.name is missing"))?;
        let version = match spec.version_choice {
            None => String::new(),
            Some(VersionChoice::Version(..0)) => {
                return Err(Error::invalid("model_spec.version is negative"));
            }
            Some(VersionChoice::Version(number)) => number.to_string(),
            Some(VersionChoice::VersionLabel(label)) => label,
        };
        Ok(Self { model: spec.name, version, signature: spec.signature_name })
    }

    fn target(&self) -> Target<'_> {
        Target { model: &self.model, version: &self.version }
    }

    /// As a response spells it.
    fn signature(&self) -> String {
        if self.signature.is_empty() { names::DEFAULT_SIGNATURE.into() } else { self.signature.clone() }
    }
}

/// What `Predict` and `SessionRun` have in common.
struct Run {
    feeds: Result<SmallVec<[(String, Abridged); 1]>, Error>,
    fetches: Vec<String>,
    /// What the request calls those two lists.
    lists: [&'static str; 2],
}

impl Run {
    fn new(
        feeds: impl ExactSizeIterator<Item = (String, TensorProto)>,
        fetches: Vec<String>,
        lists: [&'static str; 2],
    ) -> Self {
        let read = |(name, tensor): (String, TensorProto)| match Abridged::read(tensor) {
            Ok(tensor) => Ok((name, tensor)),
            Err(error) => Err(error.within(format_args!("input '{name}'"))),
        };
        let counted = check_count(feeds.len(), lists[0]).and(check_count(fetches.len(), lists[1]));
        Self { feeds: counted.and_then(|()| feeds.map(read).collect()), fetches, lists }
    }

    /// `head` makes the response without its tensors.
    async fn answer<M: Message + 'static>(
        self,
        call: &mut Call,
        spec: &Spec,
        head: fn(ModelSpec) -> M,
    ) -> Result<Chunks, Error> {
        let Self { feeds, fetches, lists } = self;
        let resolved = call.resolve(spec.target()).await?;
        let (interface, mut feeds) = (&resolved.servable.interface, feeds?);
        for (name, _) in &mut feeds {
            name.clone_from(&interface.inputs[names::require(&interface.inputs, name, lists[0])?].name);
        }
        let only = names::signature(&resolved.servable, &spec.signature)?.filter(|_| fetches.is_empty());
        let mut wanted = Vec::from_iter(only);
        for name in &fetches {
            let index = names::require(&interface.outputs, name, lists[1])?;
            if wanted.contains(&index) {
                return Err(Error::invalid(format!("'{name}' is in '{}' twice", lists[1])));
            }
            wanted.push(index);
        }
        let request =
            |index: usize| RequestedOutput { name: interface.outputs[index].name.clone(), classes: None };
        let outputs = wanted.into_iter().map(request).collect();

        let growth = feeds.iter().fold(0usize, |sum, (_, tensor)| sum.saturating_add(tensor.growth()));
        let complete =
            |(name, tensor): (String, Abridged)| Ok(inference::Input { name, tensor: tensor.complete()? });
        let inputs = expand(call, growth, move || feeds.into_iter().map(complete).collect()).await?;
        let response = call.submit(resolved, Request { inputs, outputs, ..Request::default() }).await?;

        let head = head(describe::spec(&response.servable, spec.signature()));
        let work = response.outputs.iter().map(|output| Named::work(&output.tensor)).sum();
        call.write(work, move || write_tensors(&head, &response, &fetches)).await?
    }
}

/// Each output has the name that the request gave it, or else its alias.
fn write_tensors(
    head: &impl Message,
    response: &inference::Response,
    fetches: &[String],
) -> Result<Chunks, Error> {
    let fields = &response.servable.interface.outputs;
    let named = response.outputs.iter().map(|output| {
        let asked = output.requested.and_then(|index| fetches.get(index));
        Named::new(asked.map_or_else(|| names::alias(fields, output.field), String::as_str), &output.tensor)
    });
    let named: SmallVec<[Named; 1]> = named.collect();
    let length: usize =
        named.iter().map(|tensor| MessageWriter::field_length(OUTPUTS, tensor.length())).sum();
    let mut writer = MessageWriter::new(head.encoded_len() + length)?;
    writer.fields(head);
    named.iter().for_each(|tensor| tensor.write(&mut writer, OUTPUTS));
    Ok(writer.finish())
}

async fn predict(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    let read = |request: PredictRequest| {
        let run = Run::new(request.inputs.into_iter(), request.output_filter, ["inputs", "output_filter"]);
        Ok::<_, Error>((Spec::new(request.model_spec)?, run))
    };
    let (spec, run) = decode(call, message, TENSOR_CONTENT, read).await??;
    let head = |spec| PredictResponse { model_spec: Some(spec), ..Default::default() };
    run.answer(call, &spec, head).await.inspect_err(|error| call.fail(Some(spec.target()), error))
}

async fn session_run(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    let read = |request: SessionRunRequest| {
        if request.fetch.is_empty() || !request.target.is_empty() {
            return Err(Error::invalid(
                "'fetch' must name outputs, and 'target' must be empty: only outputs can be run",
            ));
        }
        let feeds = request.feed.into_iter().map(|feed| (feed.name, feed.tensor.unwrap_or_default()));
        Ok((Spec::new(request.model_spec)?, Run::new(feeds, request.fetch, ["feed", "fetch"])))
    };
    let (spec, run) = decode(call, message, TENSOR_CONTENT, read).await??;
    let head = |spec| SessionRunResponse { model_spec: Some(spec), ..Default::default() };
    run.answer(call, &spec, head).await.inspect_err(|error| call.fail(Some(spec.target()), error))
}

async fn single_task(call: &mut Call, message: Bytes, method: Method) -> Result<Chunks, Error> {
    let size = message.len();
    // A `RegressionRequest` has the same fields.
    let request = decode(call, message, &[], |request: ClassificationRequest| request).await?;
    let write = |mut results: Results| match results.remove(0) {
        (model_spec, Outcome::ClassificationResult(it)) => {
            framed(&ClassificationResponse { model_spec, result: Some(it) })
        }
        (model_spec, Outcome::RegressionResult(it)) => {
            framed(&RegressionResponse { model_spec, result: Some(it) })
        }
    };
    run_tasks(call, vec![(Spec::new(request.model_spec)?, method)], request.input, size, write).await
}

async fn multi_inference(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    let size = message.len();
    let request = decode(call, message, &[], |request: MultiInferenceRequest| request).await?;
    let read = |task: InferenceTask| Ok((Spec::new(task.model_spec)?, Method::from_name(&task.method_name)?));
    let tasks = request.tasks.into_iter().map(read).collect::<Result<_, Error>>()?;
    let write = |results: Results| {
        let result = |(model_spec, outcome)| InferenceResult { model_spec, result: Some(outcome) };
        framed(&MultiInferenceResponse { results: results.into_iter().map(result).collect() })
    };
    run_tasks(call, tasks, request.input, size, write).await
}

/// `size` is that of the request.
async fn run_tasks(
    call: &mut Call,
    asked: Vec<(Spec, Method)>,
    input: Option<Input>,
    size: usize,
    write: fn(Results) -> Result<Chunks, Error>,
) -> Result<Chunks, Error> {
    let (first, _) = asked.first().ok_or_else(|| Error::invalid("'tasks' is empty"))?;
    let answer = async {
        let resolved = call.resolve(first.target()).await?;
        let tasks = choose_tasks(&resolved, first, &asked)?;
        let servable = resolved.servable.clone();
        let specs: Vec<_> =
            asked.iter().map(|(spec, _)| Some(describe::spec(&servable, spec.signature()))).collect();
        let read = move || Examples::from_proto(input, &servable.interface.inputs);
        let examples = call.read(size, MESSAGE_GROWTH, read).await??;
        tasks::run(call, resolved, examples, tasks, move |outcomes| {
            write(specs.into_iter().zip(outcomes).collect())
        })
        .await
    };
    answer.await.inspect_err(|error| call.fail(Some(first.target()), error))
}

fn choose_tasks(resolved: &Resolved, first: &Spec, asked: &[(Spec, Method)]) -> Result<Vec<Task>, Error> {
    let mut tasks = Vec::new();
    for (spec, method) in asked {
        if spec.model != first.model || !(spec.version.is_empty() || spec.version == first.version) {
            return Err(Error::invalid("all 'tasks' must name the same model and version"));
        }
        let task = Task::new(&resolved.servable, *method, &spec.signature)?;
        if tasks.contains(&task) {
            return Err(Error::invalid("two 'tasks' ask for the same result"));
        }
        tasks.push(task);
    }
    Ok(tasks)
}

async fn metadata(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    const FIELD: &str = "signature_def";
    let request = decode(call, message, &[], |request: GetModelMetadataRequest| request).await?;
    if request.metadata_field.is_empty() || request.metadata_field.iter().any(|field| field != FIELD) {
        return Err(Error::invalid(format!("metadata_field must be '{FIELD}'")));
    }
    let spec = Spec::new(request.model_spec)?;
    let servable = call.api.inference.catalog.peek(&spec.model, spec.target().selector())?;
    let type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap".into();
    let signatures = Any { type_url, value: describe::signatures(&servable).encode_to_vec() };
    let model_spec = Some(describe::spec(&servable, String::new()));
    framed(&GetModelMetadataResponse { model_spec, metadata: [(FIELD.into(), signatures)].into() })
}

async fn status(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    let spec =
        decode(call, message, &[], |request: GetModelStatusRequest| Spec::new(request.model_spec)).await??;
    framed(&describe::status(call.api, spec.target())?)
}

async fn reload(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    call.api.check_model_control()?;
    let read = |request: ReloadConfigRequest| ModelEntry::from_tensorflow(request.config.unwrap_or_default());
    let entries = decode(call, message, &[], read).await?.map_err(Error::invalid)?;
    call.api.lifecycle.replace_models(entries).await?;
    framed(&ReloadConfigResponse { status: Some(StatusProto::default()) })
}

fn framed(message: &impl Message) -> Result<Chunks, Error> {
    let mut writer = MessageWriter::new(message.encoded_len())?;
    writer.fields(message);
    Ok(writer.finish())
}
