//! This replica's part of the plan.

use super::Manager;
use crate::{Entry, Handover, Routes, Stage, Timestamp};

#[derive(Default)]
pub(super) struct Assignment {
    pub entries: Vec<(Entry, Role)>,
    pub routes: Routes,
    /// Whether the replica must stay out of the Service, for a swap that it has yet to finish.
    pub draining: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It must be loaded before the routes are followed.
    Required,
    /// It is loaded once the required entries are.
    Candidate,
    /// It stays if it is loaded.
    Retiring,
    /// Only its files are kept.
    Files,
}

impl Assignment {
    pub fn get(&self, id: &str) -> Option<(&Entry, Role)> {
        self.entries.iter().find(|(entry, _)| entry.id == id).map(|(entry, role)| (entry, *role))
    }

    pub fn required(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|(_, role)| *role == Role::Required).map(|(entry, _)| entry)
    }
}

impl Manager {
    pub(super) fn assignment(&mut self, now: Timestamp) -> Assignment {
        if self.stopping {
            return Assignment::default();
        }
        let (plan, name) = (&self.plan, &self.settings.replica);
        let role = |entry: &Entry| match &entry.stage {
            Stage::Serving => Some(Role::Required),
            Stage::Trial(_)
                if is_labelled(entry, &plan.routes) && plan.serving_entry(entry.version).is_none() =>
            {
                Some(Role::Required)
            }
            Stage::Loading | Stage::Trial(_) => Some(Role::Candidate),
            Stage::FirstLoad { replica, .. } if replica == name => Some(Role::Candidate),
            Stage::Swapping(handover) if handover.turn == *name || handover.done.contains(name) => {
                Some(Role::Files)
            }
            Stage::Retiring { .. } => Some(Role::Retiring),
            // An entry that is wanted again while it retires need not be loaded twice.
            Stage::Queued | Stage::FirstLoad { .. } if entry.digest.is_some() && self.holds(entry) => {
                Some(Role::Retiring)
            }
            _ => None,
        };
        let entries = plan.entries.iter().filter_map(|entry| Some((entry.clone(), role(entry)?))).collect();
        let mut assignment = Assignment { entries, routes: plan.routes.clone(), draining: false };

        let Some((entry, handover)) = self.own_handover() else { return assignment };
        let swapped = self.holds(&entry) || self.swapping || self.table.default.is_empty();
        if handover.drain && handover.turn == self.settings.replica && !swapped {
            assignment.draining = true;
            self.draining_since.get_or_insert(now);
            if self.drained_at() > Some(now) {
                return assignment;
            }
        }
        for (held, role) in &mut assignment.entries {
            if held.id == entry.id {
                *role = Role::Required;
            } else if handover.replaces.contains(&held.id) {
                *role = Role::Files;
            }
        }
        assignment.routes = handover.routes;
        assignment
    }

    /// The swap that this replica has made or can make now. After a failure there is none, which is what
    /// brings the old version back.
    fn own_handover(&self) -> Option<(Entry, Handover)> {
        let name = &self.settings.replica;
        self.plan.entries.iter().find_map(|entry| {
            let Stage::Swapping(handover) = &entry.stage else { return None };
            let slot = self.slots.get(&entry.id);
            let can_begin =
                slot.is_some_and(|slot| slot.has_good_files() && slot.is_worth_loading(entry, &self.plan));
            // A replica that has just started must load the incumbent first, to have a signature to compare with.
            let can_compare = !handover.done.is_empty()
                || handover.compatible_with.as_ref().is_none_or(|id| {
                    self.slots.get(id).is_some_and(|old| old.signature.is_some() || old.failure.is_some())
                });
            let ours = match handover.done.contains(name) {
                true => !self.has_failed(entry),
                false => handover.turn == *name && !handover.failed && can_begin && can_compare,
            };
            ours.then(|| (entry.clone(), handover.clone()))
        })
    }
}

fn is_labelled(entry: &Entry, routes: &Routes) -> bool {
    routes.labels.values().any(|version| *version == entry.version)
}
