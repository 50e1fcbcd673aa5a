//! Checks, without reading the planner's record, that under `rollout` no bytes become the default unless they
//! passed, were named, or were the model's only version when it began.

use std::collections::{BTreeMap, BTreeSet};

use baton_rollout::*;

use crate::world::Storage;

#[derive(Default)]
pub struct Auditor {
    /// Every digest that has rightly been routed to. No replica may answer a default request with another.
    pub routed: BTreeSet<String>,
    passed: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    claims: BTreeMap<(String, Version), Claim>,
    /// The numbers that were alone in storage before anything served.
    alone: BTreeSet<Version>,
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
        if !self.has_served && storage.versions.len() == 1 {
            self.alone.extend(storage.versions.keys());
        }
        for entry in next.serving() {
            if intent.rollout.as_ref().is_some_and(|rollout| self.has_just_passed(rollout, last, entry)) {
                self.withdrawn.remove(entry.digest.as_ref().unwrap());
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
                    self.may_lead(rollout, last.stable().filter(|_| any_ready), entry),
                    "{entry:#?} got past {intent:#?}\n{last:#?}"
                );
                self.withdrawn.remove(&digest);
            }
            self.routed.insert(digest);
            self.has_served = true;
        }
        let is_new = |it: &&Withdrawal| last.record.withdrawals.iter().all(|old| old.at != it.at);
        let verdicts = next.record.withdrawals.iter().filter(|it| it.is_verdict() && it.only_with.is_none());
        self.withdrawn.extend(verdicts.filter(is_new).map(|it| it.digest.clone()));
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

    fn widen_claims(&mut self, intent: &Intent, storage: &Storage, last: &Plan) {
        let mut earlier = std::mem::take(&mut self.claims);
        for (field, version) in intent.namings() {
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
        let final_step = rollout.canary.as_ref().and_then(|canary| canary.steps.last());
        let ended_its_checks = match last.entry(&entry.id).map(|it| &it.stage) {
            Some(Stage::Trial(Trial { step: Step::Approval, .. })) => true,
            Some(Stage::Trial(Trial { step: Step::Canary { percent }, .. })) => final_step == Some(percent),
            Some(Stage::Trial(Trial { step: Step::Shadow { .. }, .. })) => final_step.is_none(),
            _ => false,
        };
        ended_its_checks && self.is_approved(rollout, entry)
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
        is_named("Promote")
            || (!self.withdrawn.contains(digest) && (on_its_own || has_passed || has_nothing_to_pass))
    }
}
