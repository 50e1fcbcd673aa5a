//! What to unload and what to load, given the assignment.

use super::{
    Action, Manager,
    assignment::{Assignment, Role},
    slot::Slot,
};
use crate::{Entry, LoadState, Swap, Timestamp};

impl Manager {
    pub(super) fn release(&mut self, assignment: &Assignment, now: Timestamp) -> Vec<Action> {
        // Room is made only once the files that will fill it are on disk.
        let on_disk = |entry: &Entry| self.slots.get(&entry.id).is_some_and(Slot::has_good_files);
        let make_room = self.plan.swap == Swap::ResourcePreserving
            && !assignment.routes.default.is_empty()
            && assignment.required().all(on_disk);
        let mut actions = Vec::new();
        for (id, slot) in &mut self.slots {
            let planned = assignment.get(id);
            let wrong_bytes = planned.is_some_and(|(entry, _)| !slot.matches(entry));
            let role = planned.filter(|_| !wrong_bytes).map(|(_, role)| role);
            let routed = self.table.ids().any(|routed| routed == id);
            match slot.state {
                LoadState::Loaded if role.is_some_and(|role| role != Role::Files) => {}
                LoadState::Loaded if routed && !make_room && !wrong_bytes => {}
                LoadState::Loaded => {
                    self.swapping |= routed;
                    slot.enter(LoadState::Unloading, now);
                    actions.push(Action::Unload(id.clone()));
                }
                LoadState::Fetched | LoadState::Failed if role.is_none() => {
                    slot.discard();
                    actions.push(Action::Discard(id.clone()));
                }
                _ => {}
            }
        }
        self.record_transitions();
        self.slots.retain(|_, slot| slot.state != LoadState::Unloaded);
        actions
    }

    pub(super) fn acquire(&mut self, assignment: &Assignment, now: Timestamp) -> Vec<Action> {
        // Candidates wait for the incumbents, so a replica that one has crashed serves before it tries again.
        let settled = assignment.required().all(|entry| self.holds(entry) || self.has_failed(entry));
        let leaving = |(id, slot): (&String, &Slot)| match slot.state {
            LoadState::Unloading => true,
            LoadState::Loading | LoadState::Loaded => {
                assignment.get(id).is_none_or(|(_, it)| it == Role::Files)
            }
            _ => false,
        };
        let has_room = self.plan.swap == Swap::AvailabilityPreserving
            || assignment.routes.default.is_empty()
            || !self.slots.iter().any(leaving);

        let mut actions = Vec::new();
        for (entry, role) in &assignment.entries {
            if *role == Role::Retiring {
                continue;
            }
            let Some(slot) = self.slots.get_mut(&entry.id) else {
                self.slots.insert(entry.id.clone(), Slot::fetching(entry, now));
                actions.push(Action::Fetch(entry.clone()));
                continue;
            };
            slot.forgive_for_swap(entry, now);
            if slot.begin_retry(entry, now) {
                actions.push(Action::Fetch(entry.clone()));
            } else if slot.state == LoadState::Fetched
                && has_room
                && (*role == Role::Required || (*role == Role::Candidate && settled))
                && slot.is_worth_loading(entry, &self.plan)
            {
                slot.begin_load(entry, now);
                let entry = Entry { digest: slot.digest.clone(), ..entry.clone() };
                let alone = self.crashes.iter().any(|crash| crash.id == entry.id);
                actions.push(Action::Load { entry, alone });
            }
        }
        actions
    }
}
