//! What the reports teach the plan: digests, failures and crashes.

use super::{Round, fleet::is_digest, gate::Subject};
use crate::{Entry, EventKind, Failure, LoadState, MAX_VERSIONS, Reason, Stage, Withdrawal};

impl Round<'_> {
    pub(super) fn absorb(&mut self) {
        self.forget_lost_incumbents();
        for entry in self.plan.entries.clone().iter().filter(|entry| entry.is_candidate()) {
            if let Some((digest, failure)) = self.fatal_crash(entry) {
                self.withdraw(entry, &digest, failure);
            } else {
                self.hear_loader(entry);
            }
        }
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
            } else if count >= self.plan.crashes_allowed(&crash.digest, &entry.runtime) {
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
        if let (None, Some(digest)) = (&entry.digest, replica.digest(entry)) {
            self.note_sighting(entry, digest);
            if self.recognise(entry, digest) {
                return;
            }
            // A replica loads withdrawn bytes only if the plan asks for them by digest.
            if self.plan.record.against(entry.version, digest, &entry.runtime).any(Withdrawal::is_verdict) {
                next.digest = Some(digest.to_owned());
            }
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
        let subject = Subject { digest: Some(digest), ..entry.subject() };
        let Some(earlier) = self.gate().bar(subject).cloned() else { return false };
        let fingerprint = entry.fingerprint.clone();
        self.turn_away(entry, Withdrawal { version: entry.version, fingerprint, ..earlier });
        true
    }

    /// Removes a candidate and remembers why.
    pub(super) fn withdraw(&mut self, entry: &Entry, digest: &str, failure: Failure) {
        let is_proven = self.plan.serving().any(|serving| serving.digest.as_deref() == Some(digest))
            || self.plan.record.passes.iter().any(|pass| pass.digest == digest);
        let is_deleted = |stable: &Entry| self.listing.is_none_or(|it| it.find(stable.version).is_none());
        let is_weak = |earlier: &Withdrawal| earlier.against_deleted || !earlier.is_verdict();
        let against_deleted = failure.reason == Reason::Withdrawn
            && self.plan.stable().is_some_and(|stable| entry.version < stable.version && is_deleted(stable))
            && !self.intent.versions.specific.contains(&entry.version)
            && self.plan.record.against(entry.version, digest, &entry.runtime).all(is_weak);
        let withdrawal = Withdrawal {
            version: entry.version,
            fingerprint: entry.fingerprint.clone(),
            digest: digest.to_owned(),
            only_with: is_proven.then(|| entry.runtime.clone()),
            judged_by: self.gate().judges().filter(|_| failure.reason == Reason::Withdrawn),
            against_deleted,
            failure,
            at: self.plan.record.after(self.now),
        };
        self.turn_away(entry, withdrawal);
    }

    fn turn_away(&mut self, entry: &Entry, withdrawal: Withdrawal) {
        self.remove(&entry.id);
        let kind = match withdrawal.failure.reason {
            Reason::Withdrawn => EventKind::Withdrawn,
            Reason::Quarantined => EventKind::Quarantined,
            _ => EventKind::LoadFailed,
        };
        let mut message = format!("Version {}: {}", entry.title(), withdrawal.failure);
        if let Some(oldest) = self.plan.record.withdraw(withdrawal) {
            message +=
                &format!(". A plan holds {MAX_VERSIONS} withdrawals, so version {oldest}'s is forgotten");
        }
        self.tell(kind, entry.version, message);
    }
}
