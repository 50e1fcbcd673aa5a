//! What storage holds for one model.

use serde::{Deserialize, Serialize};

use crate::{Version, Versions};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Listing {
    /// In any order.
    pub versions: Vec<Listed>,
    /// Entries that are not part of the layout, such as `v2/`.
    pub ignored: Vec<String>,
    /// `version_policy` from `config.pbtxt`. It applies when the user gives no policy.
    pub policy: Option<Versions>,
    /// Set while an upload is settling: listing again after this long may find it complete.
    pub recheck_after_ms: Option<u64>,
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
