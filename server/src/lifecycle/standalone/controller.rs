//! One model's task: the operator's loop, for a fleet of one.

use std::sync::Arc;
use std::time::Duration;

use baton_rollout::{
    Decision, Event, EventKind, Failure, Intent, Listing, Observed, Plan, Reason, Replica, Source, Status,
    VersionState,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::polling::Scan;
use super::saved_plan::SavedPlan;
use crate::lifecycle::executor::Executor;
use crate::lifecycle::model::Model;
use crate::lifecycle::{Shared, now};
use crate::repository::Store;

/// How often the evidence of a shadow or a canary is judged.
const VERDICT_INTERVAL: Duration = Duration::from_millis(100);

/// Everything that a controller is told.
#[derive(Clone)]
pub(super) struct Orders {
    /// Rises with every change, from 1.
    pub serial: u64,
    pub intent: Intent,
    pub source: Source,
    pub store: Result<Store, Failure>,
    pub listing: Option<Result<Listing, Failure>>,
    /// The cached versions, to start from while the store has never answered.
    remembered: Option<Result<Listing, Failure>>,
}

impl Orders {
    pub fn new(source: Source, store: Result<Store, Failure>) -> Self {
        let listing = store.as_ref().err().cloned().map(Err);
        Self { serial: 1, intent: Intent::default(), source, store, listing, remembered: None }
    }

    pub fn move_to(&mut self, source: Source, store: Result<Store, Failure>) {
        *self = Self { serial: self.serial + 1, intent: self.intent.clone(), ..Self::new(source, store) };
    }

    /// Takes the model's part of a scan, and says whether that changed anything.
    pub fn hear(&mut self, name: &str, scan: &Scan) -> bool {
        let listing = match &scan.listings {
            Ok(found) => found.get(name).cloned().unwrap_or_else(|| Ok(Listing::default())),
            Err(failure) => Err(failure.clone()),
        };
        let remembered = scan.remembered.get(name).cloned().or_else(|| self.remembered.take());
        self.remembered = remembered.filter(|_| scan.listings.is_err());
        let changed = self.listing.as_ref() != Some(&listing);
        self.listing = Some(listing);
        self.serial += u64::from(changed);
        changed
    }
}

pub(super) async fn run(
    shared: Arc<Shared>,
    model: Arc<Model>,
    mut receiver: watch::Receiver<Orders>,
    stop: CancellationToken,
) {
    let mut orders = receiver.borrow_and_update().clone();
    log_listing(&model.name, None, orders.listing.as_ref());
    let mut saved = SavedPlan::open(shared.repository.folder(), &model.name, &orders.intent);
    let plan = saved.resume(&Plan::empty(&model.name, orders.source.clone()), &orders.source);
    let mut executor = Executor::new(shared, model.clone(), plan, orders.store.clone());
    loop {
        let status = decide(&mut executor, &orders);
        saved.update(executor.manager.plan(), &orders.intent);
        publish(&model, &orders, status);
        tokio::select! {
            () = stop.cancelled() => break,
            () = executor.changed() => {}
            () = tokio::time::sleep(VERDICT_INTERVAL), if executor.manager.table().comparing.is_some() => {}
            Ok(()) = receiver.changed() => {
                let next = receiver.borrow_and_update().clone();
                log_listing(&model.name, orders.listing.as_ref(), next.listing.as_ref());
                if next.source != orders.source {
                    executor.follow(saved.resume(executor.manager.plan(), &next.source));
                }
                executor.store = next.store.clone();
                orders = next;
            }
        }
    }
    tracing::info!(model = model.name, "removing the model");
    executor.problem = Some("it is being removed".into());
    executor.manager.stop();
    executor.step();
    model.state.send_modify(|state| state.settled = u64::MAX);
    while !executor.manager.is_empty() {
        executor.changed().await;
        executor.step();
    }
}

/// Plans and applies until the plan stands still.
fn decide(executor: &mut Executor, orders: &Orders) -> Status {
    loop {
        executor.step();
        let report = executor.model.report();
        let name = executor.replica().to_owned();
        let replicas = [Replica { name, ready: report.ready, report: Some(report), ..Replica::default() }];
        let last = executor.manager.plan();
        let from_cache = orders.remembered.as_ref().filter(|_| last.stable().is_none());
        let observed = Observed { listing: from_cache.or(orders.listing.as_ref()), replicas: &replicas };
        let Decision { plan, status, events } = baton_rollout::plan(&orders.intent, observed, last, now());
        let problem = status.problems.first().map(|problem| problem.message.clone());
        if plan.number == last.number && problem == executor.problem {
            return status;
        }
        events.iter().for_each(|event| log_event(&plan.model, event));
        executor.problem = problem;
        executor.follow(plan);
    }
}

fn publish(model: &Model, orders: &Orders, status: Status) {
    let listing = orders.listing.as_ref().and_then(|listing| listing.as_ref().ok());
    let settling = listing.is_some_and(|listing| listing.recheck_after_ms.is_some());
    let loading = status.progress.as_ref().is_some_and(|progress| progress.state == VersionState::Loading);
    let settled = orders.listing.is_some() && !loading && (!settling || status.serving_version.is_some());
    model.state.send_modify(|state| {
        // Failed loads and verdicts have log lines of their own.
        let told = |problem: &&Failure| {
            let failed = state.report.entries.iter().filter_map(|entry| entry.failure.as_ref());
            matches!(problem.reason, Reason::Withdrawn | Reason::Quarantined)
                || failed.chain(&state.status.problems).any(|known| is_same_problem(known, problem))
        };
        for Failure { reason, message } in status.problems.iter().filter(|problem| !told(problem)) {
            tracing::warn!(model = model.name, %reason, problem = message, "the model has a problem");
        }
        state.listed = listing.iter().flat_map(|it| &it.versions).map(|listed| listed.version).collect();
        state.status = status;
        // A resumed plan has no candidate to wait for, only its incumbents.
        let resuming =
            state.status.serving_version.is_some() && !state.report.ready && state.status.problems.is_empty();
        if settled && !resuming {
            state.settled = orders.serial;
        }
    });
}

/// A store's errors may differ in wording each time, such as by a request id.
pub(super) fn is_same_problem(known: &Failure, problem: &Failure) -> bool {
    known.reason == problem.reason
        && (problem.reason.is_transient() || problem.message.ends_with(&known.message))
}

fn log_event(model: &str, Event { kind, version, message }: &Event) {
    match kind {
        EventKind::Loading | EventKind::LoadFailed | EventKind::Unloaded => {
            tracing::debug!(model, version, event = %kind, "{message}");
        }
        _ if kind.is_warning() => tracing::warn!(model, version, event = %kind, "{message}"),
        _ => tracing::info!(model, version, event = %kind, "{message}"),
    }
}

fn log_listing(model: &str, old: Option<&Result<Listing, Failure>>, new: Option<&Result<Listing, Failure>>) {
    let Some(Ok(new)) = new else { return };
    let old = old.and_then(|old| old.as_ref().ok());
    if !new.ignored.is_empty() && old.is_none_or(|old| old.ignored != new.ignored) {
        let entries = &new.ignored[..new.ignored.len().min(10)];
        tracing::warn!(model, ?entries, "ignoring entries; expected <model>/<number>/model.onnx");
    }
    for listed in &new.versions {
        let known = old.and_then(|old| old.versions.iter().find(|known| known.version == listed.version));
        if listed.incomplete.is_some() && known.is_none_or(|known| known.incomplete != listed.incomplete) {
            tracing::info!(
                model,
                version = listed.version,
                until = listed.incomplete,
                "waiting for an upload"
            );
        }
    }
}
