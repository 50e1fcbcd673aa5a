//! Which entries the user's policy, labels and split ask for.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gate, anchor::Anchor, gate::Subject, precision, signatures::SignatureGate};
use crate::{
    Basis, Entry, Listed, Listing, MAX_VERSIONS, Plan, Policy, Runtime, Stage, Version, Versions, Withdrawal,
};

#[derive(Default)]
pub(super) struct Selection {
    /// Those of the policy are newest first.
    pub wants: Vec<Want>,
    pub anchor: Option<Anchor>,
    /// Withdrawals that keep out a version which would otherwise be wanted.
    pub barred: Vec<Withdrawal>,
    /// The versions that `versions.digests` keeps out, with the digests that they have.
    pub mismatched: Vec<(Version, String)>,
    /// Whether more versions were asked for than a plan holds.
    pub overflow: bool,
    /// The candidates to hold, whether or not the plan has them yet.
    pub(super) candidates: Vec<Entry>,
    /// Under `rollout`: the entries that may be the default with no more checks, by id.
    cleared: BTreeMap<String, Basis>,
}

pub(super) struct Want {
    pub version: Version,
    /// False if only a label or the split names it. Such a version does not become the default.
    pub by_policy: bool,
    /// The entry that should answer for this version, if any can.
    pub target: Option<String>,
}

impl Selection {
    pub fn new(gate: Gate<'_>, listing: Option<&Listing>) -> Self {
        let Gate { intent, plan, .. } = gate;
        let remembered = if listing.is_none() { remembered(plan) } else { Vec::new() };
        let listed = listing.map_or(&remembered, |listing| &listing.versions);
        let listed: BTreeMap<_, _> = listed.iter().map(|listed| (listed.version, listed)).collect();
        let mut selection = Self::among(gate, &listed);
        if gate.awaits_history(listing) {
            return selection;
        }
        selection.choose_anchor(gate, &listed);
        for entry in plan.entries.iter().filter(|entry| intent.rollout.is_some() && entry.digest.is_some()) {
            let anchor = selection.anchor.as_ref().filter(|anchor| anchor.target == entry.id);
            let basis = anchor.map(|anchor| anchor.basis).or_else(|| gate.clearance(entry.subject()));
            let is_settled = gate.standing(entry.subject()).is_some()
                || gate.default_route_gate(entry.subject()) == SignatureGate::Open;
            selection.cleared.extend(basis.filter(|_| is_settled).map(|basis| (entry.id.clone(), basis)));
        }
        selection
    }

    fn among(gate: Gate<'_>, listed: &BTreeMap<Version, &Listed>) -> Self {
        let (intent, policy) = (gate.intent, policy(gate));
        let mut room = match &policy {
            Policy { all: true, .. } => usize::MAX,
            Policy { specific, .. } if !specific.is_empty() => 0,
            Policy { latest, .. } => latest.unwrap_or(1) as usize,
        };
        let mut named: BTreeSet<_> =
            intent.routed_versions().chain(policy.specific.iter().copied()).collect();
        let versions: BTreeSet<_> = listed.keys().chain(&named).copied().collect();

        let mut selection = Self::default();
        let mut held = 0;
        for version in versions.into_iter().rev() {
            let is_named = named.remove(&version);
            if !is_named && room == 0 {
                continue;
            }
            // The places of named versions are kept free for them.
            if held + if is_named { 0 } else { named.len() } >= MAX_VERSIONS {
                selection.overflow = true;
                continue;
            }
            let candidates = selection.candidates.len();
            let (files, by_policy) =
                (listed.get(&version).copied(), room > 0 || policy.specific.contains(&version));
            let runtime = precision::runtime_for(gate, version, files, by_policy);
            let target = selection.resolve(gate, version, files, &runtime);
            held += usize::from(target.is_some() || selection.candidates.len() > candidates);
            let takes_room = room > 0 && target.is_some() && files.is_some();
            room -= usize::from(takes_room);
            if takes_room || is_named {
                let by_policy = takes_room || policy.specific.contains(&version);
                selection.wants.push(Want { version, by_policy, target });
            }
        }
        selection
    }

