//! The state of each version, and what a rollout waits for.

use std::cmp::Reverse;

use super::{Fleet, Gate, Observed, Selection, signatures::SignatureGate, trial};
use crate::{
    Entry, Failure, Intent, Listed, MAX_VERSIONS, NamingField, Plan, Progress, Reason, Replica, Runtime,
    Stage, Status, Step, Swap, Trial, Version, VersionState, VersionStatus, Withdrawal, shortened,
    verdict::{self, Verdict},
};

pub(super) struct Summary<'a> {
    pub intent: &'a Intent,
    pub observed: Observed<'a>,
    pub fleet: Fleet<'a>,
    pub plan: &'a Plan,
    pub selection: Selection,
}

impl<'a> Summary<'a> {
    pub fn status(&self) -> Status {
        let held: Vec<_> = self.plan.entries.iter().map(|entry| (entry, self.held(entry))).collect();
        let progress = held
            .iter()
            .filter(|(_, status)| status.reason.is_none() && status.state != VersionState::Serving)
            .max_by_key(|(entry, _)| (entry.is_candidate(), entry.stage != Stage::Queued, entry.version))
            .map(|(entry, status)| self.progress(entry, status));
        let mut versions: Vec<_> = held.into_iter().map(|(_, status)| status).collect();
        versions.extend(self.selection.barred.iter().map(withdrawn));
        versions.extend(self.selection.mismatched.iter().map(|(version, digest)| VersionStatus {
            digest: Some(digest.clone()),
            reason: Some(Reason::DigestMismatch),
            message: Some(self.mismatch(*version, digest)),
            ..bare(*version, VersionState::Blocked)
        }));
        versions.extend(self.uploads().map(uploading));
        versions.sort_by_key(|status| (Reverse(status.version), status.state != VersionState::Serving));
        let problems = self.problems(&versions, progress.as_ref());
        versions.truncate(MAX_VERSIONS);
        Status { serving_version: self.plan.routes.main_version(), versions, progress, problems }
    }

