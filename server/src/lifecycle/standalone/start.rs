//! How a model takes up where its predecessor left off.

use baton_rollout::{Plan, Routes, Status, VersionState};

use super::controller::Orders;
use super::saved_plan::SavedPlan;
use crate::lifecycle::Shared;
use crate::repository::Kept;

/// What served before the restart, for as long as it is not known whether storage has anything as good.
pub(super) struct Fallback {
    plan: Plan,
    _files: Vec<Kept>,
}

/// A model that checks its versions resumes what served, to have something to check them against. Any other
/// starts from what storage holds now, which never needs room for two versions, and keeps what served in reserve.
pub(super) fn first_plan(
    shared: &Shared,
    model: &str,
    orders: &Orders,
    saved: &SavedPlan,
) -> (Plan, Option<Fallback>) {
    let resumed = saved.resume(&Plan::empty(model, orders.source.clone()), &orders.source);
    let afresh = Plan { entries: Vec::new(), routes: Routes::default(), ..resumed.clone() };
    // What serves is never quarantined, so it would bring every other model down with it for ever.
    let always_crashes = shared.loading.crashes.of_model(model).iter().any(|crash| {
        let entry = resumed.serving().find(|entry| entry.id == crash.id);
        entry.is_some_and(|entry| crash.count >= resumed.crashes_allowed(&crash.digest, &entry.runtime))
    });
    if always_crashes || resumed.stable().is_none() {
        return (afresh, None);
    }
    if !orders.intent.allow_breaking_changes {
        return (resumed, None);
    }
    let stores = orders.store.iter();
    let files = stores.flat_map(|store| resumed.serving().filter_map(|entry| store.keep(model, entry)));
    let fallback = Fallback { _files: files.collect(), plan: resumed.clone() };
    (afresh, Some(fallback))
}

impl Fallback {
    /// Whether the fresh start has come to nothing, or has failed to load the number that served.
    pub fn is_needed(&self, orders: &Orders, current: &Plan, status: &Status) -> bool {
        let served = self.plan.routes.main_version();
        let listed = orders.listing.iter().flatten().flat_map(|listing| &listing.versions);
        let is_unfinished = listed.clone().any(|it| Some(it.version) == served && it.incomplete.is_some());
        let has_failed =
            status.versions.iter().any(|it| Some(it.version) == served && it.state == VersionState::Failed);
        current.stable().is_none()
            && orders.listing.is_some()
            && (has_failed || (!orders.is_settling() && (is_unfinished || status.progress.is_none())))
    }

    /// The plan that brings it back after `current`.
    pub fn plan_after(&self, current: &Plan) -> Plan {
        Plan { number: current.number + 1, record: current.record.clone(), ..self.plan.clone() }
    }
}
