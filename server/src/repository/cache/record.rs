//! What the cache writes beside a version's files.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use baton_rollout::Version;
use serde::{Deserialize, Serialize};

use crate::repository::manifest::Checksum;
use crate::repository::{digest, state_file};

const FILE: &str = "record.json";

/// One model of one source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner(pub String);

/// An entry whose record a release cannot read is deleted and fetched again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub owner: Owner,
    pub version: Version,
    pub fingerprint: String,
    pub files: BTreeMap<String, Copy>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    /// How the listing showed the original.
    pub hint: String,
    pub checksum: Checksum,
}

impl Record {
    pub fn read(entry: &Path) -> Option<Self> {
        state_file::read(&entry.join(FILE))
    }

    pub fn exists(entry: &Path) -> bool {
        entry.join(FILE).exists()
    }

    pub fn write(&self, entry: &Path) -> io::Result<()> {
        state_file::write(&entry.join(FILE), self)
    }

    pub fn hashes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().map(|(name, copy)| (name.as_str(), copy.checksum.sha256.as_str()))
    }

    pub fn digest(&self) -> String {
        digest::of_version(self.hashes())
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|copy| copy.checksum.size).sum()
    }

    /// Whether `files` still holds these bytes. It reads them all.
    pub fn matches(&self, files: &Path) -> bool {
        self.hashes().all(|(name, sha256)| digest::of_file(&files.join(name)).is_ok_and(|it| it == sha256))
    }
}
