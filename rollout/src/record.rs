//! The record of verdicts: which bytes have passed, which were withdrawn, and which a person has named.
//!
//! Every plan holds one, and hands it to its successors. It is stored, like the plan.

use serde::{Deserialize, Serialize};

use crate::{Entry, Failure, MAX_VERSIONS, Precision, Reason, Runtime, Timestamp, Version};

/// Each list is oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Written")]
pub struct Record {
    /// The last one is the default version, or was when anything last served.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,
    pub withdrawals: Vec<Withdrawal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namings: Vec<Naming>,
}

/// Bytes that have been the default version, and so may be again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    pub version: Version,
    pub digest: String,
    #[serde(default, skip_serializing_if = "Runtime::is_default", with = "crate::stored")]
    pub runtime: Runtime,
    pub basis: Basis,
    #[serde(default)]
    pub at: Timestamp,
}

/// Why bytes became the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    Checked,
    Approved,
    /// By `rollout.promote`.
    Forced,
    /// A person went back to them, or started from them.
    Named,
    /// They were the model's only version when it began.
    First,
    /// They were the default of a plan or a status that kept no record. It becomes `Served` once the planner has
    /// worked out which numbers in the spec were already spent.
    Inferred,
    /// They served with no `rollout`, or for a reason that this release does not know.
    #[serde(other)]
    Served,
}

/// Bytes that must not be loaded again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Withdrawal {
    pub version: Version,
    pub fingerprint: String,
    pub digest: String,
    /// Set when the same bytes were serving, or had passed. Then only this version, run this way, is barred.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::stored")]
    pub only_with: Option<Runtime>,
    /// A hash of the shadow and the canary that judged it. Other ones may try it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_by: Option<String>,
    /// Set when it was compared with a newer version that had been deleted, and that may be the one at fault.
    /// Naming it in `specific` then overrules the verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub against_deleted: bool,
    /// `Withdrawn`, `Quarantined` or `InsufficientMemory`, with the evidence.
    pub failure: Failure,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub at: Timestamp,
}

/// The bytes that a number in the spec first matched. It means no others until it is removed and set again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Naming {
    pub field: NamingField,
    pub version: Version,
    /// `None` until it matches. Empty if it matched bytes that are no longer known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// What the spec asked for at the time. What was approved at FP32 says nothing of a lower precision.
    pub precision: Precision,
    #[serde(default)]
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NamingField {
    Approve,
    Promote,
    Specific,
    /// Any of `versions.labels`, which waives only the signature check.
    Label,
    /// A field that only a later release knows.
    #[serde(other)]
    Unknown,
}

fn is_zero(time: &Timestamp) -> bool {
    *time == 0
}

impl Record {
    /// Whether it knows of no bytes that have ever served.
    pub fn is_blank(&self) -> bool {
        self.passes.is_empty()
    }

    /// Whether these very bytes have served, run this way.
    pub fn has_served(&self, digest: &str, runtime: &Runtime) -> bool {
        self.passes.iter().any(|pass| pass.digest == digest && pass.runtime == *runtime)
    }

    /// The verdicts of both; of two about the same bytes, the later. A crash is left out, since it says as
    /// much about the machine as about the bytes.
    pub fn merged(&self, other: &Self) -> Self {
        let mut passes = latest(&self.passes, &other.passes, |it| it.at, Pass::is_same);
        let mut withdrawals = latest(&self.withdrawals, &other.withdrawals, |it| it.at, Withdrawal::is_same);
        withdrawals
            .retain(|it| it.is_verdict() && !passes.iter().any(|pass| it.bars(pass) && pass.at > it.at));
        passes.retain(|pass| !withdrawals.iter().any(|it| it.bars(pass)));
        let same = |left: &Naming, right: &Naming| (left.field, left.version) == (right.field, right.version);
        Self { passes, withdrawals, namings: latest(&self.namings, &other.namings, |it| it.at, same) }
    }

