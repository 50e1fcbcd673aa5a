//! Checks, without reading the planner's record, that under `rollout` no bytes become the default unless they
//! passed, were named, or were the model's only version when it began.

use std::collections::{BTreeMap, BTreeSet};

use baton_rollout::*;

use crate::world::{Kind, Storage};

#[derive(Default)]
pub struct Auditor {
    /// Every digest that has rightly been routed to. No replica may answer a default request with another.
    pub routed: BTreeSet<String>,
    passed: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    /// Bytes that were withdrawn only for differing from a newer version that had been deleted.
    doubted: BTreeSet<String>,
    /// Each entry's id with a step that it has been in, and the checks at the time.
    steps: BTreeSet<(String, String, String)>,
    claims: BTreeMap<(String, Version), Claim>,
    /// The numbers that were alone in storage before anything served, or next after one that cannot load.
    alone: BTreeSet<Version>,
    began_with_several: bool,
    has_seen_history: bool,
    has_served: bool,
}

/// The bytes that a number in the spec may have meant.
#[derive(Default)]
struct Claim {
    digests: BTreeSet<String>,
    has_matched: bool,
    pin: Option<String>,
}

impl Auditor {
    /// Nobody can be held to what is no longer written anywhere.
    pub fn lose_record(&mut self) {
        let Self { routed, passed, .. } = std::mem::take(self);
        *self = Self { routed, passed, ..Self::default() };
    }

    /// `any_ready` is false if nothing serves, whatever `last` says.
    pub fn audit(&mut self, intent: &Intent, storage: &Storage, any_ready: bool, last: &Plan, next: &Plan) {
        self.widen_claims(intent, storage, last);
        self.watch_beginning(intent, storage);
        for entry in next.serving() {
            if intent.rollout.as_ref().is_some_and(|rollout| self.has_just_passed(rollout, last, entry)) {
                self.withdrawn.remove(entry.digest.as_ref().unwrap());
                self.doubted.remove(entry.digest.as_ref().unwrap());
                self.passed.extend(entry.digest.clone());
            }
        }
        for entry in next.routes.default.iter().filter_map(|share| next.serving_entry(share.version)) {
            let digest = entry.digest.clone().unwrap();
            if let Some(rollout) = &intent.rollout
                && last.stable().is_none_or(|old| old.digest != entry.digest)
                && next.routes.default.len() == 1
            {
                assert!(
                    self.may_lead(rollout, last.stable().filter(|_| any_ready), entry)
                        && (!any_ready || self.suits_callers(intent, last, next, entry))
                        && (self.has_served || self.has_seen_history),
                    "{entry:#?} got past {intent:#?}\n{last:#?}"
                );
                self.withdrawn.remove(&digest);
                self.doubted.remove(&digest);
            }
            self.routed.insert(digest);
            self.has_served = true;
        }
        let is_new = |it: &&Withdrawal| last.record.withdrawals.iter().all(|old| old.at != it.at);
        let verdicts = next.record.withdrawals.iter().filter(|it| it.is_verdict() && it.only_with.is_none());
        for verdict in verdicts.filter(is_new) {
            let is_deleted =
                |version| storage.down || storage.looks_empty || !storage.versions.contains_key(&version);
            let went_back =
                next.stable().is_some_and(|it| verdict.version < it.version && is_deleted(it.version));
            // Who gave a verdict that comes from the history, or under another number, is not known here.
            let is_copy = last.entries.iter().all(|it| it.digest.as_ref() != Some(&verdict.digest));
            let is_doubt = if is_copy { verdict.against_deleted } else { went_back };
            if is_doubt { &mut self.doubted } else { &mut self.withdrawn }.insert(verdict.digest.clone());
        }
        for entry in &next.entries {
            if let (Stage::Trial(trial), Some(rollout)) = (&entry.stage, &intent.rollout) {
                self.steps.insert(step_of(entry, &trial.step, rollout));
            }
        }
        for ((_, version), claim) in &mut self.claims {
            let is_loaded = |it: &Entry| it.version == *version && it.is_candidate() && it.digest.is_some();
            let fits =
                |it: &Entry| it.digest.iter().all(|d| d.starts_with(claim.pin.as_deref().unwrap_or("")));
            let is_default =
                |it: &&Entry| it.version == *version && last.stable().is_none_or(|old| old.id != it.id);
            claim.has_matched |= next.entries.iter().any(|it| is_loaded(it) && fits(it))
                || next.stable().filter(is_default).is_some_and(fits);
        }
    }

