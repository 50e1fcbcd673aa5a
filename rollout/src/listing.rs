//! What storage holds for one model.

use serde::{Deserialize, Serialize};

use crate::{Failure, Record, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Listing {
    /// In any order.
    pub versions: Vec<Listed>,
    /// Entries that are not part of the layout, such as `v2/`.
    pub ignored: Vec<String>,
    /// `version_policy` from `config.pbtxt`. It applies when the user gives no policy.
    pub policy: Option<Policy>,
    /// Set while an upload is settling: listing again after this long may find it complete.
    pub recheck_after_ms: Option<u64>,
    /// Set if the source has `writeHistory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

impl Listing {
    pub fn find(&self, version: Version) -> Option<&Listed> {
        self.versions.iter().find(|listed| listed.version == version)
    }
}

/// Which versions to serve, as in [`Versions`](crate::Versions). At most one field is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub specific: Vec<Version>,
}

/// The verdicts that are kept beside the versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub record: Record,
    /// Set if there may be verdicts that `record` lacks, since they could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unread: bool,
    /// Why they could not be read, or brought up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub version: Version,
    /// A short hash of the names, sizes and ETags of the version's files and of the labels and config
    /// that apply to it. It is the same on every replica, and only hints that the bytes changed.
    pub fingerprint: String,
    /// What the upload still waits for. `None` once it is complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
}
