//! Which entries the user's policy, labels and split ask for.

use std::collections::{BTreeMap, BTreeSet};

use super::precision;
use crate::{
    Entry, Intent, Listed, Listing, MAX_VERSIONS, Plan, Reason, Runtime, Stage, Version, Versions, Withdrawal,
};

#[derive(Default)]
pub(super) struct Selection {
    /// Newest first.
    pub wants: Vec<Want>,
    /// Withdrawals that keep out a version which would otherwise be wanted.
    pub barred: Vec<Withdrawal>,
    /// Whether more versions were asked for than a plan holds.
    pub overflow: bool,
    /// The candidates to hold, whether or not the plan has them yet.
    candidates: Vec<Entry>,
}

pub(super) struct Want {
    pub version: Version,
    /// False if only a label or the split names it. Such a version does not become the default.
    pub by_policy: bool,
    /// The entry that should answer for this version, if any can.
    pub target: Option<String>,
}

impl Selection {
    pub fn new(intent: &Intent, listing: Option<&Listing>, plan: &Plan) -> Self {
        let remembered = if listing.is_none() { remembered(plan) } else { Vec::new() };
        let listed = listing.map_or(&remembered, |listing| &listing.versions);
        let (Some(lost), Some(_)) = (plan.lost_version, &intent.rollout) else {
            return Self::among(intent, listed.iter(), plan);
        };
        // Whatever serves next cannot be checked, so it should be no newer than what served before. Failing
        // that, it should not be a withdrawn version under a new digest, as after an edit to shared labels.
        let older = listed.iter().filter(|it| it.version <= lost || intent.names(it.version));
        let cautious = Self::among(intent, older.clone(), plan);
        if cautious.top().is_some() || older.clone().any(|it| it.incomplete.is_some()) {
            return cautious;
        }
        let withdrawal = |listed: &Listed| {
            plan.withdrawals
                .iter()
                .rfind(|it| it.version == listed.version && it.failure.reason == Reason::Withdrawn)
        };
        let mut selection = Self::among(intent, listed.iter().filter(|it| withdrawal(it).is_none()), plan);
        selection.barred.extend(listed.iter().filter_map(withdrawal).cloned());
        selection
    }

    fn among<'a>(intent: &Intent, listed: impl Iterator<Item = &'a Listed>, plan: &Plan) -> Self {
        let listed: BTreeMap<_, _> = listed.map(|listed| (listed.version, listed)).collect();
        let default = Versions::default();
        let policy = match &plan.stored_policy {
            _ if intent.versions.has_policy() => &intent.versions,
            stored => stored.as_ref().unwrap_or(&default),
        };
        let mut room = match policy {
            Versions { all: true, .. } => usize::MAX,
            Versions { specific, .. } if !specific.is_empty() => 0,
            Versions { latest, .. } => latest.unwrap_or(1) as usize,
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
            let runtime = precision::runtime_for(intent, plan, version, files, by_policy);
            let target = selection.resolve(version, files, &runtime, plan);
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
    /// withdrawn, or else what already serves.
    fn resolve(
        &mut self,
        version: Version,
        listed: Option<&Listed>,
        runtime: &Runtime,
        plan: &Plan,
    ) -> Option<String> {
        let serving = plan.serving_entry(version).map(|entry| entry.id.clone());
        let Some(listed) = listed else { return serving };
        let mut same = plan.entries.iter().filter(|it| it.version == version && it.runtime == *runtime);
        // A loaded candidate outlasts a change to its files, which may turn out to be the same bytes.
        let loaded = same.clone().find(|entry| entry.is_candidate() && entry.digest.is_some());
        if listed.incomplete.is_some() {
            self.candidates.extend(loaded.cloned());
            return loaded.map(|entry| entry.id.clone()).or(serving);
        }
        let fingerprint = &listed.fingerprint;
        let id = entry_id(version, fingerprint, runtime);
        let held =
            same.clone().find(|it| it.fingerprint == *fingerprint).or_else(|| same.find(|it| it.id == id));
        let withdrawal = plan.withdrawals.iter().find(|withdrawal| {
            (withdrawal.version, &withdrawal.fingerprint) == (version, fingerprint)
                && withdrawal.covers(version, runtime)
        });
        let mut entry = match (held, withdrawal) {
            (Some(entry), _) => entry.clone(),
            (None, Some(withdrawal)) => {
                self.barred.push(withdrawal.clone());
                return serving;
            }
            (None, None) => {
                let (fingerprint, runtime) = (String::new(), runtime.clone());
                Entry { id, version, fingerprint, digest: None, runtime, stage: Stage::Queued }
            }
        };
        entry.fingerprint.clone_from(fingerprint);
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
                Some(entry) => entry.fingerprint.clone_from(&candidate.fingerprint),
                None => plan.entries.push(candidate.clone()),
            }
        }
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

/// Ids come from content, so that a plan made afresh names what the replicas already hold.
pub(super) fn entry_id(version: Version, fingerprint: &str, runtime: &Runtime) -> String {
    let text = format!("{fingerprint} {runtime:?}");
    format!("{version}-{:016x}", crate::stable_hash(text.as_bytes()))
}
