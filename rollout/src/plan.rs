//! The plan: what every replica of one model should hold and route. It is stored, so every later release
//! must read what this one writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Failure, OutputRule, Reason, Runtime, Share, Source, Swap, Timestamp, Version, Versions};

/// The format that this release writes.
pub const PLAN_FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(deserialize_with = "known_format")]
    pub format: u32,
    /// Rises with every change.
    pub number: u64,
    pub model: String,
    pub source: Source,
    #[serde(default)]
    pub swap: Swap,
    /// The policy that `config.pbtxt` last gave, so that it outlasts an outage of the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_policy: Option<Versions>,
    #[serde(default)]
    pub entries: Vec<Entry>,
    #[serde(default)]
    pub routes: Routes,
    /// The default version whose bytes were lost while no replica was ready, until another serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_version: Option<Version>,
    /// Oldest first.
    #[serde(default)]
    pub withdrawals: Vec<Withdrawal>,
    /// The rollout's overrides that have stood unchanged since the precision was last FP32.
    #[serde(default, skip_serializing_if = "Overrides::is_empty")]
    pub set_at_fp32: Overrides,
}

/// As in [`Rollout`](crate::Rollout).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub approve: Option<Version>,
    pub promote: Option<Version>,
}

impl Overrides {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn known_format<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        format @ 1..=PLAN_FORMAT => Ok(format),
        format => Err(serde::de::Error::custom(format!(
            "the plan has format {format} and this release reads up to {PLAN_FORMAT}; use a newer image"
        ))),
    }
}

/// One servable: a version's bytes, run one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Derived from the version, the fingerprint that it was first listed with, and the runtime.
    pub id: String,
    pub version: Version,
    /// The fingerprint that these bytes were last listed with.
    pub fingerprint: String,
    /// SHA-256 in hexadecimal, fixed by the first load. From then on no replica may load other bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    pub runtime: Runtime,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
pub enum Stage {
    /// No replica loads it yet.
    Queued,
    /// One replica loads it, and goes on trying if the failure may pass.
    FirstLoad { replica: String, since: Timestamp, failed: bool },
    /// Every replica loads it.
    Loading,
    /// Replicas take turns to unload other entries and load this one.
    Swapping(Handover),
    /// Every replica holds it, and compares it with the default version.
    Trial(Trial),
    /// It answers to its number. At most one entry of a version is at this stage.
    Serving,
    /// Routes left it in plan number `since`. It goes once every ready replica has applied that plan.
    Retiring { since: u64 },
}

/// A resource-preserving swap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// The entries that a replica unloads first.
    pub replaces: Vec<String>,
    /// The routes of a replica that has swapped.
    pub routes: Routes,
    /// The entry whose signature it must not break. The replica checks, since it routes on its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compatible_with: Option<String>,
    pub turn: String,
    pub since: Timestamp,
    /// Whether the replica whose turn it is leaves the Service first. The last ready one does not.
    pub drain: bool,
    pub done: Vec<String>,
    /// Whether the load failed on the replica whose turn it is.
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub step: Step,
    /// The number of the plan that began or restarted this step. Replicas count afresh when it changes.
    pub round: u64,
    /// The entry that it is compared with.
    pub stable: String,
    /// Set while a ready replica lacks the candidate, which then gets no requests.
    pub paused: bool,
    /// The [`Report::boot`](crate::Report::boot) of each replica whose counts are part of this round.
    pub witnesses: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
pub enum Step {
    Shadow {
        percent: u32,
        outputs: Vec<OutputRule>,
    },
    Canary {
        percent: u32,
    },
    /// The checks have passed. The candidate gets only requests that name it.
    Approval,
}

/// Where requests go that give no version number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Routes {
    /// Adds up to 100, or is empty before the first version serves.
    pub default: Vec<Share>,
    pub labels: BTreeMap<String, Version>,
}

