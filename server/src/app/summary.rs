//! What `baton serve` prints for a person once it is ready: the models, and a request to try.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::api::Api;
use crate::inference::{Input, made_up_inputs};
use crate::lifecycle::interface::Field;
use crate::lifecycle::{Selector, Servable};
use crate::repository::text::shell_word;
use crate::telemetry::logs::printable;
use crate::tensor::json::write_array;

const MAX_MODELS: usize = 8;
const MAX_TENSORS: usize = 3;
/// A larger input is piped in as zeros.
const MAX_INLINE_ELEMENTS: usize = 64;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Summary {
    pub api: &'static Api,
    /// HTTP, gRPC and admin.
    pub addresses: [SocketAddr; 3],
    pub tls: bool,
}

impl Summary {
    /// Ends once it has printed. It runs no model.
    pub async fn print_when_ready(self) {
        let mut pause = Duration::from_millis(10);
        while !self.api.lifecycle.is_ready() {
            tokio::time::sleep(pause).await;
            pause = (pause + pause / 4).min(Duration::from_secs(1));
        }
        // Whatever reads the output may be slow, or gone.
        tokio::task::spawn_blocking(move || {
            let text: String = self.lines().iter().map(|line| printable(line) + "\n").collect();
            std::io::stdout().write_all(text.as_bytes()).ok();
        });
    }

    fn lines(&self) -> Vec<String> {
        let catalog = self.api.lifecycle.catalog();
        let mut index = self.api.lifecycle.index();
        index.dedup_by(|left, right| left.model == right.model);
        let serving: Vec<_> =
            index.iter().flat_map(|it| catalog.peek(&it.model, Selector::Default)).collect();
        let [http, grpc, admin] = self.addresses;

        let ready = format!("Baton is ready: HTTP on {http}, gRPC on {grpc}, admin on {admin}");
        let mut lines = vec![String::new(), ready, String::new()];
        lines.extend(serving.iter().take(MAX_MODELS).map(describe));
        if serving.len() > MAX_MODELS {
            lines.push(format!("  and {} more", serving.len() - MAX_MODELS));
        }
        if index.len() > serving.len() {
            lines.push(format!("  {} not serving; `baton status` says why", index.len() - serving.len()));
        }
        match serving.iter().find(|servable| servable.recipe.is_some()).or(serving.first()) {
            Some(servable) => {
                let invitation = if self.tls {
                    "Try it, with --cacert if your system does not trust the certificate:"
                } else {
                    "Try it:"
                };
                lines.extend([String::new(), invitation.into(), format!("  {}", self.curl(servable))]);
            }
            None => lines.push("  It has no model yet. Add one as <model>/<number>/model.onnx".into()),
        }
        lines.push(String::new());
        lines
    }

    /// An inference, on inputs like those that the load saw the model accept. Without any, its metadata.
    fn curl(&self, servable: &Servable) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        let model = utf8_percent_encode(&servable.model, ESCAPED_IN_PATHS);
        let url = format!("{scheme}://{}/v2/models/{model}", reachable(self.addresses[0]));
        let token =
            if self.api.tokens.is_some() { r#" -H "Authorization: Bearer $BATON_TOKEN""# } else { "" };
        let Some(inputs) = made_up_inputs(servable) else {
            return format!("curl {}{token}", shell_word(&url));
        };

        let curl = format!("curl {}{token}", shell_word(&(url + "/infer")));
        let mut request = json!({"inputs": Value::from_iter(inputs.iter().map(example))});
        if let Some(scores) = servable.interface.outputs.iter().find(|output| is_scores(output)) {
            request["outputs"] = json!([{"name": scores.name, "parameters": {"classification": 3}}]);
        }
        let request = request.to_string();
        match inputs.iter().filter_map(zeros).sum::<usize>() {
            0 => format!("{curl} -d {}", shell_word(&request)),
            zeros => format!(
                "{{ printf %s {}; head -c {zeros} /dev/zero; }} | {curl} -H 'Inference-Header-Content-Length: {}' --data-binary @-",
                shell_word(&request),
                request.len()
            ),
        }
    }
}

fn describe(servable: &Arc<Servable>) -> String {
    fn tensors<'a>(fields: impl Iterator<Item = &'a Field>) -> String {
        let tensor = |(index, Field { name, datatype, shape, .. }): (usize, &Field)| match shape {
            _ if index == MAX_TENSORS => "...".into(),
            Some(shape) => format!("{name} {datatype} {shape:?}"),
            None => format!("{name} {datatype}"),
        };
        fields.take(MAX_TENSORS + 1).enumerate().map(tensor).collect::<Vec<_>>().join(", ")
    }
    let Servable { model, version, interface, .. } = &**servable;
    let (inputs, outputs) = (tensors(interface.required_inputs()), tensors(interface.outputs.iter()));
    format!("  {model} version {version}: {inputs} -> {outputs}")
}

fn example(input @ Input { name, tensor }: &Input) -> Value {
    let mut example = json!({"name": name, "datatype": tensor.datatype().name(), "shape": tensor.shape()});
    match zeros(input) {
        Some(bytes) => example["parameters"] = json!({"binary_data_size": bytes}),
        None if tensor.datatype().is_float() => example["data"] = json!(vec![0.5; tensor.len()]),
        None => {
            let mut text = Vec::new();
            write_array(&mut text, tensor).ok();
            example["data"] = serde_json::from_slice(&text).unwrap_or_default();
        }
    }
    example
}

/// How many zero bytes stand for an input that is too large to spell out. Four are an empty string.
fn zeros(Input { tensor, .. }: &Input) -> Option<usize> {
    (tensor.len() > MAX_INLINE_ELEMENTS).then(|| tensor.len() * tensor.datatype().width().unwrap_or(4))
}

fn is_scores(output: &Field) -> bool {
    let classes = output.shape.as_ref().and_then(|shape| shape.last().copied());
    output.datatype.is_float()
        && output.labels.as_ref().is_some_and(|labels| classes == Some(labels.len() as i64))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
