//! Publishes a version so that no server sees half of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use baton_rollout::{Failure, Span, Version};
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::backend::{Backends, Writer};
use super::manifest::{self, Manifest};
use super::{Bundle, Destination, StorageOptions, digest, disk_failure, progress};

/// A store stays silent while it receives a part, which on a slow line takes minutes.
const MIN_TIMEOUT: Duration = Duration::from_secs(600);

/// What a load of a bundle uses: the model, its external data, and its config, labels and samples.
pub struct Parcel {
    pub bundle: Bundle,
    manifest: Manifest,
}

impl Parcel {
    pub fn new(bundle: Bundle, data_files: &BTreeSet<PathBuf>) -> Self {
        let mut used = bundle.held.checksums.clone();
        used.retain(|name, _| bundle.reads(name) || data_files.contains(&bundle.dir.join(name)));
        Self { bundle, manifest: Manifest::new(used) }
    }

    pub fn files(&self) -> Vec<String> {
        self.manifest.files.keys().cloned().collect()
    }

    pub fn bytes(&self) -> u64 {
        self.manifest.files.values().map(|file| file.size).sum()
    }

    /// Makes `folder` hold these files and `more`, as a version's folder would.
    pub fn lay_out(&self, folder: &Path, more: &[(&str, Bytes)]) -> Result<(), Failure> {
        let place = |name: &str| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder)).map(|()| path)
        };
        let link = |name: &String| std::os::unix::fs::symlink(self.bundle.dir.join(name), place(name)?);
        let written = more.iter().try_for_each(|(name, bytes)| fs::write(place(name)?, bytes));
        written.and_then(|()| self.manifest.files.keys().try_for_each(link)).map_err(disk_failure)
    }

    /// Of these files alone.
    pub fn digest(&self) -> String {
        digest::of_version(
            self.manifest.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str())),
        )
    }

    /// Uploads the files as the next version. A failure, or `stop`, deletes what was written.
    ///
    /// The manifest goes first. Creating it claims the number, so two publishers never share one, and
    /// servers hold the version back until every file matches it.
    pub async fn publish(
        &self,
        destination: &Destination,
        options: &StorageOptions,
        stop: &CancellationToken,
    ) -> Result<Version, Failure> {
        let storage_timeout = Span(options.storage_timeout.0.max(MIN_TIMEOUT));
        let (root, patient) =
            (&destination.backend.root, StorageOptions { storage_timeout, ..options.clone() });
        let backend = Backends::new(&patient).open(root.clone(), &options.source(root.to_string()));
        let writer = Writer::new(&backend).await?;

        let mut version = destination.next_version;
        while !writer.create(&format!("{version}/{}", manifest::FILE), self.manifest.to_json()).await? {
            version += 1;
        }
        let bar = progress::bar(root.describe(&version.to_string()), self.bytes());
        for name in self.manifest.files.keys() {
            let (key, file) = (format!("{version}/{name}"), self.bundle.dir.join(name));
            if let Err(failure) = writer.upload(&key, &file, &bar, stop).await {
                retract(&writer, version, &self.manifest).await;
                return Err(failure);
            }
        }
        Ok(version)
    }
}

/// The manifest goes last, and only if all else went: without it the rest could settle and load.
async fn retract(writer: &Writer<'_>, version: Version, manifest: &Manifest) {
    for name in manifest.files.keys().map(String::as_str).chain([manifest::FILE]) {
        if !writer.delete(&format!("{version}/{name}")).await {
            return;
        }
    }
}
