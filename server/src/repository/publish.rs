//! Publishes a version so that no server sees half of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use baton_rollout::{Failure, Reason, Span, Version};

use super::backend::{Backend, Backends, Depth, Writer};
use super::layout::{self, Layout};
use super::location::Location;
use super::manifest::{self, Manifest};
use super::{Bundle, StorageOptions, digest, progress};

/// A store stays silent while it receives a part, which on a slow line takes minutes.
const MIN_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Published {
    pub version: Version,
    /// The digest that servers will report, unless labels or a config in the model's folder add to it.
    pub digest: String,
    pub files: Vec<String>,
    pub bytes: u64,
}

/// Uploads `bundle` to the model's folder at `uri` as its next version. Only what a load uses goes: the
/// model, its `data_files`, and its config, labels and samples.
///
/// The manifest goes first. Creating it claims the number, so two publishers never share one, and
/// servers hold the version back until every file matches it.
pub async fn publish(
    bundle: &Bundle,
    data_files: &BTreeSet<PathBuf>,
    uri: &str,
    options: &StorageOptions,
) -> Result<Published, Failure> {
    let (location, source) = (Location::parse(uri)?, options.source(uri));
    if layout::is_onnx(location.name()) {
        return Err(Failure::new(
            Reason::InvalidSource,
            format!("{location} must be a model's folder, not a file"),
        ));
    }
    let mut version = next_version(&Backends::new(options).open(location.clone(), &source)).await?;

    let patient = StorageOptions {
        storage_timeout: Span(options.storage_timeout.0.max(MIN_TIMEOUT)),
        ..options.clone()
    };
    let backend = Backends::new(&patient).open(location, &source);
    let writer = Writer::new(&backend).await?;
    let mut used = bundle.held.checksums.clone();
    used.retain(|name, _| bundle.reads(name) || data_files.contains(&bundle.dir.join(name)));
    let (bytes, manifest) = (used.values().map(|file| file.size).sum(), Manifest::new(used));
    while !writer.create(&format!("{version}/{}", manifest::FILE), manifest.to_json()).await? {
        version += 1;
    }

    let bar = progress::bar(backend.root.describe(&version.to_string()), bytes);
    for name in manifest.files.keys() {
        if let Err(failure) = writer.upload(&format!("{version}/{name}"), &bundle.dir.join(name), &bar).await
        {
            retract(&writer, version, &manifest).await;
            return Err(failure);
        }
    }
    let digest =
        digest::of_version(manifest.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str())));
    Ok(Published { version, digest, files: manifest.files.into_keys().collect(), bytes })
}

async fn next_version(backend: &Backend) -> Result<Version, Failure> {
    let objects = match backend.list("", Depth::Recursive).await {
        Err(failure)
            if failure.reason == Reason::SourceNotFound && matches!(backend.root, Location::Local(_)) =>
        {
            Vec::new()
        }
        listed => listed?,
    };
    let root = &backend.root;
    let refuse = |problem: String| Err(Failure::new(Reason::InvalidSource, format!("{root} {problem}")));
    match Layout::detect(&objects) {
        Some(Layout::Model) => {}
        Some(Layout::Root) => {
            return refuse(format!("holds several models' folders; name one, as in {root}/NAME"));
        }
        _ if layout::version_number(root.name()).is_some() => {
            return refuse(format!(
                "looks like a version's folder; give {}, and the next number is used",
                root.parent()
            ));
        }
        _ => {}
    }
    let (models, _) = Layout::Model.split(&objects, "");
    Ok(models.values().flat_map(|model| model.versions.keys()).max().map_or(1, |newest| newest + 1))
}

/// The manifest goes last, and only if all else went: without it the rest could settle and load.
async fn retract(writer: &Writer<'_>, version: Version, manifest: &Manifest) {
    for name in manifest.files.keys().map(String::as_str).chain([manifest::FILE]) {
        if !writer.delete(&format!("{version}/{name}")).await {
            return;
        }
    }
}
