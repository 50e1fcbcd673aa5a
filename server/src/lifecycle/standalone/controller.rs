//! One model's task: the operator's loop, for a fleet of one.

use std::sync::Arc;
use std::time::Duration;

use baton_rollout::{
    Decision, EntryReport, Event, EventKind, Failure, History, Intent, Listing, LoadState, Observed, Plan,
    Reason, Replica, Source, Stage, Status, VersionState,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::polling::Scan;
use super::saved_plan::SavedPlan;
use super::start::{self, Fallback};
use crate::lifecycle::executor::Executor;
use crate::lifecycle::model::Model;
use crate::lifecycle::{Shared, now};
use crate::repository::Store;

/// How often the evidence of a shadow or a canary is judged.
const VERDICT_INTERVAL: Duration = Duration::from_millis(100);

/// How often a rollout that waits for a person is checked against its deadline.
const DEADLINE_INTERVAL: Duration = Duration::from_secs(1);

/// How soon a rollout's plan is saved again if the cache folder is deleted.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// How long a model waits to learn whether what served is still in storage, before it resumes that anyway.
const FIRST_LISTING_TIMEOUT: Duration = Duration::from_secs(5);

/// Everything that a controller is told.
#[derive(Clone)]
pub(super) struct Orders {
    /// Rises with every change, from 1.
    pub serial: u64,
    pub intent: Intent,
    pub source: Source,
    pub store: Result<Store, Failure>,
    pub listing: Option<Result<Listing, Failure>>,
    /// The cached versions, to start from while the store has never listed any.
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
        self.remembered = remembered.filter(|cached| has_versions(cached) && !has_versions(&listing));
        for cached in self.remembered.iter_mut().flatten().filter(|_| self.source.write_history) {
            let failure = Failure::new(
                Reason::HistoryUnavailable,
                "The history cannot be read until the store lists the model",
            );
            cached.history = Some(History { unread: true, failure: Some(failure), ..History::default() });
        }
        let changed = self.listing.as_ref() != Some(&listing);
        self.listing = Some(listing);
        self.serial += u64::from(changed);
        changed
    }

    /// Whether an upload may count as complete in a moment.
    pub fn is_settling(&self) -> bool {
        self.listing.iter().flatten().any(|listing| listing.recheck_after_ms.is_some())
    }
}

fn has_versions(listing: &Result<Listing, Failure>) -> bool {
    listing.as_ref().is_ok_and(|listing| !listing.versions.is_empty())
}

pub(super) async fn run(
    shared: Arc<Shared>,
    model: Arc<Model>,
    config_path: String,
    mut receiver: watch::Receiver<Orders>,
    stop: CancellationToken,
) {
    let is_listed = async { receiver.wait_for(|orders| orders.listing.is_some()).await.is_ok() };
    stop.run_until_cancelled(tokio::time::timeout(FIRST_LISTING_TIMEOUT, is_listed)).await;
    let mut orders = receiver.borrow_and_update().clone();
    log_listing(&model.name, None, orders.listing.as_ref());
    let mut saved =
        SavedPlan::open(&shared.repository, &config_path, &model.name, &orders.source, &orders.intent);
    let (plan, mut fallback) = start::first_plan(&shared, &model.name, &orders, &saved);
    let mut executor = Executor::new(shared, model.clone(), plan, orders.store.clone());
    loop {
        let status = decide(&mut executor, &orders, fallback.as_mut());
        let plan = executor.manager.plan();
        fallback.take_if(|_| executor.manager.is_ready());
        saved.update(plan);
        keep_history(&orders, plan);
        publish(&model, &orders, status);
        let pause = pause(&executor, &orders.intent);
        tokio::select! {
            () = stop.cancelled() => break,
            () = executor.changed() => {}
            () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            Ok(()) = receiver.changed() => {
                let next = receiver.borrow_and_update().clone();
                log_listing(&model.name, orders.listing.as_ref(), next.listing.as_ref());
                if next.source != orders.source {
                    fallback = None;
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

/// How long until only the passing of time could change something.
fn pause(executor: &Executor, intent: &Intent) -> Option<Duration> {
    let is_on_trial = executor.manager.plan().entries.iter().any(|it| matches!(it.stage, Stage::Trial(_)));
    match executor.manager.table().comparing {
        Some(_) => Some(VERDICT_INTERVAL),
        None if is_on_trial => Some(DEADLINE_INTERVAL),
        None => intent.rollout.as_ref().map(|_| SAVE_INTERVAL),
    }
}

/// A new verdict does not wait for the next poll, which static mode never makes.
fn keep_history(orders: &Orders, plan: &Plan) {
    if let Ok(store) = orders.store.clone()
        && store.offer_history(&plan.record)
    {
        tokio::spawn(async move { store.scan().await });
    }
}

/// Plans and applies until the plan stands still.
fn decide(executor: &mut Executor, orders: &Orders, mut fallback: Option<&mut Fallback>) -> Status {
    loop {
        fallback.take_if(|it| it.is_used());
        executor.step();
        let report = executor.model.report();
        let name = executor.replica().to_owned();
        let replicas = [Replica { name, ready: report.ready, report: Some(report), ..Replica::default() }];
        let last = executor.manager.plan();
        let from_cache = orders.remembered.as_ref().filter(|_| last.stable().is_none() && fallback.is_none());
        let listing = from_cache.or(orders.listing.as_ref());
        let observed = Observed { listing, replicas: &replicas, departed: &[] };
        let Decision { plan, status, events } = baton_rollout::plan(&orders.intent, observed, last, now());
        let needed = fallback.take_if(|it| it.is_needed(orders, &plan, &status));
        if let Some(earlier) = needed.and_then(|fallback| fallback.take_plan_after(&plan)) {
            executor.follow(earlier);
            continue;
        }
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
    // A version that was resumed is not worth announcing if its files have only just been replaced.
    let is_replaced = |serving| {
        listing.iter().flat_map(|it| &it.versions).any(|it| it.version == serving && it.incomplete.is_some())
    };
    let settling = orders.is_settling() && status.serving_version.is_none_or(is_replaced);
    let loading = status.progress.as_ref().is_some_and(|progress| progress.state == VersionState::Loading);
    let settled = orders.listing.is_some() && !loading && !settling;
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
        let is_coming = |entry: &EntryReport| entry.failure.is_none() && entry.state != LoadState::Loaded;
        let resuming = state.status.serving_version.is_some()
            && !state.report.ready
            && state.report.entries.iter().any(is_coming);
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
