//! What the planner tells people: the state of each version, what a rollout waits for, and what happened.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Reason, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The version with the largest share of the default route.
    pub serving_version: Option<Version>,
    /// Newest first.
    pub versions: Vec<VersionStatus>,
    /// What is under way. `None` at rest.
    pub progress: Option<Progress>,
    /// What needs attention, most urgent first.
    pub problems: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionStatus {
    /// The version's number.
    pub version: Version,
    /// Where the version stands.
    pub state: VersionState,
    /// SHA-256 of the version's files, labels and config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Its engine, precision and device, such as OpenVino BF16. Absent for the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// Its percentage of the requests that name no version.
    pub traffic: u32,
    /// The labels that point at it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// How many replicas have it loaded.
    pub loaded: u32,
    /// How many replicas should have it loaded.
    pub desired: u32,
    /// Why it failed, is blocked or was withdrawn, in one word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// What it waits for, or what went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The numbers so far in its shadow or canary step. No other field changes with each request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

/// A version as messages name it. One number can be held on two runtimes at once.
pub fn version_title(version: Version, runtime: Option<&str>) -> String {
    runtime.map_or_else(|| version.to_string(), |runtime| format!("{version} ({runtime})"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum VersionState {
    Uploading,
    Loading,
    Blocked,
    Shadow,
    Canary,
    AwaitingApproval,
    Serving,
    Retiring,
    Failed,
    Withdrawn,
    Quarantined,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The state of the version that is on the move.
    pub state: VersionState,
    pub message: String,
    /// The replicas that hold the next step back.
    pub waiting_for: Vec<String>,
}

/// A decision worth telling once. It comes only with a changed plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub version: Version,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    Loading,
    LoadFailed,
    LoaderReplaced,
    ShadowStarted,
    CanaryStarted,
    StepRestarted,
    AwaitingApproval,
    Promoted,
    /// It was let through with a signature that breaks callers.
    SignatureChanged,
    Withdrawn,
    Quarantined,
    Unloaded,
}

impl EventKind {
    pub fn is_warning(self) -> bool {
        matches!(
            self,
            Self::LoadFailed
                | Self::LoaderReplaced
                | Self::SignatureChanged
                | Self::Withdrawn
                | Self::Quarantined
        )
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl fmt::Display for VersionState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
