//! Publishes a version so that no server sees half of it.

use std::time::Duration;

use baton_rollout::{Failure, Reason, Span, Version};

use super::backend::{Backend, Backends, Depth, Writer};
use super::layout::{self, Layout};
use super::location::Location;
use super::manifest::{self, Manifest};
use super::{Bundle, StorageOptions, progress};

/// A store stays silent while it receives a part, which on a slow line takes minutes.
const MIN_TIMEOUT: Duration = Duration::from_secs(600);

/// Uploads `bundle` to the model's folder at `uri` as its next version, and returns that number.
///
/// The manifest goes first. Creating it claims the number, so two publishers never share one, and
/// servers hold the version back until every file matches it.
pub async fn publish(bundle: &Bundle, uri: &str, options: &StorageOptions) -> Result<Version, Failure> {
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
    let manifest = Manifest::new(bundle.held.checksums.clone());
    while !writer.create(&format!("{version}/{}", manifest::FILE), manifest.to_json()).await? {
        version += 1;
    }

    let bar = progress::bar(backend.root.describe(&version.to_string()), bundle.bytes);
    for name in manifest.files.keys() {
        if let Err(failure) = writer.upload(&format!("{version}/{name}"), &bundle.dir.join(name), &bar).await
        {
            retract(&writer, version, &manifest).await;
            return Err(failure);
        }
    }
    Ok(version)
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
    if Layout::detect(&objects) == Some(Layout::Root) {
        let root = &backend.root;
        let message = format!("{root} holds several models' folders; name one, as in {root}/NAME");
        return Err(Failure::new(Reason::InvalidSource, message));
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
