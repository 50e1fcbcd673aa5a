//! A fetched version, with the files around the model read and checked.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use baton_proto::inference::ModelConfig;
use baton_rollout::{Failure, Reason, Version};

use super::cache::Held;
use super::{Labels, config, contents, labels, text};

const MAX_LABEL_BYTES: u64 = 64 << 20;
const MAX_SAMPLE_BYTES: u64 = 256 << 20;
/// The loosest limit on any file around a model.
pub(super) const MAX_COMPANION_BYTES: u64 = MAX_SAMPLE_BYTES;
const EXPECTED: &str = ".expected.json";

/// Cheap to clone. The cache keeps the files for as long as any clone lives.
#[derive(Clone, Debug)]
pub struct Bundle(Arc<Files>);

#[derive(Debug)]
pub struct Files {
    /// A private folder that nobody overwrites.
    pub dir: PathBuf,
    pub model_path: PathBuf,
    /// The size of all the files.
    pub bytes: u64,
    /// The SHA-256, in hex, of the files and of the labels and config that apply to them.
    pub digest: String,
    /// Holds no setting that Baton refuses. Not yet compared with the graph.
    pub config: Option<ModelConfig>,
    pub labels: Labels,
    /// In order of name.
    pub samples: Vec<Sample>,
    pub(super) held: Held,
}

/// A v2 request in `warmup/NAME.json`, with its answer if there is a `warmup/NAME.expected.json`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The request's path within the version's folder.
    pub name: String,
    pub request: String,
    pub expected: Option<String>,
}

impl Deref for Bundle {
    type Target = Files;

    fn deref(&self) -> &Files {
        &self.0
    }
}

impl Bundle {
    /// Blocks.
    pub(super) fn open(held: Held, model: &str, version: Version) -> Result<Self, Failure> {
        let config =
            read(&held, config::FILE, config::MAX_BYTES)?.map(|bytes| config::parse(&bytes)).transpose()?;
        if let Some(config) = &config {
            config::check(config)?;
            let ignored = config::ignored(config).join(", ");
            if !ignored.is_empty() {
                tracing::info!(
                    model,
                    version,
                    "ignoring settings in config.pbtxt that only tune Triton: {ignored}"
                );
            }
        }
        let names: Vec<_> = held.checksums.keys().map(String::as_str).collect();
        let model_file = contents::model_file(&names, config.as_ref(), "the version's folder")?;
        Ok(Self(Arc::new(Files {
            dir: held.files(),
            model_path: held.files().join(model_file),
            bytes: held.checksums.values().map(|file| file.size).sum(),
            digest: held.digest.clone(),
            labels: read_labels(&held, config.as_ref())?,
            samples: read_samples(&held)?,
            config,
            held,
        })))
    }

    /// Whether the file `name` is the model, or gives it settings, labels or samples.
    pub(super) fn reads(&self, name: &str) -> bool {
        self.dir.join(name) == self.model_path
            || [config::FILE, labels::FILE, labels::HUGGING_FACE_FILE].contains(&name)
            || (name.starts_with("warmup/") && name.ends_with(".json"))
            || self.config.iter().flat_map(config::named_files).any(|named| named == name)
    }

    /// The bytes of an `input_data_file` of `model_warmup`. Blocks.
    pub fn warmup_data(&self, file: &str) -> Result<Vec<u8>, Failure> {
        let name = format!("warmup/{}", config::plain(file));
        read(&self.held, &name, MAX_SAMPLE_BYTES)?.ok_or_else(|| missing(&name, "input_data_file"))
    }
}

fn read_labels(held: &Held, config: Option<&ModelConfig>) -> Result<Labels, Failure> {
    let lines =
        |name| Ok::<_, Failure>(read_text(held, name, MAX_LABEL_BYTES)?.map(|it| labels::from_lines(&it)));
    let mut found = Labels::default();
    for output in config.iter().flat_map(|config| &config.output).filter(|it| !it.label_filename.is_empty()) {
        let name = config::plain(&output.label_filename);
        found
            .by_output
            .insert(output.name.clone(), lines(name)?.ok_or_else(|| missing(name, "label_filename"))?);
    }
    // A file that the config gives to one output is not for the others, whatever its name.
    if !config.is_some_and(|config| config::named_files(config).any(|name| name == labels::FILE)) {
        found.default = lines(labels::FILE)?;
    }
    let hugging_face = read_text(held, labels::HUGGING_FACE_FILE, MAX_LABEL_BYTES);
    found.multi_label = hugging_face.iter().flatten().any(|text| labels::is_multi_label(text));
    if found.default.is_none()
        && let Some(text) = hugging_face?
    {
        found.default =
            labels::from_hugging_face(&text).map_err(|error| invalid(labels::HUGGING_FACE_FILE, error))?;
        found.numbered = true;
    }
    Ok(found)
}

fn read_samples(held: &Held) -> Result<Vec<Sample>, Failure> {
    let mut samples = Vec::new();
    for name in held.checksums.keys().filter(|name| name.starts_with("warmup/")) {
        if let Some(stem) = name.strip_suffix(EXPECTED) {
            // Otherwise a slip in a name would turn a gate off in silence.
            if !held.checksums.contains_key(&format!("{stem}.json")) {
                return Err(invalid(name, format_args!("its request, {stem}.json, is missing")));
            }
        } else if let Some(stem) = name.strip_suffix(".json") {
            samples.push(Sample {
                name: name.clone(),
                request: read_text(held, name, MAX_SAMPLE_BYTES)?.unwrap_or_default(),
                expected: read_text(held, &format!("{stem}{EXPECTED}"), MAX_SAMPLE_BYTES)?,
            });
        }
    }
    Ok(samples)
}

fn read_text(held: &Held, name: &str, limit: u64) -> Result<Option<String>, Failure> {
    let decode =
        |bytes: Vec<u8>| text::decode(&bytes).map(String::from).map_err(|error| invalid(name, error));
    read(held, name, limit)?.map(decode).transpose()
}

/// Only names that the listing gave are ever opened, so no config can reach outside the folder.
fn read(held: &Held, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Failure> {
    match held.checksums.get(name) {
        None => Ok(None),
        Some(file) if file.size > limit => {
            Err(invalid(name, format_args!("it is larger than {} MiB", limit >> 20)))
        }
        Some(_) => fs::read(held.files().join(name)).map(Some).map_err(|error| {
            Failure::new(Reason::Internal, format!("cannot read {name} from the cache: {error}"))
        }),
    }
}

fn missing(name: &str, setting: &str) -> Failure {
    invalid(name, format_args!("{setting} in {} names this file, and it is missing", config::FILE))
}

fn invalid(name: &str, problem: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::InvalidConfig, format!("{name}: {problem}"))
}
