//! `baton status`: what a server or a pod says of its versions.

use std::collections::BTreeMap;

use baton_rollout::{
    EntryReport, Failure, LoadState, Reason, Share, Span, Status, Version, VersionStatus, version_title,
};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::Error;
use super::client::{Client, Credentials, parse_url};
use super::output::{Output, counted, table};

const PORT: &str = "a server's admin port (8002 by default)";

const EXAMPLES: &str = "\
Examples:
  baton status
  baton status resnet --url 10.0.0.7:8002 --json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct StatusOptions {
    /// Show only this model
    model: Option<String>,
    /// The server's admin address
    #[arg(long, env = "BATON_ADMIN_URL", default_value = "http://127.0.0.1:8002", value_parser = parse_url, hide_env_values = true)]
    url: Url,
    /// How long to wait for an answer
    #[arg(long, env = "BATON_TIMEOUT", default_value = "10s", value_name = "DURATION")]
    timeout: Span,
    #[command(flatten)]
    pub output: Output,
}

/// The admin port's `/report`.
#[derive(Deserialize)]
#[serde(untagged)]
enum ServerReport {
    Standalone { ready: bool, models: BTreeMap<String, PlannedModel>, problems: Vec<Failure> },
    Pod(PodReport),
}

#[derive(Deserialize)]
struct PlannedModel {
    entries: Vec<EntryReport>,
    status: Status,
}

#[derive(Deserialize)]
struct PodReport {
    model: String,
    ready: bool,
    entries: Vec<EntryReport>,
    #[serde(default)]
    traffic: Vec<Share>,
    #[serde(default)]
    labels: BTreeMap<String, Version>,
}

#[derive(Serialize)]
struct Overview {
    ready: bool,
    models: Vec<Model>,
    /// With the source or the config file, rather than with one model.
    problems: Vec<Failure>,
}

#[derive(Serialize)]
struct Model {
    name: String,
    versions: Vec<Row>,
    progress: Option<String>,
    problems: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    version: Version,
    runtime: Option<String>,
    state: String,
    traffic: u32,
    labels: Vec<String>,
    memory_bytes: Option<u64>,
    digest: Option<String>,
    reason: Option<Reason>,
    message: Option<String>,
    evidence: Option<String>,
}

pub fn run(options: StatusOptions) -> Result<(), Error> {
    let client = Client::new(&options.url, options.timeout, &Credentials::default(), PORT)?;
    let mut overview = Overview::from(client.get::<ServerReport>(&["report"])?);
    if let Some(name) = &options.model {
        overview.models.retain(|model| model.name == *name);
        if overview.models.is_empty() {
            return Err(Error::Refused(format!(
                "the server has no model {name:?}; `baton status` lists them all"
            )));
        }
    }
    options.output.print(&json!(overview), &overview.lines())?;
    match overview.all_problems().count() {
        _ if !overview.ready => Err(Error::Unhealthy("the server is not ready".into())),
        0 => Ok(()),
        count => Err(Error::Unhealthy(format!("the server has {}", counted(count, "problem")))),
    }
}

impl From<ServerReport> for Overview {
    fn from(report: ServerReport) -> Self {
        match report {
            ServerReport::Standalone { ready, models, problems } => {
                Self { ready, models: models.into_iter().map(Model::planned).collect(), problems }
            }
            ServerReport::Pod(pod) => {
                Self { ready: pod.ready, models: vec![Model::of_pod(pod)], problems: vec![] }
            }
        }
    }
}

impl Model {
    fn planned((name, PlannedModel { entries, status }): (String, PlannedModel)) -> Self {
        let row = |it: VersionStatus| {
            let entry = entries.iter().find(|entry| {
                (entry.version, &entry.digest, &entry.runtime) == (it.version, &it.digest, &it.runtime)
            });
            let VersionStatus {
                version, runtime, traffic, labels, digest, reason, message, evidence, ..
            } = it;
            let (state, memory_bytes) = (it.state.to_string(), entry.and_then(|entry| entry.memory_bytes));
            Row { version, runtime, state, traffic, labels, memory_bytes, digest, reason, message, evidence }
        };
        let (versions, progress) = (status.versions.into_iter().map(row).collect(), status.progress);
        Self { name, versions, progress: progress.map(|it| it.message), problems: status.problems }
    }

    /// A pod knows what it has loaded and where it routes. Verdicts are in the resource's status.
    fn of_pod(PodReport { model, mut entries, traffic, labels, .. }: PodReport) -> Self {
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.version));
        let row = |entry: &EntryReport| {
            let routed = |version| version == entry.version && entry.state == LoadState::Loaded;
            Row {
                version: entry.version,
                runtime: entry.runtime.clone(),
                state: format!("{:?}", entry.state),
                traffic: traffic
                    .iter()
                    .filter(|share| routed(share.version))
                    .map(|share| share.percent)
                    .sum(),
                labels: labels
                    .iter()
                    .filter(|(_, it)| routed(**it))
                    .map(|(label, _)| label.clone())
                    .collect(),
                memory_bytes: entry.memory_bytes,
                digest: entry.digest.clone(),
                reason: entry.failure.as_ref().map(|failure| failure.reason),
                message: entry.failure.as_ref().map(|failure| failure.message.clone()),
                evidence: None,
            }
        };
        let problem = |entry: &EntryReport| {
            let Failure { reason, message } = entry.failure.as_ref()?;
            let title = version_title(entry.version, entry.runtime.as_deref());
            Some(Failure::new(*reason, format!("Version {title}: {message}")))
        };
        let (versions, problems) =
            (entries.iter().map(row).collect(), entries.iter().filter_map(problem).collect());
        Self { name: model, versions, progress: None, problems }
    }
}

impl Overview {
    /// Each with what it is about.
    fn all_problems(&self) -> impl Iterator<Item = (&str, &Failure)> {
        let of_models =
            self.models.iter().flat_map(|model| model.problems.iter().map(|it| (&*model.name, it)));
        self.problems.iter().map(|problem| ("source", problem)).chain(of_models)
    }

    fn lines(&self) -> Vec<String> {
        let mut rows = vec![
            ["MODEL", "VERSION", "STATE", "TRAFFIC", "LABELS", "MEMORY", "NOTE"].map(String::from).into(),
        ];
        for Model { name, versions, .. } in &self.models {
            rows.extend(versions.iter().map(|row| row.cells(name)));
            if versions.is_empty() {
                rows.push(vec![name.clone(), "-".into(), "-".into()]);
            }
        }
        let mut lines =
            if self.models.is_empty() { vec!["The server has no models.".into()] } else { table(rows) };
        let progress =
            self.models.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.progress.as_ref()?)));
        let problems =
            self.all_problems().map(|(about, it)| format!("{about}: {}: {}", it.reason, it.message));
        let remarks: Vec<_> = progress.chain(problems).collect();
        if !remarks.is_empty() {
            lines.push(String::new());
        }
        [lines, remarks].concat()
    }
}

impl Row {
    /// A failure's message is too long for a cell, and follows the table.
    fn cells(&self, model: &str) -> Vec<String> {
        let note =
            self.reason.map(|reason| reason.to_string()).or(self.evidence.clone()).or(self.message.clone());
        vec![
            model.into(),
            version_title(self.version, self.runtime.as_deref()),
            self.state.clone(),
            format!("{}%", self.traffic),
            if self.labels.is_empty() { "-".into() } else { self.labels.join(",") },
            self.memory_bytes.map_or("-".into(), |bytes| ByteSize(bytes).to_string()),
            note.unwrap_or_default(),
        ]
    }
}
