//! What a replica says about one model.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Evidence, Failure, Share, Signature, Timestamp, Version};

/// One serving process, as the planner's caller sees it. Leave out replicas that are shutting down.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    pub name: String,
    /// Whether requests are sent to it: for a pod, its Ready condition.
    pub ready: bool,
    /// Whether its process last ended in an out-of-memory kill.
    pub oom_killed: bool,
    /// `None` if it did not answer.
    pub report: Option<Report>,
    /// How long it has gone without answering. Zero when there is a report.
    pub silent_for: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub model: String,
    /// Differs for every start of the process.
    pub boot: String,
    /// The newest plan that it has read.
    pub plan: u64,
    /// The plan whose routes it follows. That lags `plan` while a routed version is still loading.
    pub applied: u64,
    pub ready: bool,
    /// How it splits the default route now, a canary's share included.
    #[serde(with = "crate::stored")]
    pub traffic: Vec<Share>,
    pub labels: BTreeMap<String, Version>,
    pub entries: Vec<EntryReport>,
    pub crashes: Vec<Crash>,
    pub evidence: Option<Evidence>,
    /// The latest changes of state, oldest first.
    pub history: Vec<Transition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryReport {
    pub id: String,
    pub version: Version,
    /// As in a version's status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    pub state: LoadState,
    /// Known once the files are fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The last failure. It stays through retries, until a load succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// Measured after the load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// What is wrong with a version that loaded all the same, such as labels that had to be left off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LoadState {
    Fetching,
    /// The files are on disk, and the version is not in memory.
    Fetched,
    Loading,
    Loaded,
    Failed,
    Unloading,
    Unloaded,
}

/// Bytes that were being loaded when this replica's process died.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Crash {
    /// The entry's id.
    pub id: String,
    pub digest: String,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transition {
    pub at: Timestamp,
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    pub state: LoadState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Report {
    pub fn entry(&self, id: &str) -> Option<&EntryReport> {
        self.entries.iter().find(|entry| entry.id == id)
    }
}
