//! Resource-preserving swaps: one replica at a time unloads the old entries and loads the new one.

use super::{Round, Selection, routing};
use crate::{Entry, Handover, Replica, Routes, Stage, Swap};

impl Round<'_> {
    /// Returns false if `entry` displaces nothing, and so loads the ordinary way.
    pub(super) fn begin_handover(&mut self, entry: &Entry, selection: &Selection) -> bool {
        let (replaces, routes) = self.after_promotion(entry, selection);
        if replaces.is_empty() {
            return false;
        }
        let under_way = |other: &Entry| matches!(other.stage, Stage::Swapping(_)) && !other.has_failed();
        if !self.plan.entries.iter().any(under_way)
            && let Some(first) = self.fleet.choose("", |_| true)
        {
            self.tell_loading(entry, &first.name);
            let handover = Handover {
                replaces,
                routes,
                compatible_with: self.compatible_with(entry, selection),
                turn: first.name.clone(),
                since: self.now,
                drain: self.others_ready(&first.name),
                done: Vec::new(),
                failed: false,
            };
            self.set_stage(&entry.id, Stage::Swapping(handover));
        }
        true
    }

    pub(super) fn hand_over(&mut self, entry: &Entry, handover: &Handover, selection: &Selection) {
        if self.plan.swap != Swap::ResourcePreserving {
            return self.set_stage(&entry.id, Stage::Queued);
        }
        let fleet = self.fleet;
        let mut next = handover.clone();
        // A failed entry is nobody's target, so its gate can only be lifted, never worked out anew.
        if !entry.has_failed() || self.gate().is_let_through(entry.subject()) {
            next.compatible_with = self.compatible_with(entry, selection);
        }
        if !entry.has_failed() {
            (next.replaces, next.routes) = self.after_promotion(entry, selection);
            next.drain = self.others_ready(&next.turn);
        }
        next.done.retain(|name| fleet.get(name).is_some());

        // A turn ends only when the replica is back in the Service, so that two are never out at once.
        let returned =
            fleet.get(&next.turn).is_some_and(|replica| replica.ready && replica.has_loaded(entry));
        if returned && !next.done.contains(&next.turn) {
            next.done.push(next.turn.clone());
        }
        let waiting = |replica: &Replica| !next.done.contains(&replica.name);
        if !next.done.is_empty() && fleet.everywhere(entry) && !fleet.ready().any(waiting) {
            let swapping = fleet.get(&next.turn).is_some_and(waiting);
            if !swapping || fleet.gave_up(&next.turn, entry, next.since, self.now) {
                return self.promote(entry, "");
            }
        }
        let over = next.done.contains(&next.turn) || fleet.gave_up(&next.turn, entry, next.since, self.now);
        if over && let Some(following) = fleet.choose(&next.turn, waiting) {
            next.drain = self.others_ready(&following.name);
            (next.turn, next.since) = (following.name.clone(), self.now);
            next.failed &= next.done.is_empty();
        }
        self.set_stage(&entry.id, Stage::Swapping(next));
    }

    /// The entries that promoting `entry` would retire, and the routes that it would bring.
    fn after_promotion(&self, entry: &Entry, selection: &Selection) -> (Vec<String>, Routes) {
        if self.plan.swap != Swap::ResourcePreserving {
            return Default::default();
        }
        let mut plan = self.plan.clone();
        routing::promote(&mut plan, entry, self.number);
        routing::settle(&mut plan, self.intent, selection, self.number);
        let retired = |old: &&Entry| plan.entry(&old.id).is_some_and(|new| new.stage != Stage::Serving);
        (self.plan.serving().filter(retired).map(|old| old.id.clone()).collect(), plan.routes)
    }

    fn compatible_with(&self, entry: &Entry, selection: &Selection) -> Option<String> {
        self.gate().guarded(selection, entry).map(|incumbent| incumbent.id.clone())
    }

    fn others_ready(&self, name: &str) -> bool {
        let answers = |replica: &Replica| replica.ready && replica.report.as_ref().is_some_and(|it| it.ready);
        self.fleet.0.iter().any(|replica| replica.name != name && answers(replica))
    }
}
