//! What the reports teach the plan: digests, failures and crashes.

use super::{Round, fleet::is_digest, precision};
use crate::{Entry, EventKind, Failure, LoadState, MAX_VERSIONS, Reason, Rollout, Stage, Withdrawal};

const CRASHES_TO_QUARANTINE: u32 = 2;

impl Round<'_> {
    pub(super) fn absorb(&mut self) {
        self.lift_withdrawals();
        self.retry_runtimes();
        self.forget_lost_incumbents();
        for entry in self.plan.entries.clone().iter().filter(|entry| entry.is_candidate()) {
            if let Some((digest, failure)) = self.fatal_crash(entry) {
                self.withdraw(entry, &digest, failure);
            } else {
                self.hear_loader(entry);
            }
        }
    }

    /// The user overrules a verdict by forcing the version, or by naming it with no rollout left to judge it.
    fn lift_withdrawals(&mut self) {
        let overruled = |withdrawal: &&Withdrawal| {
            let precision = withdrawal.only_with.as_ref().map(|it| it.precision).unwrap_or_default();
            withdrawal.failure.reason == Reason::Withdrawn
                && match precision::rollout_for(self.intent, &self.plan, precision) {
                    Some(rollout) => rollout.promote == Some(withdrawal.version),
                    None => self.intent.names(withdrawal.version),
                }
        };
        let lifted: Vec<_> =
            self.plan.withdrawals.iter().filter(overruled).map(|it| it.digest.clone()).collect();
        self.plan.withdrawals.retain(|withdrawal| !lifted.contains(&withdrawal.digest));
    }

    /// A runtime is judged again once the checks change, as when an output is given a tolerance.
    fn retry_runtimes(&mut self) {
        if let Some(judges) = self.judges() {
            self.plan.withdrawals.retain(|it| it.judged_by.as_ref().is_none_or(|old| *old == judges));
        }
    }

    fn judges(&self) -> Option<String> {
        self.intent.rollout.as_ref().and_then(Rollout::judges)
    }

    /// With no ready replica, an incumbent whose bytes are gone would keep every replica unready for ever.
    fn forget_lost_incumbents(&mut self) {
        let fleet = self.fleet;
        if fleet.any_ready() || self.listing.is_none() {
            return;
        }
        let gone =
            |failure: Failure| matches!(failure.reason, Reason::SourceChanged | Reason::VersionNotFound);
        self.plan.entries.retain(|entry| {
            entry.stage != Stage::Serving
                || fleet.loaded(entry) > 0
                || !fleet.failures(entry).any(|(_, failure)| gone(failure))
        });
        if self.plan.stable().is_none() {
            self.plan.lost_version = self.plan.routes.main_version().or(self.plan.lost_version);
            self.plan.routes.default.clear();
        }
    }

    fn fatal_crash(&self, entry: &Entry) -> Option<(String, Failure)> {
        let mut count = 0u32;
        for replica in self.fleet.0 {
            let mut crashes = replica.report.iter().flat_map(|report| &report.crashes);
            let Some(crash) = crashes.find(|it| it.id == entry.id && is_digest(&it.digest)) else { continue };
            count = count.saturating_add(crash.count);
            let failure = if replica.oom_killed {
                let advice = "raise the memory limit, or set swap: ResourcePreserving";
                let message = format!("{} ran out of memory while loading it; {advice}", replica.name);
                Failure::new(Reason::InsufficientMemory, message)
            } else if count >= CRASHES_TO_QUARANTINE {
                let message = format!(
                    "quarantined: loading it crashed the server {count} times, last on {}; publish other bytes",
                    replica.name
                );
                Failure::new(Reason::Quarantined, message)
            } else {
                continue;
            };
            return Some((crash.digest.clone(), failure));
        }
        None
    }

    /// Takes in what the one replica that is loading `entry` has found.
    fn hear_loader(&mut self, entry: &Entry) {
        let mut next = entry.clone();
        let (name, failed) = match &mut next.stage {
            Stage::FirstLoad { replica, failed, .. } => (&*replica, failed),
            Stage::Swapping(handover) => (&handover.turn, &mut handover.failed),
            _ => return,
        };
        let Some(replica) = self.fleet.get(name) else { return };
        if let (None, Some(digest)) = (&entry.digest, replica.digest(entry))
            && self.recognise(entry, digest)
        {
            return;
        }
        if replica.has_loaded(entry) {
            *failed = false;
            next.digest = replica.digest(entry).map(str::to_owned);
        } else if let Some(failure) = replica.failure(entry) {
            if !std::mem::replace(failed, true) {
                let message = format!("Version {} failed to load on {name}: {failure}", entry.title());
                self.tell(EventKind::LoadFailed, entry.version, message);
            }
        } else if let Stage::Swapping(handover) = &entry.stage
            && handover.failed
            && replica.entry(entry).is_some_and(|it| it.state == LoadState::Fetched)
        {
            // The replica is ready to try again. Another swap may have begun meanwhile.
            *failed = false;
            if handover.done.is_empty() {
                next.stage = Stage::Queued;
            }
        }
        if let Some(held) = self.plan.entries.iter_mut().find(|held| held.id == entry.id) {
            *held = next;
        }
    }

    /// Drops a candidate whose bytes the plan already holds or has withdrawn.
    fn recognise(&mut self, entry: &Entry, digest: &str) -> bool {
        if let Some(twin) = self.plan.twin(entry, digest).map(|twin| twin.id.clone()) {
            self.remove(&entry.id);
            for held in self.plan.entries.iter_mut().filter(|held| held.id == twin) {
                held.fingerprint.clone_from(&entry.fingerprint);
            }
            return true;
        }
        let Some(withdrawal) = self.plan.withdrawal(entry, digest) else { return false };
        self.withdraw(entry, digest, withdrawal.failure.clone());
        true
    }

    /// Removes a candidate and remembers why.
    pub(super) fn withdraw(&mut self, entry: &Entry, digest: &str, failure: Failure) {
        self.remove(&entry.id);
        let kind = match failure.reason {
            Reason::Withdrawn => EventKind::Withdrawn,
            Reason::Quarantined => EventKind::Quarantined,
            _ => EventKind::LoadFailed,
        };
        let mut message = format!("Version {}: {failure}", entry.title());
        let also_serving = self.plan.serving().any(|serving| serving.digest.as_deref() == Some(digest));
        let only_with = also_serving.then(|| entry.runtime.clone());
        let judged_by = self.judges().filter(|_| also_serving && failure.reason == Reason::Withdrawn);
        let withdrawals = &mut self.plan.withdrawals;
        withdrawals
            .retain(|it| (it.version, &*it.digest, &it.only_with) != (entry.version, digest, &only_with));
        withdrawals.push(Withdrawal {
            version: entry.version,
            fingerprint: entry.fingerprint.clone(),
            digest: digest.to_owned(),
            only_with,
            judged_by,
            failure,
        });
        if withdrawals.len() > MAX_VERSIONS {
            let oldest = withdrawals.remove(0).version;
            message +=
                &format!(". A plan holds {MAX_VERSIONS} withdrawals, so version {oldest}'s is forgotten");
        }
        self.tell(kind, entry.version, message);
    }
}