    fn watch_beginning(&mut self, intent: &Intent, storage: &Storage) {
        if self.has_served || storage.down || storage.looks_empty || storage.versions.is_empty() {
            return;
        }
        self.has_seen_history |= storage.history.is_none() || !storage.history_is_damaged;
        if intent.rollout.is_none() {
            return;
        }
        self.began_with_several |= self.alone.is_empty() && storage.versions.len() > 1;
        if storage.versions.len() == 1 && !self.began_with_several {
            self.alone.extend(storage.versions.keys());
        }
        let loads = |kind| ![Kind::Corrupt, Kind::Crashing, Kind::Huge].contains(&kind);
        for first in self.alone.clone() {
            for (version, (_, bytes)) in storage.versions.range(first..) {
                self.alone.insert(*version);
                if loads(bytes.kind) {
                    break;
                }
            }
        }
    }

    /// New bytes need the signature of the default version, or of one that the same round went back to.
    fn suits_callers(&self, intent: &Intent, last: &Plan, next: &Plan, entry: &Entry) -> bool {
        let breaks = |entry: &Entry| entry.digest.as_ref().is_some_and(|it| it.ends_with("Breaking"));
        let has_led = |entry: &&Entry| entry.digest.as_ref().is_some_and(|it| self.routed.contains(it));
        let Some(old) = last.stable() else { return true };
        let went_back_to = next.entries.iter().filter(has_led).filter(|it| last.entry(&it.id) != Some(it));
        intent.allow_breaking_changes
            || has_led(&entry)
            || ["Promote", "Approve", "Specific", "Label"].iter().any(|field| self.names(field, entry))
            || went_back_to.chain([old]).any(|old| breaks(old) == breaks(entry))
    }

    fn widen_claims(&mut self, intent: &Intent, storage: &Storage, last: &Plan) {
        let mut earlier = std::mem::take(&mut self.claims);
        let labelled = intent.versions.labels.values().filter(|_| intent.rollout.is_some());
        for (field, version) in intent.namings().chain(labelled.map(|it| (NamingField::Label, *it))) {
            let (key, pin) =
                ((format!("{field:?}"), version), intent.versions.digest_of(version).map(String::from));
            let mut claim = earlier.remove(&key).unwrap_or_default();
            claim.has_matched &= std::mem::replace(&mut claim.pin, pin.clone()) == pin;
            if !claim.has_matched {
                claim.digests.extend(storage.versions.get(&version).map(|(_, bytes)| bytes.digest()));
                let held = last.entries.iter().filter(|it| it.version == version);
                claim.digests.extend(held.filter_map(|it| it.digest.clone()));
            }
            self.claims.insert(key, claim);
        }
    }

    fn names(&self, field: &str, entry: &Entry) -> bool {
        let claim = self.claims.get(&(field.into(), entry.version));
        claim.is_some_and(|claim| claim.digests.contains(entry.digest.as_ref().unwrap()))
    }

    fn is_approved(&self, rollout: &Rollout, entry: &Entry) -> bool {
        !rollout.require_approval || self.names("Approve", entry)
    }

    fn has_just_passed(&self, rollout: &Rollout, last: &Plan, entry: &Entry) -> bool {
        let shadow =
            rollout.shadow.iter().map(|it| Step::Shadow { percent: it.percent, outputs: it.outputs.clone() });
        let canary = rollout.canary.iter().flat_map(|it| &it.steps).map(|&percent| Step::Canary { percent });
        let was_checked =
            shadow.chain(canary).all(|step| self.steps.contains(&step_of(entry, &step, rollout)));
        let was_on_trial = last.entry(&entry.id).is_some_and(|it| matches!(it.stage, Stage::Trial(_)));
        was_on_trial && was_checked && self.is_approved(rollout, entry)
    }

    fn may_lead(&self, rollout: &Rollout, serving: Option<&Entry>, entry: &Entry) -> bool {
        let digest = entry.digest.as_ref().unwrap();
        let has_checks = rollout.shadow.is_some() || rollout.canary.is_some();
        let is_named = |field| self.names(field, entry);
        let on_its_own = match serving {
            Some(old) => {
                is_named("Specific") && entry.version < old.version && self.is_approved(rollout, entry)
            }
            None => is_named("Approve") || is_named("Specific") || self.alone.contains(&entry.version),
        };
        let has_nothing_to_pass = !self.routed.is_empty() && !has_checks && self.is_approved(rollout, entry);
        let has_passed = self.passed.contains(digest) || self.routed.contains(digest);
        let is_withdrawn =
            self.withdrawn.contains(digest) || (self.doubted.contains(digest) && !is_named("Specific"));
        is_named("Promote") || (!is_withdrawn && (on_its_own || has_passed || has_nothing_to_pass))
    }
}

fn step_of(entry: &Entry, step: &Step, rollout: &Rollout) -> (String, String, String) {
    (entry.id.clone(), format!("{step:?}"), format!("{:?} {:?}", rollout.shadow, rollout.canary))
}