    /// The entry that should answer for `version`: what storage holds now unless that has failed or is
    /// kept out, or else what already serves.
    pub(super) fn resolve(
        &mut self,
        gate: Gate<'_>,
        version: Version,
        listed: Option<&Listed>,
        runtime: &Runtime,
    ) -> Option<String> {
        let Gate { intent, plan, .. } = gate;
        // Of what already serves, only a verdict takes the place away, and only while there is a `rollout`.
        let has_lost_its_place = |entry: &Entry| {
            intent.rollout.is_some() && gate.bar(entry.subject()).is_some_and(Withdrawal::is_verdict)
        };
        let serving =
            plan.serving_entry(version).filter(|it| !has_lost_its_place(it)).map(|it| it.id.clone());
        let Some(listed) = listed else { return serving };
        let mut same = plan.entries.iter().filter(|it| it.version == version && it.runtime == *runtime);
        // A loaded candidate outlasts a change to its files, which may turn out to be the same bytes.
        let loaded = same.clone().find(|entry| {
            let is_allowed = gate.bar(entry.subject()).is_none() && gate.fits_pin(entry.subject());
            entry.is_candidate() && entry.digest.is_some() && !entry.has_failed() && is_allowed
        });
        if listed.incomplete.is_some() {
            self.candidates.extend(loaded.cloned());
            return loaded.map(|entry| entry.id.clone()).or(serving);
        }
        let fresh = Entry::queued(version, &listed.fingerprint, runtime.clone());
        let held = same.clone().find(|it| it.fingerprint == listed.fingerprint);
        let mut entry = held.or_else(|| same.find(|it| it.id == fresh.id)).cloned().unwrap_or(fresh);
        let digest = entry.digest.as_deref().or(plan.digest_of(listed));
        let subject = Subject { version, digest, runtime };
        if let Some(digest) = digest.filter(|_| serving.as_ref() != Some(&entry.id)) {
            if let Some(withdrawal) = gate.bar(subject) {
                self.barred.push(Withdrawal { version, ..withdrawal.clone() });
                return serving;
            }
            if !gate.fits_pin(subject) {
                self.mismatched.push((version, digest.to_owned()));
                return serving;
            }
        }
        entry.fingerprint.clone_from(&listed.fingerprint);
        entry.expected =
            intent.versions.digest_of(version).filter(|_| entry.digest.is_none()).map(Into::into);
        if entry.digest.is_none() && !entry.has_failed() {
            self.candidates.extend(loaded.cloned());
        }
        let target = if entry.has_failed() { serving } else { Some(entry.id.clone()) };
        self.candidates.push(entry);
        target
    }

    /// Adds the candidates that the plan lacks, and drops those that are no longer asked for.
    pub fn apply(&self, plan: &mut Plan) {
        plan.entries
            .retain(|entry| !entry.is_candidate() || self.candidates.iter().any(|it| it.id == entry.id));
        for candidate in &self.candidates {
            match plan.entries.iter_mut().find(|entry| entry.id == candidate.id) {
                Some(entry) => {
                    entry.fingerprint.clone_from(&candidate.fingerprint);
                    entry.expected.clone_from(&candidate.expected);
                }
                None => plan.entries.push(candidate.clone()),
            }
        }
    }

    /// Why the entry may be the default under `rollout`, if it may.
    pub fn basis(&self, id: &str) -> Option<Basis> {
        self.cleared.get(id).copied()
    }

    pub fn by_policy(&self) -> impl Iterator<Item = &Want> {
        self.wants.iter().filter(|want| want.by_policy)
    }

    /// The entry that should take the default route.
    pub fn top(&self) -> Option<&str> {
        self.by_policy().find_map(|want| want.target.as_deref())
    }

    /// The wanted entries that are on their way to serving.
    pub fn pending<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = &'a Entry> {
        let targets = self.wants.iter().filter_map(|want| plan.entry(want.target.as_ref()?));
        targets.filter(|entry| entry.stage != Stage::Serving)
    }
}

/// What storage held when it last answered, as far as the plan shows.
fn remembered(plan: &Plan) -> Vec<Listed> {
    let candidates = plan.entries.iter().filter(|entry| entry.is_candidate());
    let listed = |entry: &Entry| Listed {
        version: entry.version,
        fingerprint: entry.fingerprint.clone(),
        incomplete: None,
    };
    plan.serving().chain(candidates).map(listed).collect()
}

/// The user's policy, or else the one in `config.pbtxt`.
pub(super) fn policy(Gate { intent, plan, .. }: Gate<'_>) -> Policy {
    let Versions { latest, all, specific, .. } = &intent.versions;
    match intent.versions.has_policy() {
        true => Policy { latest: *latest, all: *all, specific: specific.clone() },
        false => plan.stored_policy.clone().unwrap_or_default(),
    }
}
