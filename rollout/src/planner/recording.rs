//! Keeps the record in step with the spec, with storage and with the default route.

use std::collections::BTreeMap;

use super::Round;
use crate::{Basis, Entry, Naming, NamingField, Sighting, Version};

impl Round<'_> {
    pub(super) fn open_record(&mut self) {
        self.plan.record = self.plan.record_with_default();
        // The history may be other clusters' too, so it only stands in for a record that is lost.
        if let Some(history) = self.listing.and_then(|listing| listing.history.as_ref())
            && self.plan.record.is_blank()
            && !history.record.is_blank()
        {
            self.plan.record = self.plan.record.merged(&history.record);
        }
        // A verdict that does not say which checks gave it is taken to be from the present ones.
        let judges = self.gate().judges();
        for withdrawal in self.plan.record.withdrawals.iter_mut().filter(|it| it.is_verdict()) {
            withdrawal.judged_by = withdrawal.judged_by.take().or_else(|| judges.clone());
        }
        self.spend_earlier_numbers();
    }

    /// Where no record was kept, the numbers in the spec may have been used long ago. One whose version serves
    /// stands for those bytes, and an `approve` or a `promote` that the default has overtaken stands for none.
    fn spend_earlier_numbers(&mut self) {
        let Some(pass) = self.plan.record.passes.iter_mut().rfind(|it| it.basis == Basis::Inferred) else {
            return;
        };
        // The later time makes it replace any copy that has reached the history.
        (pass.basis, pass.at) = (Basis::Served, pass.at.saturating_add(1));
        let (default, digest) = (pass.version, pass.digest.clone());
        for (field, version) in self.intent.bound_numbers() {
            let held = || self.plan.entries.iter().filter(|entry| entry.version == version);
            let spent_on = match self.plan.serving_entry(version) {
                _ if held().any(Entry::is_candidate) => None,
                Some(serving) => serving.digest.clone(),
                None if version == default => Some(digest.clone()).filter(|digest| !digest.is_empty()),
                None => {
                    let lets_through = matches!(field, NamingField::Approve | NamingField::Promote);
                    (lets_through && version < default).then(String::new)
                }
            };
            let namings = &mut self.plan.record.namings;
            match namings.iter_mut().find(|it| (it.field, it.version) == (field, version)) {
                Some(naming) => naming.digest = naming.digest.take().or(spent_on),
                None => namings.extend(spent_on.map(|digest| {
                    let precision = self.intent.runtime.precision;
                    Naming { field, version, digest: Some(digest), precision, at: self.now }
                })),
            }
        }
    }

    /// Ties each number in the spec to the first bytes that it matches.
    pub(super) fn bind_namings(&mut self) {
        let mut namings = Vec::<Naming>::new();
        for (field, version) in self.intent.bound_numbers() {
            let is_it = |naming: &&Naming| (naming.field, naming.version) == (field, version);
            if namings.iter().any(|it| is_it(&it)) {
                continue;
            }
            let pin = self.intent.versions.digest_of(version).unwrap_or_default();
            let fits = |digest: &String| digest.starts_with(pin);
            let known = self.plan.record.namings.iter().find(is_it);
            let known = known.filter(|naming| naming.digest.as_ref().is_none_or(fits));
            let digest =
                known.and_then(|it| it.digest.clone()).or_else(|| self.first_match(version).filter(fits));
            let (precision, at) =
                known.map_or((self.intent.runtime.precision, self.now), |it| (it.precision, it.at));
            if known.is_some() || digest.is_some() {
                namings.push(Naming { field, version, digest, precision, at });
            }
        }
        self.plan.record.namings = namings;
    }

    /// The bytes that someone who writes `version` now is looking at.
    fn first_match(&self, version: Version) -> Option<String> {
        let listed = self.listing.and_then(|listing| listing.find(version));
        let is_current = |fingerprint: &String| listed.is_none_or(|it| it.fingerprint == *fingerprint);
        let mut candidates = self.plan.entries.iter().filter(|it| it.version == version && it.is_candidate());
        let loaded = candidates.find_map(|entry| entry.digest.clone());
        let mut withdrawals = self.plan.record.withdrawals.iter().filter(|_| listed.is_some());
        let withdrawn = withdrawals.rfind(|it| it.version == version && is_current(&it.fingerprint));
        let serving = self.plan.serving_entry(version).filter(|it| is_current(&it.fingerprint));
        loaded.or(withdrawn.map(|it| it.digest.clone())).or(serving.and_then(|it| it.digest.clone()))
    }

    /// Notes the default version as a pass. Withdrawn bytes that serve only because they were named with no
    /// `rollout` stay withdrawn.
    pub(super) fn record_default(&mut self, bases: &BTreeMap<String, Basis>) {
        let Some(stable) = self.plan.stable().cloned() else { return };
        let basis = bases.get(&stable.id).copied().unwrap_or(Basis::Served);
        if basis == Basis::Forced || !self.gate().is_withdrawn(stable.subject()) {
            self.plan.record.pass(&stable, basis, self.now);
        }
    }

    pub(super) fn note_sighting(&mut self, entry: &Entry, digest: &str) {
        // Otherwise nothing turns on the digest, and the plan need not be written for it.
        let matters =
            self.intent.rollout.is_some() || self.plan.stable().is_none() || entry.expected.is_some();
        let sighting = Sighting {
            version: entry.version,
            fingerprint: entry.fingerprint.clone(),
            digest: digest.into(),
        };
        if matters && !self.plan.sightings.contains(&sighting) {
            self.plan.sightings.retain(|it| it.version != entry.version);
            self.plan.sightings.push(sighting);
        }
    }

    pub(super) fn forget_sightings(&mut self) {
        let Some(listing) = self.listing else { return };
        let mut sightings = std::mem::take(&mut self.plan.sightings);
        sightings.retain(|Sighting { version, fingerprint, digest }| {
            let is_listed =
                listing.versions.iter().any(|it| it.version == *version && it.fingerprint == *fingerprint);
            let is_of_use = self.intent.names(*version)
                || self.intent.versions.digest_of(*version).is_some()
                || self.plan.entries.iter().any(|entry| entry.version == *version)
                || self.plan.record.passes.iter().any(|pass| pass.version == *version)
                || self.plan.record.withdrawals.iter().any(|withdrawal| withdrawal.digest == *digest);
            is_listed && is_of_use
        });
        self.plan.sightings = sightings;
    }
}
