//! The `--config` file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use baton_rollout::{Auth, Intent, Rollout, Runtime, Share, Source, Span, Swap, Versions};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::models_config;
use crate::repository::text;

const MAX_BYTES: u64 = 16 << 20;

/// An edit counts once the file has stayed the same for this long, so that half of one is never applied.
const EDIT_SETTLE: Duration = Duration::from_millis(100);

const LONGEST_POLL: Duration = Duration::from_secs(1);

/// One model to serve.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelEntry {
    pub name: String,
    /// The model's own folder.
    pub source: Source,
    /// In place of `--poll-interval`.
    pub interval: Option<Duration>,
    pub intent: Intent,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    problem: String,
}

pub(in crate::lifecycle) struct File {
    path: PathBuf,
    /// What the storage flags say, for the settings that an entry leaves out.
    defaults: Source,
    /// The bytes that were last acted on, or why they could not be read.
    last: Result<Vec<u8>, String>,
}

impl File {
    pub fn new(path: PathBuf, defaults: Source) -> Self {
        let last = read(&path);
        Self { path, defaults, last }
    }

    pub fn entries(&self) -> Result<Vec<ModelEntry>, ConfigError> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let parsed = self.last.clone().and_then(|bytes| {
            let text = text::decode(&bytes).map_err(|error| error.to_string())?;
            let parse = if models_config::recognises(&text) { models_config::parse } else { parse };
            parse(&text, folder, &self.defaults)
        });
        parsed.map_err(|problem| ConfigError { path: self.path.clone(), problem })
    }

    pub async fn next_edit(&mut self, interval: Duration) -> Result<Vec<ModelEntry>, ConfigError> {
        loop {
            tokio::time::sleep(interval.min(LONGEST_POLL)).await;
            let seen = read(&self.path);
            if seen != self.last {
                tokio::time::sleep(EDIT_SETTLE).await;
                if read(&self.path) == seen {
                    self.last = seen;
                    return self.entries();
                }
            }
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_BYTES) {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    std::fs::read(path).map_err(|error| error.to_string())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    /// `Option` keeps a file that was cut off after `models:` from reading as an empty list.
    models: Option<Vec<Spanned<Written>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    source: WrittenSource,
    #[serde(default)]
    versions: Versions,
    #[serde(default)]
    swap: Swap,
    #[serde(default)]
    traffic: Vec<Share>,
    rollout: Option<Rollout>,
    #[serde(default)]
    runtime: Runtime,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenSource {
    uri: String,
    endpoint: Option<String>,
    region: Option<String>,
    insecure: Option<bool>,
    auth: Option<Auth>,
    settle: Option<Span>,
    interval: Option<Span>,
    #[serde(default)]
    write_history: bool,
}

/// Relative paths start from `folder`.
fn parse(text: &str, folder: &Path, defaults: &Source) -> Result<Vec<ModelEntry>, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    let document: Document =
        serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())?;
    let models =
        document.models.ok_or("it needs a list named models; write `models: []` to serve nothing")?;
    let lines: Vec<_> = models.iter().map(|model| model.referenced.line()).collect();
    let entries: Vec<_> = models.into_iter().map(|model| model.value.into_entry(folder, defaults)).collect();
    check(&entries)
        .map_err(|(index, problem)| format!("{problem}, in the entry at line {}", lines[index]))?;
    Ok(entries)
}

impl Written {
    fn into_entry(self, folder: &Path, defaults: &Source) -> ModelEntry {
        let Self { name, source, versions, swap, traffic, rollout, runtime } = self;
        ModelEntry {
            name,
            interval: source.interval.map(|interval| interval.0),
            source: Source {
                uri: resolve_path(source.uri, folder),
                endpoint: source.endpoint.or_else(|| defaults.endpoint.clone()),
                region: source.region.or_else(|| defaults.region.clone()),
                insecure: source.insecure.unwrap_or(defaults.insecure),
                auth: source.auth.unwrap_or(defaults.auth),
                settle: source.settle.unwrap_or(defaults.settle),
                write_history: source.write_history,
            },
            intent: Intent { versions, swap, traffic, rollout, runtime, allow_breaking_changes: false },
        }
    }
}

pub(super) fn resolve_path(uri: String, folder: &Path) -> String {
    let is_path = !uri.contains("://") && !uri.is_empty();
    if is_path { folder.join(uri).to_string_lossy().into() } else { uri }
}

/// The index of the first entry that cannot be served, and why.
pub(super) fn check(entries: &[ModelEntry]) -> Result<(), (usize, String)> {
    let mut names = HashSet::new();
    for (index, ModelEntry { name, source, intent, .. }) in entries.iter().enumerate() {
        let problem = if name.is_empty() || name.len() > 255 || name.contains('/') {
            "name must be 1 to 255 bytes, with no slash".into()
        } else if !names.insert(name) {
            "name is used twice".into()
        } else if source.uri.is_empty() {
            "source.uri is empty".into()
        } else if let Err(invalid) = intent.validate() {
            invalid.to_string()
        } else {
            continue;
        };
        return Err((index, format!("model {name:?}: {problem}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Vec<ModelEntry>, String> {
        parse(text, Path::new("/etc/baton"), &Source { region: Some("flag".into()), ..Source::new("") })
    }

    #[test]
    fn entries_take_the_flags_settings_and_the_files_folder() {
        let text = "models:\n- {name: a, source: {uri: models/a}}\n- {name: b, source: {uri: 's3://b', region: own}}";
        let sources: Vec<_> =
            parsed(text).unwrap().into_iter().map(|it| (it.source.uri, it.source.region)).collect();
        assert_eq!(sources[0], ("/etc/baton/models/a".into(), Some("flag".into())));
        assert_eq!(sources[1], ("s3://b".into(), Some("own".into())));
    }

    #[test]
    fn mistakes_name_their_line() {
        let good = "models:\n- name: a\n  source: {uri: a}\n";
        for (rest, cause, line) in [
            ("  version: {latest: 2}", "version", 4),
            ("  versions: {latest: two}", "invalid", 4),
            ("  swap: Fast", "Fast", 4),
            ("  versions: [", "", 4),
            ("- name: a\n  source: {uri: b}", "used twice", 4),
            ("  traffic: [{version: 1, percent: 9}]", "add up to 100", 2),
        ] {
            let problem = parsed(&format!("{good}{rest}")).unwrap_err();
            assert!(problem.contains(cause) && problem.contains(&format!("line {line}")), "{problem}");
        }
    }

    #[test]
    fn a_digest_may_be_written_with_or_without_quotes() {
        let text =
            "models:\n- {name: a, source: {uri: a}, versions: {digests: {7: 12345678, '8': 00000e12}}}";
        let versions = &parsed(text).unwrap()[0].intent.versions;
        assert_eq!([versions.digest_of(7), versions.digest_of(8)], [Some("12345678"), Some("00000e12")]);
    }

    #[test]
    fn only_an_explicit_empty_list_serves_nothing() {
        assert_eq!(parsed("models: []"), Ok(Vec::new()));
        assert!(["", "# soon\n", "models:\n"].iter().all(|text| parsed(text).is_err()));
    }

    #[test]
    fn holds_thousands_of_models() {
        let entry = |n| format!("- {{name: m{n}, source: {{uri: m{n}}}, versions: {{latest: 2}}}}\n");
        assert_eq!(
            parsed(&format!("models:\n{}", String::from_iter((0..5000).map(entry)))).unwrap().len(),
            5000
        );
    }
}