    /// The withdrawals that speak of these bytes as `version`, run this way.
    pub(crate) fn against<'a>(
        &'a self,
        version: Version,
        digest: &str,
        runtime: &Runtime,
    ) -> impl Iterator<Item = &'a Withdrawal> {
        self.withdrawals.iter().filter(move |it| it.digest == digest && it.covers(version, runtime))
    }

    /// Makes `entry` the last pass, which ends any verdict against it.
    pub(crate) fn pass(&mut self, entry: &Entry, basis: Basis, now: Timestamp) {
        let Some(digest) = entry.digest.clone() else { return };
        let pass = Pass {
            version: entry.version,
            digest,
            runtime: entry.runtime.clone(),
            basis,
            at: self.after(now),
        };
        self.withdrawals.retain(|it| !it.bars(&pass));
        if self.passes.last().is_none_or(|last| !last.is_same(&pass)) {
            self.passes.retain(|it| !it.is_same(&pass));
            self.passes.push(pass);
            keep_newest(&mut self.passes);
        }
    }

    /// Returns the version whose withdrawal had to make room, if any.
    pub(crate) fn withdraw(&mut self, withdrawal: Withdrawal) -> Option<Version> {
        self.passes.retain(|pass| !withdrawal.bars(pass));
        self.withdrawals.retain(|it| !it.is_same(&withdrawal));
        self.withdrawals.push(withdrawal);
        (self.withdrawals.len() > MAX_VERSIONS).then(|| self.withdrawals.remove(0).version)
    }

    /// A time for a new verdict that is later than all the others, whatever the clock has done.
    pub(crate) fn after(&self, now: Timestamp) -> Timestamp {
        let times = self.passes.iter().map(|it| it.at).chain(self.withdrawals.iter().map(|it| it.at));
        times.max().map_or(now, |last| now.max(last.saturating_add(1)))
    }
}

/// Of two that are the same and as old, `left`'s is kept, so that merging the same records again changes nothing.
fn latest<T: Clone>(left: &[T], right: &[T], at: fn(&T) -> Timestamp, same: fn(&T, &T) -> bool) -> Vec<T> {
    let mut all = [left, right].concat();
    all.sort_by_key(at);
    let mut kept: Vec<T> = Vec::new();
    for item in all {
        if !kept.iter().any(|earlier| same(earlier, &item) && at(earlier) == at(&item)) {
            kept.retain(|earlier| !same(earlier, &item));
            kept.push(item);
        }
    }
    keep_newest(&mut kept);
    kept
}

fn keep_newest<T>(items: &mut Vec<T>) {
    items.drain(..items.len().saturating_sub(MAX_VERSIONS));
}

impl Pass {
    fn is_same(&self, other: &Self) -> bool {
        (self.version, &self.digest, &self.runtime) == (other.version, &other.digest, &other.runtime)
    }
}

impl Withdrawal {
    /// Whether a shadow or a canary gave it, rather than a crash.
    pub fn is_verdict(&self) -> bool {
        self.failure.reason == Reason::Withdrawn
    }

    pub(crate) fn covers(&self, version: Version, runtime: &Runtime) -> bool {
        self.only_with.as_ref().is_none_or(|only| only == runtime && self.version == version)
    }

    fn bars(&self, pass: &Pass) -> bool {
        self.is_verdict() && self.digest == pass.digest && self.covers(pass.version, &pass.runtime)
    }

    /// Each set of checks keeps its own verdict, and a crash replaces none of them.
    fn is_same(&self, other: &Self) -> bool {
        let judges = self.judged_by.as_ref().zip(other.judged_by.as_ref());
        (self.version, &self.digest, &self.only_with) == (other.version, &other.digest, &other.only_with)
            && self.is_verdict() == other.is_verdict()
            && judges.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// A record as any release has written it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Written {
    passes: Vec<Pass>,
    withdrawals: Vec<Withdrawal>,
    namings: Vec<Naming>,
    /// From before there were passes: the default version, if its bytes had been lost.
    lost_version: Option<Version>,
    /// From before there were namings: the numbers that had stood since the precision was FP32.
    set_at_fp32: WrittenOverrides,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenOverrides {
    approve: Option<Version>,
    promote: Option<Version>,
}

impl From<Written> for Record {
    fn from(Written { mut passes, withdrawals, mut namings, lost_version, set_at_fp32 }: Written) -> Self {
        passes.extend(lost_version.map(|version| Pass {
            version,
            digest: String::new(),
            runtime: Runtime::default(),
            basis: Basis::Inferred,
            at: 0,
        }));
        let overrides =
            [(NamingField::Approve, set_at_fp32.approve), (NamingField::Promote, set_at_fp32.promote)];
        namings.extend(overrides.into_iter().filter_map(|(field, version)| {
            Some(Naming { field, version: version?, digest: None, precision: Precision::Fp32, at: 0 })
        }));
        Self { passes, withdrawals, namings }
    }
}
