//! Points the routes at entries that are loaded everywhere, and retires what nothing needs.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Round, Selection};
use crate::{Entry, EventKind, Intent, Plan, Share, Stage, Swap, Version};

impl Round<'_> {
    /// If the user goes back while nothing serves, replicas must not wake on the versions that were left, nor
    /// on a withdrawn one once `rollout` is back. They start afresh from the record instead. A label that goes
    /// back only waits for its version.
    pub(super) fn abandon_routes_left_behind(&mut self) {
        let Intent { versions, traffic, .. } = self.intent;
        let routes = &self.plan.routes;
        let newest = match traffic.is_empty() {
            true => versions.specific.iter().copied().max(),
            false => traffic.iter().filter(|share| share.percent > 0).map(|share| share.version).max(),
        };
        // What is missing or has failed is no place to go back to, and the routes may lead to the last good copy.
        let is_there = |version: Version| {
            self.listing.is_none_or(|listing| listing.find(version).is_some())
                && !self.plan.entries.iter().any(|entry| entry.version == version && entry.has_failed())
        };
        let is_left =
            |routed: Version, wanted: Option<Version>| wanted.is_some_and(|it| it < routed && is_there(it));
        let goes_back = routes.default.iter().any(|share| is_left(share.version, newest));
        let mut labels = routes.labels.clone();
        labels.retain(|label, routed| !is_left(*routed, versions.labels.get(label).copied()));
        let is_withdrawn = self.intent.rollout.is_some()
            && self.plan.stable().map(Entry::subject).is_some_and(|stable| {
                self.gate().is_withdrawn(stable) && self.gate().clearance(stable).is_none()
            });
        let is_asleep = !self.fleet.any_ready() && self.plan.serving().all(|it| self.fleet.loaded(it) == 0);
        if (goes_back || is_withdrawn) && is_asleep {
            self.plan.record = self.plan.record_with_default();
            (self.plan.entries, self.plan.routes) = Default::default();
        } else if is_asleep {
            self.plan.routes.labels = labels;
        }
    }

    pub(super) fn route(&mut self, selection: &Selection) {
        settle(&mut self.plan, self.intent, selection, self.number);
        // Under resource-preserving, replicas route on their own and have nothing to agree on.
        let at_once = self.plan.swap == Swap::ResourcePreserving;
        for entry in self.plan.entries.clone() {
            if let Stage::Retiring { since } = entry.stage
                && (at_once || self.fleet.behind(since).next().is_none())
            {
                self.remove(&entry.id);
                let replaced = self.plan.serving_entry(entry.version).is_some();
                let copy = if replaced { "the old copy of " } else { "" };
                let message = format!("Unloading {copy}version {}", entry.title());
                self.tell(EventKind::Unloaded, entry.version, message);
            }
        }
    }
}

/// Makes `entry` the one that answers for its version, as of plan `number`.
pub(super) fn promote(plan: &mut Plan, entry: &Entry, number: u64) {
    for held in &mut plan.entries {
        if held.id == entry.id {
            held.stage = Stage::Serving;
        } else if held.version == entry.version && held.stage == Stage::Serving {
            held.stage = Stage::Retiring { since: number };
        }
    }
}

/// Moves the routes as far towards the intent as the serving entries allow, and retires the others.
pub(super) fn settle(plan: &mut Plan, intent: &Intent, selection: &Selection, number: u64) {
    let previous = plan.routes.main_version();
    plan.routes.default = default_route(plan, intent, selection);
    let answers = |version: &Version| {
        let mut entries = plan.entries.iter().filter(|entry| entry.version == *version);
        entries.any(|entry| matches!(entry.stage, Stage::Serving | Stage::Trial(_)))
    };
    let place = |(label, wanted): (&String, &Version)| {
        let version =
            [Some(*wanted), plan.routes.labels.get(label).copied()].into_iter().flatten().find(answers);
        Some((label.clone(), version?))
    };
    plan.routes.labels = intent.versions.labels.iter().filter_map(place).collect();

    let mut needed: BTreeSet<_> = selection.wants.iter().map(|want| want.version).collect();
    needed.extend(plan.routes.default.iter().map(|share| share.version));
    needed.extend(plan.routes.labels.values());
    needed.extend(stand_ins(plan, selection, previous));
    for entry in &mut plan.entries {
        if entry.stage == Stage::Serving && !needed.contains(&entry.version) {
            entry.stage = Stage::Retiring { since: number };
        }
    }
}

/// The versions that the policy has dropped and that stay: one for each of its versions not yet serving.
fn stand_ins(plan: &Plan, selection: &Selection, previous: Option<Version>) -> Vec<Version> {
    let missing = selection.by_policy().filter(|want| plan.serving_entry(want.version).is_none()).count();
    let dropped = |version: &Version| selection.by_policy().all(|want| want.version != *version);
    let mut versions: Vec<_> = plan.serving().map(|entry| entry.version).filter(dropped).collect();
    versions.sort_by_key(|version| Reverse((Some(*version) == previous, *version)));
    versions.truncate(missing);
    versions
}

fn default_route(plan: &Plan, intent: &Intent, selection: &Selection) -> Vec<Share> {
    let serves = |share: &Share| plan.serving_entry(share.version).is_some();
    let last = Some(&plan.routes.default).filter(|last| !last.is_empty() && last.iter().all(serves));
    let split: Vec<_> = intent.traffic.iter().filter(|share| share.percent > 0).copied().collect();
    if !split.is_empty() {
        let mut loaded: Vec<_> = split.iter().copied().filter(serves).collect();
        if let Some(last) = last.filter(|_| loaded.len() < split.len()) {
            return last.clone();
        }
        let spare = 100 - loaded.iter().map(|share| share.percent).sum::<u32>();
        if let Some(largest) = loaded.iter_mut().max_by_key(|share| share.percent) {
            largest.percent += spare;
            return loaded;
        }
    }
    let previous = plan.stable().map(|stable| stable.version);
    // This is the one place where a version becomes the default, so the record has the last word here.
    let may_lead = |version: &Version| {
        let is_cleared = |entry: &Entry| intent.rollout.is_none() || selection.basis(&entry.id).is_some();
        plan.serving_entry(*version).is_some_and(is_cleared)
    };
    let mut wanted = selection.by_policy().map(|want| want.version).peekable();
    let top = wanted.peek().copied();
    let newest = wanted.find(may_lead);
    let version = match &selection.anchor {
        Some(anchor) => Some(anchor.version).filter(may_lead).or(previous),
        None if newest.is_some() && newest == top => newest,
        // Until the newest wanted version serves, the default does not fall back to an older one.
        None => newest.max(previous),
    };
    let version = version.or_else(|| plan.serving().map(|entry| entry.version).filter(may_lead).max());
    version.map(|version| Share { version, percent: 100 }).into_iter().collect()
}
