//! The model's folder that a version is about to join.

use std::fs;
use std::path::Path;

use baton_rollout::{Failure, Reason, Version};
use bytes::Bytes;

use super::backend::{Backend, Backends, Depth, Object};
use super::bundle::MAX_COMPANION_BYTES;
use super::layout::{self, Folder, Layout};
use super::location::Location;
use super::survey::Surveyor;
use super::{Inheritance, Parcel, StorageOptions, config, contents, disk_failure};

pub struct Destination {
    pub(super) backend: Backend,
    /// The number after the newest. Another publisher may take it first.
    pub next_version: Version,
    /// The labels and config that apply to every version there.
    shared: Vec<(String, Bytes)>,
    /// The labels in the folder of the newest version that has a model.
    pub last_labels: Option<Inheritance>,
}

impl Destination {
    pub async fn open(uri: &str, options: &StorageOptions) -> Result<Self, Failure> {
        let backend = Backends::new(options).open(Location::parse(uri)?, &options.source(uri));
        let objects = list(&backend).await?;
        let (mut models, _) = Layout::Model.split(&objects, "");
        let model = models.remove("").unwrap_or_default();
        let next_version = model.versions.keys().max().map_or(1, |newest| newest + 1);
        let shared = read_shared(&backend, &model.shared, next_version).await?;
        let has_model = |own: &Folder<'_>| own.keys().any(|name| layout::is_onnx(name));
        let last_labels = match model.versions.iter().rfind(|(_, own)| has_model(own)) {
            Some((version, own)) => Inheritance::read(&Surveyor::new(backend.clone()), *version, own).await?,
            None => None,
        };
        Ok(Self { backend, next_version, shared, last_labels })
    }

    /// Whether the folder adds labels or a config to its versions.
    pub fn adds_files(&self) -> bool {
        !self.shared.is_empty()
    }

    /// Makes `folder` look as this one will, with `parcel` as its next version.
    pub fn imitate(&self, folder: &Path, parcel: &Parcel) -> Result<(), Failure> {
        parcel.lay_out(&folder.join(self.next_version.to_string()), &[])?;
        for (name, bytes) in &self.shared {
            let path = folder.join(name);
            let parent = fs::create_dir_all(path.parent().unwrap_or(folder));
            parent.and_then(|()| fs::write(path, bytes)).map_err(disk_failure)?;
        }
        Ok(())
    }
}

/// Fails unless the address is that of one model's folder, which need not exist yet.
async fn list(backend: &Backend) -> Result<Vec<Object>, Failure> {
    let root = &backend.root;
    let refuse = |problem: String| Err(Failure::new(Reason::InvalidSource, format!("{root} {problem}")));
    if layout::is_onnx(root.name()) {
        return refuse("must be a model's folder, not a file".into());
    }
    let objects = match backend.list("", Depth::Recursive).await {
        Err(failure) if failure.reason == Reason::SourceNotFound && matches!(root, Location::Local(_)) => {
            Vec::new()
        }
        listed => listed?,
    };
    match Layout::detect(&objects) {
        Some(Layout::Model) => Ok(objects),
        Some(Layout::Root) => refuse(format!("holds several models' folders; name one, as in {root}/NAME")),
        _ if layout::version_number(root.name()).is_some() => refuse(format!(
            "looks like a version's folder; give {}, and the next number is used",
            root.parent()
        )),
        _ => Ok(objects),
    }
}

async fn read_shared(
    backend: &Backend,
    files: &Folder<'_>,
    version: Version,
) -> Result<Vec<(String, Bytes)>, Failure> {
    // The load reports a config that is wrong, unless the version brings its own.
    let config = Surveyor::new(backend.clone()).config(files).await?.unwrap_or_default();
    let policy = config.as_deref().and_then(|config| config::version_policy(config).ok().flatten());
    if policy.is_some_and(|policy| !policy.specific.is_empty() && !policy.specific.contains(&version)) {
        let file = backend.root.describe(config::FILE);
        tracing::warn!("version {version} will not serve until the version_policy in {file} names it");
    }
    let mut shared = Vec::new();
    for name in contents::shared_names(config.as_deref()) {
        let Some(object) = files.get(name.as_str()) else { continue };
        if object.size > MAX_COMPANION_BYTES {
            let file = backend.root.describe(&name);
            let message = format!("{file} is larger than {} MiB", MAX_COMPANION_BYTES >> 20);
            return Err(Failure::new(Reason::InvalidConfig, message));
        }
        shared.push((name, backend.read(object).await?));
    }
    Ok(shared)
}
