//! How a model takes up where its predecessor left off.

use baton_rollout::{Plan, Routes, Status, Version, VersionState};

use super::controller::Orders;
use super::saved_plan::SavedPlan;
use crate::lifecycle::Shared;
use crate::repository::Kept;

/// What served before the restart, for as long as it is not known whether storage has anything as good.
pub(super) struct Fallback {
    /// `None` once it has been brought back.
    plan: Option<Plan>,
    _files: Vec<Kept>,
}

/// A model that checks its versions resumes what served, to have something to check them against, unless that was
/// deleted to go back. Any other starts from what storage holds now, which never needs room for two versions.
/// Either way, what served is kept in reserve.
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
    let stores = orders.store.iter();
    let files = stores.flat_map(|store| resumed.serving().filter_map(|entry| store.keep(model, entry)));
    let fallback = Fallback { _files: files.collect(), plan: Some(resumed.clone()) };
    let resumes = !orders.intent.allow_breaking_changes && !was_deleted_to_go_back(orders, &resumed);
    (if resumes { resumed } else { afresh }, Some(fallback))
}

/// Whether storage lacks the default version, and a version that served before would take its place.
fn was_deleted_to_go_back(orders: &Orders, resumed: &Plan) -> bool {
    let (Some(Ok(listing)), Some(default)) = (&orders.listing, resumed.routes.main_version()) else {
        return false;
    };
    let has_served = |version: Version| resumed.record.passes.iter().any(|pass| pass.version == version);
    let mut versions = listing.versions.iter().map(|listed| listed.version);
    listing.find(default).is_none()
        && !orders.intent.versions.specific.contains(&default)
        && orders.intent.traffic.is_empty()
        && match orders.intent.rollout {
            Some(_) => versions.any(has_served),
            None => versions.max().is_some_and(has_served),
        }
}

impl Fallback {
    pub fn is_used(&self) -> bool {
        self.plan.is_none()
    }

    /// Whether the fresh start has come to nothing, or has failed to load the number that served.
    pub fn is_needed(&self, orders: &Orders, current: &Plan, status: &Status) -> bool {
        let served = self.plan.as_ref().and_then(|plan| plan.routes.main_version());
        let listed = orders.listing.iter().flatten().flat_map(|listing| &listing.versions);
        let is_unfinished = listed.clone().any(|it| Some(it.version) == served && it.incomplete.is_some());
        let has_failed =
            status.versions.iter().any(|it| Some(it.version) == served && it.state == VersionState::Failed);
        current.stable().is_none()
            && orders.listing.is_some()
            && (has_failed || (!orders.is_settling() && (is_unfinished || status.progress.is_none())))
    }

    /// The plan that brings it back after `current`, whose failures are not tried again. There is only one.
    pub fn take_plan_after(&mut self, current: &Plan) -> Option<Plan> {
        let mut plan =
            Plan { number: current.number + 1, record: current.record.clone(), ..self.plan.take()? };
        let failed =
            current.entries.iter().filter(|entry| entry.has_failed() && plan.entry(&entry.id).is_none());
        plan.entries.extend(Vec::from_iter(failed.cloned()));
        Some(plan)
    }
}
