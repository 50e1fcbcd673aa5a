//! TensorFlow Serving's `models.config`, from `--config` or from a reload request.

use std::path::Path;

use baton_proto::tensorflow::serving::servable_version_policy::PolicyChoice;
use baton_proto::tensorflow::serving::{ModelConfig, ModelServerConfig};
use baton_rollout::{Intent, Source, Version, Versions};

use super::config::{ModelEntry, check, resolve_path};
use crate::repository::text_format;

/// Whether `text` is in this format rather than YAML.
pub(super) fn recognises(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.next().is_some_and(|line| line.starts_with("model_config_list"))
}

/// Relative paths start from `folder`.
pub(super) fn parse(text: &str, folder: &Path, defaults: &Source) -> Result<Vec<ModelEntry>, String> {
    let config = text_format::parse("tensorflow.serving.ModelServerConfig", text)
        .map_err(|error| error.to_string())?;
    let mut entries = ModelEntry::from_tensorflow(config)?;
    for ModelEntry { source, .. } in &mut entries {
        *source = Source { uri: resolve_path(source.uri.clone(), folder), ..defaults.clone() };
    }
    check(&entries).map_err(|(_, problem)| problem)?;
    Ok(entries)
}

impl ModelEntry {
    /// Each source has only its address.
    pub fn from_tensorflow(config: ModelServerConfig) -> Result<Vec<Self>, String> {
        let list = config.model_config_list.ok_or("the config needs a model_config_list")?;
        list.config.into_iter().map(entry).collect()
    }
}

fn entry(config: ModelConfig) -> Result<ModelEntry, String> {
    let name = config.name;
    let invalid = |problem: &str| format!("model {name:?}: {problem}");
    let number =
        |version: i64| Version::try_from(version).map_err(|_| invalid("a version cannot be negative"));
    if config.base_path.is_empty() {
        return Err(invalid("base_path is missing"));
    }
    if config.logging_config.is_some() {
        tracing::warn!(model = name, "ignoring logging_config: Baton never logs requests");
    }
    let mut versions = Versions::default();
    match config.model_version_policy.and_then(|policy| policy.policy_choice) {
        None => {}
        Some(PolicyChoice::All(_)) => versions.all = true,
        Some(PolicyChoice::Latest(latest)) => versions.latest = Some(latest.num_versions.max(1)),
        Some(PolicyChoice::Specific(specific)) if specific.versions.is_empty() => {
            return Err(invalid("the specific policy lists no versions"));
        }
        Some(PolicyChoice::Specific(specific)) => {
            versions.specific = specific.versions.into_iter().map(number).collect::<Result<_, _>>()?;
        }
    }
    for (label, version) in config.version_labels {
        versions.labels.insert(label, number(version)?);
    }
    // TensorFlow Serving swaps whatever the signature, and its config has no way to approve a change.
    let intent = Intent { versions, allow_breaking_changes: true, ..Intent::default() };
    Ok(ModelEntry { name, source: Source::new(config.base_path), interval: None, intent })
}
