//! What the user wants. The resource and `--config` share these types, and their field comments are the
//! user's reference.

mod rollout;
mod runtime;
mod validate;

use std::collections::BTreeMap;

pub use rollout::{Canary, Comparison, OutputRule, Rollout, Shadow};
pub use runtime::{Batching, Device, Engine, Precision, Restriction, Runtime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use validate::InvalidIntent;

use crate::{NamingField, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    pub versions: Versions,
    pub swap: Swap,
    pub traffic: Vec<Share>,
    pub rollout: Option<Rollout>,
    pub runtime: Runtime,
    /// Turns the signature gate off, for sources that come with no place to name a version.
    pub allow_breaking_changes: bool,
}

impl Intent {
    /// Whether the user wrote this version's number anywhere.
    pub fn names(&self, version: Version) -> bool {
        self.holds(version) || self.namings().any(|(_, named)| named == version)
    }

    /// Whether `specific`, a label or `traffic` asks for this version.
    pub(crate) fn holds(&self, version: Version) -> bool {
        self.versions.specific.contains(&version) || self.routed_versions().any(|routed| routed == version)
    }

    /// The numbers that can let bytes past `rollout`. None if there is no `rollout`.
    pub fn namings(&self) -> impl Iterator<Item = (NamingField, Version)> {
        self.rollout.iter().flat_map(|rollout| {
            let specific = self.versions.specific.iter().map(|version| (NamingField::Specific, *version));
            let promote = rollout.promote.map(|version| (NamingField::Promote, version));
            let approve = rollout.approve.map(|version| (NamingField::Approve, version));
            promote.into_iter().chain(approve).chain(specific)
        })
    }

    /// The numbers that `rollout` ties to the first bytes that they match: its namings, and the labels.
    pub(crate) fn bound_numbers(&self) -> impl Iterator<Item = (NamingField, Version)> {
        let labelled = self.versions.labels.values().filter(|_| self.rollout.is_some());
        self.namings().chain(labelled.map(|version| (NamingField::Label, *version)))
    }

    /// The versions that a label or `traffic` names.
    pub fn routed_versions(&self) -> impl Iterator<Item = Version> {
        self.versions.labels.values().copied().chain(self.traffic.iter().map(|share| share.version))
    }
}

/// Which versions to serve. Set at most one of latest, all and specific. With none, the version_policy in
/// config.pbtxt applies, or else latest: 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Versions {
    /// Serve this many of the newest versions that load, from 1 to 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub latest: Option<u32>,
    /// Serve every version, up to the newest 100.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// Serve exactly these versions. Naming an older one goes back to it, with no shadow or canary, unless
    /// it was withdrawn or needs approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub specific: Vec<Version>,
    /// Names that requests can use in place of a number, such as stable: 3. A labelled version is held
    /// whatever the policy, and a label moves only once its new version is loaded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, Version>,
    /// The bytes that a number stands for, such as "7": 9f2c41d0. Give at least the first 8 digits of the
    /// digest in the version's status. Other bytes under that number are not loaded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100, "additionalProperties" = {"type": "string", "pattern": "^[0-9a-f]{8,64}$", "maxLength": 64}))]
    pub digests: BTreeMap<String, String>,
}

impl Versions {
    /// How the digest of `version` must begin, if the user has said.
    pub fn digest_of(&self, version: Version) -> Option<&str> {
        self.digests.get(&version.to_string()).map(String::as_str)
    }

    pub fn has_policy(&self) -> bool {
        self.latest.is_some() || self.all || !self.specific.is_empty()
    }
}

/// How one version replaces another. AvailabilityPreserving loads the new one first, and needs memory for
/// both. ResourcePreserving unloads the old one first, on one replica at a time; with a single replica,
/// requests wait for the load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Swap {
    #[default]
    AvailabilityPreserving,
    ResourcePreserving,
}

/// One version's part of the requests that name no version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// The version's number.
    pub version: Version,
    /// From 0 to 100. The shares must add up to 100.
    #[schemars(range(max = 100))]
    pub percent: u32,
}