/// Bytes that must not be loaded again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Withdrawal {
    pub version: Version,
    pub fingerprint: String,
    pub digest: String,
    /// Set when the same bytes were serving at the time. Then only this version, run this way, is barred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_with: Option<Runtime>,
    /// With `only_with`: a hash of the shadow and the canary that judged it. Other ones may try it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_by: Option<String>,
    /// `Withdrawn`, `Quarantined` or `InsufficientMemory`, with the evidence.
    pub failure: Failure,
}

impl Plan {
    /// The plan that a first replica starts with: it holds nothing, and says where to list.
    pub fn empty(model: impl Into<String>, source: Source) -> Self {
        Self {
            format: PLAN_FORMAT,
            number: 1,
            model: model.into(),
            source,
            swap: Swap::default(),
            stored_policy: None,
            entries: Vec::new(),
            routes: Routes::default(),
            lost_version: None,
            withdrawals: Vec::new(),
            set_at_fp32: Overrides::default(),
        }
    }

    /// The first plan for a new set of replicas. It keeps the withdrawals and, if the files are the same,
    /// the serving set. Versions that ran out of memory get another try.
    pub fn successor(&self, source: Source) -> Self {
        let mut next = Self::empty(&self.model, source);
        next.number = self.number + 1;
        (next.swap, next.set_at_fp32) = (self.swap, self.set_at_fp32);
        next.withdrawals = self.withdrawals.clone();
        next.withdrawals.retain(|withdrawal| withdrawal.failure.reason != Reason::InsufficientMemory);
        if self.source.same_place(&next.source) {
            next.entries = self.serving().cloned().collect();
            next.stored_policy = self.stored_policy.clone();
            next.lost_version = self.lost_version;
            next.routes = self.routes.clone();
            next.routes.labels.retain(|_, version| self.serving_entry(*version).is_some());
        }
        next
    }

    pub fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    pub fn serving(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.stage == Stage::Serving)
    }

    pub fn serving_entry(&self, version: Version) -> Option<&Entry> {
        self.serving().find(|entry| entry.version == version)
    }

    /// The entry that takes most of the default route.
    pub fn stable(&self) -> Option<&Entry> {
        self.serving_entry(self.routes.main_version()?)
    }

    /// Another entry that already stands for `entry`'s bytes.
    pub(crate) fn twin(&self, entry: &Entry, digest: &str) -> Option<&Entry> {
        self.entries.iter().find(|other| {
            other.id != entry.id
                && other.version == entry.version
                && other.runtime == entry.runtime
                && other.digest.as_deref() == Some(digest)
        })
    }

    /// The withdrawal that forbids loading these bytes as `entry`.
    pub(crate) fn withdrawal(&self, entry: &Entry, digest: &str) -> Option<&Withdrawal> {
        self.withdrawals.iter().find(|it| it.digest == digest && it.covers(entry.version, &entry.runtime))
    }
}

impl Entry {
    pub(crate) fn title(&self) -> String {
        crate::version_title(self.version, self.runtime.name_unless_default().as_deref())
    }

    /// Whether it has yet to be promoted.
    pub fn is_candidate(&self) -> bool {
        !matches!(self.stage, Stage::Serving | Stage::Retiring { .. })
    }

    /// Whether no replica has managed to load it.
    pub fn has_failed(&self) -> bool {
        match &self.stage {
            Stage::FirstLoad { failed, .. } => *failed,
            Stage::Swapping(handover) => handover.failed && handover.done.is_empty(),
            _ => false,
        }
    }
}

impl Routes {
    /// The version with the largest share, or the newer of two with the same.
    pub fn main_version(&self) -> Option<Version> {
        self.default.iter().max_by_key(|share| (share.percent, share.version)).map(|share| share.version)
    }
}

impl Withdrawal {
    pub(crate) fn covers(&self, version: Version, runtime: &Runtime) -> bool {
        self.only_with.as_ref().is_none_or(|only| only == runtime && self.version == version)
    }
}