    pub(super) fn gate(&self) -> Gate<'a> {
        Gate { intent: self.intent, plan: self.plan, fleet: self.fleet }
    }

    /// Whether versions could load, but none is allowed to be the first to serve.
    pub(super) fn lacks_a_start(&self) -> bool {
        self.intent.rollout.is_some()
            && self.plan.stable().is_none()
            && self.selection.anchor.is_none()
            && self.selection.top().is_some()
    }

    pub(super) fn mismatch(&self, version: Version, digest: &str) -> String {
        let pin = self.intent.versions.digest_of(version).unwrap_or_default();
        format!(
            "its digest is {digest}, and versions.digests says {pin}; correct that, or publish those bytes"
        )
    }

    /// Unfinished uploads that someone may be waiting for.
    fn uploads(&self) -> impl Iterator<Item = &'a Listed> {
        let listed = self.observed.usable_listing().into_iter().flat_map(|listing| &listing.versions);
        listed.filter(|listed| {
            listed.incomplete.is_some()
                && (Some(listed.version) >= self.plan.routes.main_version()
                    || self.intent.names(listed.version))
        })
    }

    fn held(&self, entry: &Entry) -> VersionStatus {
        let mut status = VersionStatus {
            digest: entry.digest.clone(),
            runtime: entry.runtime.name_unless_default(),
            traffic: self.traffic(entry),
            loaded: self.fleet.loaded(entry) as u32,
            desired: self.fleet.0.len() as u32,
            ..bare(entry.version, VersionState::Loading)
        };
        let answers = self.plan.serving_entry(entry.version).is_none_or(|serving| serving.id == entry.id);
        let labels =
            self.plan.routes.labels.iter().filter(|(_, version)| answers && **version == entry.version);
        status.labels = labels.map(|(label, _)| label.clone()).collect();
        match &entry.stage {
            _ if entry.has_failed() => {
                let retrying =
                    || Failure::new(Reason::ReplicaStalled, "it failed to load, and is being tried again");
                let failure = self.fleet.failures(entry).next().map_or_else(retrying, |(_, failure)| failure);
                let blocked = failure.reason == Reason::BreakingSignature;
                status.state = if blocked { VersionState::Blocked } else { VersionState::Failed };
                (status.reason, status.message) = (Some(failure.reason), Some(failure.message));
            }
            Stage::Queued if self.lacks_a_start() => {
                (status.state, status.reason) = (VersionState::Blocked, Some(Reason::NoVersionPassed));
                status.message =
                    Some("it is not known to have passed, and nothing serves to check it against".into());
            }
            Stage::Queued => status.message = Some("waiting for its turn".into()),
            Stage::FirstLoad { replica, .. } => {
                status.message = Some(format!("loading on {replica} first"));
                block(&mut status, self.gate().signature_gate(&self.selection, entry));
            }
            Stage::Loading => status.message = Some("loading on every replica".into()),
            Stage::Swapping(handover) => {
                let effect = match handover.drain {
                    true => "which leaves the Service meanwhile",
                    false => "the only ready replica, so requests will wait for the load",
                };
                status.message = Some(format!("swapping on {}, {effect}", handover.turn));
            }
            Stage::Trial(trial) => self.explain_trial(entry, trial, &mut status),
            Stage::Serving => {
                status.state = VersionState::Serving;
                if self.plan.swap == Swap::ResourcePreserving && self.fleet.0.len() == 1 {
                    status.message = Some("with one replica, requests will wait during a swap".into());
                }
                block(&mut status, self.gate().contender_gate(&self.selection, entry));
            }
            Stage::Retiring { .. } => {
                (status.state, status.desired) = (VersionState::Retiring, 0);
                status.message = Some("it unloads once every replica has moved on".into());
            }
        }
        status
    }

    fn explain_trial(&self, entry: &Entry, trial: &Trial, status: &mut VersionStatus) {
        status.state = match trial.step {
            Step::Shadow { .. } => VersionState::Shadow,
            Step::Canary { .. } => VersionState::Canary,
            Step::Approval => VersionState::AwaitingApproval,
        };
        let evidence = trial::evidence(self.fleet, trial);
        status.evidence = (trial.step != Step::Approval).then(|| verdict::summary(&trial.step, &evidence));
        let verdict = self.intent.rollout.as_ref().map(|it| verdict::judge(it, &trial.step, &evidence));
        let is_spent = self.intent.namings().any(|named| named == (NamingField::Approve, entry.version))
            && !self.gate().is_named_by(NamingField::Approve, entry.subject());
        status.message = Some(match verdict {
            _ if trial.step == Step::Approval && is_spent => {
                "rollout.approve was for other bytes or another precision; remove it and set it again".into()
            }
            Some(Verdict::Wait(message)) if !trial.paused => message,
            _ => "paused until every ready replica has it loaded".into(),
        });
    }

    fn traffic(&self, entry: &Entry) -> u32 {
        let canary = self.plan.entries.iter().find_map(|other| match &other.stage {
            Stage::Trial(Trial { step: Step::Canary { percent }, paused: false, .. }) => {
                Some((other, *percent))
            }
            _ => None,
        });
        let share = self.plan.routes.default.iter().find(|share| share.version == entry.version);
        match (canary, share) {
            (Some((candidate, percent)), _) if candidate.id == entry.id => percent,
            (_, Some(share)) if entry.stage == Stage::Serving => {
                share.percent.saturating_sub(canary.map_or(0, |(_, percent)| percent))
            }
            _ => 0,
        }
    }

    fn progress(&self, entry: &Entry, status: &VersionStatus) -> Progress {
        let name = |replica: &Replica| replica.name.clone();
        let mut waiting_for: Vec<_> = match &entry.stage {
            Stage::FirstLoad { replica, .. } => vec![replica.clone()],
            Stage::Swapping(handover) if !handover.done.contains(&handover.turn) => {
                vec![handover.turn.clone()]
            }
            Stage::Retiring { since } => self.fleet.behind(*since).map(name).collect(),
            Stage::Queued | Stage::Serving => Vec::new(),
            _ => self.fleet.lacking(entry).map(name).collect(),
        };
        waiting_for.sort();
        let mut message =
            format!("Version {}: {}", entry.title(), status.message.as_deref().unwrap_or_default());
        if waiting_for.iter().any(|name| !message.contains(name)) {
            message = shortened(&format!("{message}; waiting for {}", waiting_for.join(", ")));
        }
        Progress { state: status.state, message, waiting_for }
    }
}

fn block(status: &mut VersionStatus, gate: SignatureGate) {
    if let SignatureGate::Closed(message) = gate {
        status.state = VersionState::Blocked;
        (status.reason, status.message) = (Some(Reason::BreakingSignature), Some(message));
    }
}

fn bare(version: Version, state: VersionState) -> VersionStatus {
    VersionStatus {
        version,
        state,
        digest: None,
        runtime: None,
        traffic: 0,
        labels: Vec::new(),
        loaded: 0,
        desired: 0,
        reason: None,
        message: None,
        evidence: None,
    }
}

fn withdrawn(withdrawal: &Withdrawal) -> VersionStatus {
    let state = match withdrawal.failure.reason {
        Reason::Withdrawn => VersionState::Withdrawn,
        Reason::Quarantined => VersionState::Quarantined,
        _ => VersionState::Failed,
    };
    VersionStatus {
        digest: Some(withdrawal.digest.clone()),
        runtime: withdrawal.only_with.as_ref().and_then(Runtime::name_unless_default),
        reason: Some(withdrawal.failure.reason),
        message: Some(withdrawal.failure.message.clone()),
        ..bare(withdrawal.version, state)
    }
}

fn uploading(listed: &Listed) -> VersionStatus {
    let message = listed.incomplete.as_deref().map(shortened);
    VersionStatus { message, ..bare(listed.version, VersionState::Uploading) }
}
