//! The version that goes first when none serves, or when the default has to be given up. Newer ones are then
//! checked against it.

use std::collections::BTreeMap;

use super::{
    Gate, Selection,
    gate::Subject,
    precision,
    selection::{Want, policy},
};
use crate::{Basis, Listed, Version};

pub(super) struct Anchor {
    pub version: Version,
    /// The entry's id.
    pub target: String,
    pub basis: Basis,
}

impl Selection {
    pub(super) fn choose_anchor(&mut self, gate: Gate<'_>, listed: &BTreeMap<Version, &Listed>) {
        for version in self.prospects(gate, listed) {
            let Some(files) = listed.get(&version).copied() else { continue };
            let want = self.wants.iter().find(|want| want.version == version);
            let (is_wanted, by_policy) = (want.is_some(), want.is_some_and(|want| want.by_policy));
            let runtime = precision::runtime_for(gate, version, Some(files), by_policy);
            let mut probe = Self::default();
            let target = probe.resolve(gate, version, Some(files), &runtime);
            // The plan has to remember a failure, or it would try the same files for ever.
            self.candidates.extend(probe.candidates.iter().filter(|it| it.has_failed()).cloned());
            let Some(target) = target else { continue };
            let held = gate.plan.entry(&target);
            let digest = held.and_then(|it| it.digest.as_deref()).or(gate.plan.digest_of(files));
            let subject = Subject { version, digest, runtime: held.map_or(&runtime, |it| &it.runtime) };
            if let Some(basis) = basis(gate, subject) {
                self.candidates.extend(probe.candidates);
                if !is_wanted {
                    self.wants.push(Want { version, by_policy, target: Some(target.clone()) });
                }
                self.anchor = Some(Anchor { version, target, basis });
                return;
            }
        }
    }

    /// The versions to try, best first. Empty if no anchor is needed.
    fn prospects(&self, gate: Gate<'_>, listed: &BTreeMap<Version, &Listed>) -> Vec<Version> {
        let Gate { intent, plan, .. } = gate;
        let top = self.by_policy().find(|want| want.target.is_some()).map(|want| want.version);
        let passed = plan.record.passes.iter().rev().map(|pass| pass.version);
        match (&intent.rollout, plan.stable()) {
            (None, Some(_)) => Vec::new(),
            // The last default gives a newer version a signature to match, or stands in for a missing one.
            (None, None) => {
                let last = gate.last_default();
                let needs_check = |top| Some(top) > last && !intent.holds(top);
                let is_needed = !intent.allow_breaking_changes && intent.traffic.is_empty();
                Vec::from_iter(last.filter(|_| is_needed && top.is_none_or(needs_check)))
            }
            (Some(_), Some(stable)) if gate.is_withdrawn(stable.subject()) => {
                top.into_iter().chain(passed).collect()
            }
            (Some(_), Some(stable))
                if listed.contains_key(&stable.version) || top == Some(stable.version) =>
            {
                Vec::new()
            }
            (Some(_), Some(_)) => {
                let specific = policy(gate).specific;
                let is_selected = |version: &Version| specific.is_empty() || specific.contains(version);
                top.into_iter().chain(passed.filter(is_selected)).collect()
            }
            (Some(_), None) => {
                // The oldest goes first, which leaves the others to be checked.
                let mut named: Vec<_> = intent.namings().map(|(_, version)| version).collect();
                named.sort_unstable();
                let may_skip_ahead = |top: &Version| {
                    let runtime = precision::runtime_for(gate, *top, listed.get(top).copied(), true);
                    let digest = listed.get(top).and_then(|files| plan.digest_of(files));
                    gate.clearance(Subject { version: *top, digest, runtime: &runtime }).is_some()
                };
                top.filter(may_skip_ahead)
                    .into_iter()
                    .chain(passed)
                    .chain(named)
                    .chain(plan.began_with)
                    .collect()
            }
        }
    }
}

fn basis(gate: Gate<'_>, subject: Subject<'_>) -> Option<Basis> {
    let Gate { intent, plan, .. } = gate;
    if intent.rollout.is_none() {
        let last = plan.record.passes.last()?;
        return subject.digest.is_none_or(|digest| digest == last.digest).then_some(last.basis);
    }
    gate.clearance(subject).or_else(|| {
        if plan.stable().is_some() || gate.is_withdrawn(subject) {
            None
        } else if intent.namings().any(|(field, _)| gate.is_named_by(field, subject)) {
            Some(Basis::Named)
        } else {
            (plan.began_with == Some(subject.version)).then_some(Basis::First)
        }
    })
}
