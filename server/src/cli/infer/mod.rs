//! `baton infer`: one request to a running server.

mod display;

use std::num::NonZeroU32;
use std::time::Instant;

use baton_rollout::{Signature, Span, TensorSignature};
use clap::ValueHint;
use http::Method;
use serde_json::{Value, json};
use url::Url;

use super::Error;
use super::client::{Client, Credentials, parse_url};
use super::inputs::{self, Argument};
use super::output::{self, Output};
use crate::api::v2::json_request::JsonRequest;
use crate::inference::{Classes, Input, RequestedOutput};
use crate::tensor::DataType;

const PORT: &str = "a server's HTTP port (8000 by default)";

const EXAMPLES: &str = "\
Examples:
  baton infer digits examples/digits/request.json
  baton infer resnet cat.npy --top 5
  baton infer bert input_ids=ids.npy attention_mask='[1, 1, 1]' --output logits";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct InferOptions {
    /// The model's name
    model: String,
    /// A .npy file, a JSON file, - for standard input, or JSON itself; NAME=INPUT if there are several
    ///
    /// JSON is an array, an object of arrays by input name, or a whole v2 request. Arrays take the model's
    /// datatype, and one row becomes a batch of one.
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::FilePath)]
    inputs: Vec<String>,
    /// The version's number or label [default: the model's default route]
    #[arg(long, env = "BATON_MODEL_VERSION", value_name = "VERSION")]
    model_version: Option<String>,
    /// Ask only for this output; may be repeated
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
    /// Print the K top classes of each float output, or of each --output
    #[arg(long, value_name = "K")]
    top: Option<NonZeroU32>,
    /// The server's HTTP address
    #[arg(long, env = "BATON_URL", default_value = "http://127.0.0.1:8000", value_parser = parse_url, hide_env_values = true)]
    url: Url,
    /// How long to wait for an answer
    #[arg(long, env = "BATON_TIMEOUT", default_value = "60s", value_name = "DURATION")]
    timeout: Span,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(options: InferOptions) -> Result<(), Error> {
    let arguments: Vec<_> =
        options.inputs.iter().map(|typed| Argument::read(typed)).collect::<Result<_, _>>()?;
    let client = Client::new(&options.url, options.timeout, &options.credentials, PORT)?;
    let mut path = vec!["v2", "models", &options.model];
    path.extend(options.model_version.iter().flat_map(|version| ["versions", version]));
    let signature: Signature = client.get(&path).map_err(|error| match error {
        Error::Refused(message) if message.starts_with("unknown model") => {
            Error::Refused(format!("{message}; `baton status` lists the server's models"))
        }
        error => error,
    })?;

    let mut call = inputs::request(&arguments, &signature.inputs)?;
    if !options.outputs.is_empty() || options.top.is_some() {
        call.request.outputs = options.requested_outputs(&signature.outputs)?;
    }
    path.push("infer");
    let (header_length, body) = encode(&call);
    let request =
        client.request(Method::POST, &path).header("inference-header-content-length", header_length);
    let mut answer = client.send(request.body(body))?.to_vec();
    if options.output.json {
        answer.push(b'\n');
        return output::print(&answer);
    }
    output::print_lines(&display::answer(&answer, &call.request.outputs).map_err(|_| client.stranger())?)
}

impl InferOptions {
    fn requested_outputs(&self, model: &[TensorSignature]) -> Result<Vec<RequestedOutput>, Error> {
        let mut names = self.outputs.clone();
        if names.is_empty() {
            let is_float =
                |it: &&TensorSignature| DataType::from_name(&it.datatype).is_some_and(DataType::is_float);
            names.extend(model.iter().filter(is_float).map(|output| output.name.clone()));
        }
        if names.is_empty() {
            return Err(Error::Usage(
                "the model has no float output; name the one to rank with --output".into(),
            ));
        }
        let request = |name: String| {
            // Scores run along the last axis, unless an image model has added dimensions of 1 after them.
            let shape =
                model.iter().find(|output| output.name == name).and_then(|output| output.shape.as_ref());
            let last_axis = shape.and_then(|shape| shape.last()).is_some_and(|&size| size != 1);
            let classes = self.top.map(|count| Classes { count: count.get() as usize, last_axis });
            RequestedOutput { name, classes }
        };
        Ok(names.into_iter().map(request).collect())
    }
}

/// The body, with the inputs in binary after the JSON, and the JSON's length. It asks for outputs as JSON.
fn encode(JsonRequest { request, form }: &JsonRequest) -> (usize, Vec<u8>) {
    let input = |Input { name, tensor }: &Input| {
        json!({
            "name": name,
            "datatype": tensor.datatype().name(),
            "shape": tensor.shape(),
            "parameters": {"binary_data_size": tensor.data().len()},
        })
    };
    let output = |RequestedOutput { name, classes }: &RequestedOutput| {
        let parameters = json!({
            "classification": classes.map(|classes| classes.count),
            "classification_axis": classes.and_then(|classes| classes.last_axis.then_some(-1)),
        });
        json!({"name": name, "parameters": without_nulls(parameters)})
    };
    let left =
        |deadline: Instant| deadline.saturating_duration_since(Instant::now()).as_micros().max(1) as u64;
    let header = without_nulls(json!({
        "id": form.id,
        "inputs": Value::from_iter(request.inputs.iter().map(input)),
        "outputs": (!request.outputs.is_empty()).then(|| Value::from_iter(request.outputs.iter().map(output))),
        "parameters": without_nulls(json!({
            "priority": request.priority,
            "routing_key": request.routing_key.as_deref().map(String::from_utf8_lossy),
            "timeout": request.deadline.map(left),
        })),
    }));
    let mut body = header.to_string().into_bytes();
    let length = body.len();
    request.inputs.iter().for_each(|input| body.extend_from_slice(input.tensor.data()));
    (length, body)
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}
