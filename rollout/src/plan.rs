//! The plan: what every replica of one model should hold and route. It is stored, so every later release
//! must read what this one writes. Pods may be pinned to an earlier release, which skips the fields that it
//! does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Basis, Evidence, Listed, OutputRule, Policy, Reason, Record, Runtime, Share, Source, Swap, Timestamp,
    Version,
};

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
    pub stored_policy: Option<Policy>,
    #[serde(default)]
    pub entries: Vec<Entry>,
    #[serde(default)]
    pub routes: Routes,
    #[serde(flatten)]
    pub record: Record,
    /// So that files which turned out to be of no use are not fetched again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sightings: Vec<Sighting>,
    /// Under `rollout`, until something has served: the version that was alone in storage, or the next one if
    /// that cannot load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_with: Option<Version>,
    /// Under `rollout`, until something has served: whether storage first held several versions. Deleting all
    /// but one does not make that one safe.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub began_with_several: bool,
}

/// What the last fetch of a version found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub version: Version,
    pub fingerprint: String,
    pub digest: String,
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
    /// How the digest must begin, from `versions.digests`. A replica checks, since in a swap it routes on its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    #[serde(with = "crate::stored")]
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
    /// A hash of the shadow and the canary that it goes through, or empty if it has neither. Its progress counts
    /// only for those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<String>,
    /// Set while a ready replica lacks the candidate, which then gets no requests.
    pub paused: bool,
    /// The [`Report::boot`](crate::Report::boot) of each replica whose counts are part of this round.
    pub witnesses: BTreeMap<String, String>,
    /// What the witnesses that have left the fleet had counted in this round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departed: Option<Box<Evidence>>,
    /// When the first step began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Timestamp>,
    /// Whether it has run past `rollout.deadline`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
pub enum Step {
    Shadow {
        percent: u32,
        #[serde(with = "crate::stored")]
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
    #[serde(with = "crate::stored")]
    pub default: Vec<Share>,
    pub labels: BTreeMap<String, Version>,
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
            record: Record::default(),
            sightings: Vec::new(),
            began_with: None,
            began_with_several: false,
        }
    }

    /// The first plan for a new set of replicas. It keeps the record and, if the files are the same, what
    /// serves or is on trial. Versions that ran out of memory get another try.
    pub fn successor(&self, source: Source) -> Self {
        let mut next = Self::empty(&self.model, source);
        (next.number, next.swap) = (self.number + 1, self.swap);
        next.record = self.record_with_default();
        next.record.withdrawals.retain(|withdrawal| withdrawal.failure.reason != Reason::InsufficientMemory);
        if self.source.uri == next.source.uri {
            (next.began_with, next.began_with_several) = (self.began_with, self.began_with_several);
        }
        if self.source.same_place(&next.source) {
            let lasts = |entry: &&Entry| matches!(entry.stage, Stage::Serving | Stage::Trial(_));
            next.entries = self.entries.iter().filter(lasts).cloned().collect();
            next.stored_policy = self.stored_policy.clone();
            next.routes = self.routes.clone();
            next.routes.labels.retain(|_, version| self.serving_entry(*version).is_some());
        }
        next
    }

    /// The record, with the default version in it. A plan from before there were passes lacks that.
    pub fn record_with_default(&self) -> Record {
        let mut record = self.record.clone();
        let is_withdrawn = |stable: &Entry, digest| {
            self.record.against(stable.version, digest, &stable.runtime).any(crate::Withdrawal::is_verdict)
        };
        if let Some(stable) =
            self.stable().filter(|it| it.digest.as_ref().is_some_and(|d| !is_withdrawn(it, d)))
        {
            let basis = if record.is_blank() { Basis::Inferred } else { Basis::Served };
            record.pass(stable, basis, 0);
        }
        record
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

    /// The digest of the files that were listed, if a replica has ever fetched them.
    pub(crate) fn digest_of(&self, listed: &Listed) -> Option<&str> {
        let held =
            self.entries.iter().filter_map(|it| Some((it.version, &it.fingerprint, it.digest.as_ref()?)));
        let seen = self.sightings.iter().map(|it| (it.version, &it.fingerprint, &it.digest));
        let withdrawn = self.record.withdrawals.iter().map(|it| (it.version, &it.fingerprint, &it.digest));
        let mut known = held.chain(seen).chain(withdrawn);
        known.find(|it| (it.0, it.1) == (listed.version, &listed.fingerprint)).map(|(.., digest)| &**digest)
    }

    /// How many times loading these bytes may crash a replica before they are quarantined. Bytes that have
    /// served are far more likely to have been killed than to be at fault.
    pub fn crashes_allowed(&self, digest: &str, runtime: &Runtime) -> u32 {
        if self.record.has_served(digest, runtime) { 5 } else { 2 }
    }
}

impl Entry {
    pub(crate) fn queued(version: Version, fingerprint: &str, runtime: Runtime) -> Self {
        let (id, fingerprint) = (crate::stored::entry_id(version, fingerprint, &runtime), fingerprint.into());
        Self { id, version, fingerprint, digest: None, expected: None, runtime, stage: Stage::Queued }
    }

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
