//! Carries out one model's plan. The manager decides; this fetches, loads, frees and publishes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use baton_rollout::manager::{Action, Manager, Outcome, Table};
use baton_rollout::{Entry, Evidence, Failure, LoadState, Plan, Reason, Stage, Transition, Withdrawal};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::loading::{Load, Loaded};
use super::model::{Counts, Model, View};
use super::{Comparison, Servable, Shared, now};
use crate::repository::{Bundle, Store};

pub(super) struct Executor {
    shared: Arc<Shared>,
    pub model: Arc<Model>,
    pub manager: Manager,
    /// Where the next fetch goes.
    pub store: Result<Store, Failure>,
    /// What the planner knows against the model, for callers to be told while it serves nothing.
    pub problem: Option<String>,
    held: HashMap<String, Held>,
    work: FuturesUnordered<BoxFuture<'static, (String, Result<Finished, Failure>)>>,
    evidence: Arc<Mutex<Evidence>>,
    counts: Counts,
    /// What the published view was made from: the table, the ids in it that were loaded, and the problem.
    published: (Table, Vec<bool>, String),
}

#[derive(Default)]
struct Held {
    bundle: Option<Bundle>,
    servable: Option<Arc<Servable>>,
    /// What it was measured to take, which is better than an estimate if it is loaded again.
    memory_bytes: Option<u64>,
}

enum Finished {
    Fetched(Bundle),
    Loaded(Box<Loaded>),
    Unloaded,
}

impl Executor {
    pub fn new(shared: Arc<Shared>, model: Arc<Model>, plan: Plan, store: Result<Store, Failure>) -> Self {
        let crashes = shared.loading.crashes.of_model(&model.name);
        Self {
            manager: Manager::new(shared.settings.clone(), plan, crashes),
            shared,
            model,
            store,
            problem: None,
            held: HashMap::new(),
            work: FuturesUnordered::new(),
            evidence: Arc::default(),
            counts: Counts::default(),
            published: Default::default(),
        }
    }

    pub fn replica(&self) -> &str {
        &self.shared.settings.replica
    }

    pub fn follow(&mut self, plan: Plan) {
        let last = self.manager.plan();
        if last.stable().is_some() {
            let promoted =
                plan.serving().filter(|entry| last.entry(&entry.id).is_some_and(Entry::is_candidate));
            self.counts.promoted += promoted.count() as u64;
        }
        // The planner may fill in an old withdrawal's other fields.
        let is_new = |new: &Withdrawal| {
            let is_same =
                |old: &Withdrawal| (old.version, &old.digest, old.at) == (new.version, &new.digest, new.at);
            !last.record.withdrawals.iter().any(is_same)
        };
        for withdrawal in plan.record.withdrawals.iter().filter(|it| is_new(it)) {
            self.counts.withdrawn += u64::from(withdrawal.failure.reason == Reason::Withdrawn);
            self.counts.quarantined += u64::from(withdrawal.failure.reason == Reason::Quarantined);
        }
        self.manager.follow(plan);
    }

    /// Publishes what can be routed now, and only then starts the work that is due.
    pub fn step(&mut self) {
        let actions = self.manager.step(now());
        self.publish_view();
        for action in actions {
            self.begin(action);
        }
        for transition in self.manager.take_transitions() {
            self.counts.failed += u64::from(transition.state == LoadState::Failed);
            log(&self.model.name, &transition);
        }
        let trial = self.manager.plan().entries.iter().find_map(|entry| match &entry.stage {
            Stage::Trial(trial) if trial.round == self.evidence.lock().round => {
                Some((entry.version, self.evidence.clone()))
            }
            _ => None,
        });
        self.model.state.send_modify(|state| {
            (state.report, state.trial, state.counts) = (self.manager.report(), trial, self.counts);
        });
    }

    /// Returns when there is a reason to [`step`](Self::step) again. It may be cancelled.
    pub async fn changed(&mut self) {
        let wait = self
            .manager
            .next_deadline()
            .map(|deadline| Duration::from_millis(deadline.saturating_sub(now())));
        tokio::select! {
            Some((id, finished)) = self.work.next() => self.finish(&id, finished),
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            else => std::future::pending().await,
        }
    }

    fn begin(&mut self, action: Action) {
        let (shared, model) = (self.shared.clone(), self.model.name.clone());
        match action {
            Action::Fetch(entry) => {
                let store = self.store.clone();
                self.spawn(entry.id.clone(), async move {
                    shared.loading.fetch(&store?, &model, &entry).await.map(Finished::Fetched)
                });
            }
            Action::Load { entry, alone } => {
                let beside_another = self.held.values().any(|held| held.servable.is_some());
                let held = self.held.entry(entry.id.clone()).or_default();
                let (bundle, measured) = (held.bundle.clone(), held.memory_bytes);
                self.spawn(entry.id.clone(), async move {
                    let bundle =
                        bundle.ok_or_else(|| Failure::new(Reason::Internal, "its files were released"))?;
                    let load = Load { model, entry, bundle, alone, measured, beside_another };
                    shared.loading.load(load).await.map(|loaded| Finished::Loaded(loaded.into()))
                });
            }
            Action::Unload(id) => {
                let servable = self.held.get_mut(&id).and_then(|held| held.servable.take());
                self.spawn(id, async move {
                    if let Some(servable) = servable {
                        shared.loading.unload(servable).await;
                    }
                    Ok(Finished::Unloaded)
                });
            }
            Action::Discard(id) => drop(self.held.remove(&id)),
        }
    }

    fn spawn(&mut self, id: String, work: impl Future<Output = Result<Finished, Failure>> + Send + 'static) {
        let task = tokio::spawn(work);
        self.work.push(Box::pin(async move { (id, task.await.map_err(super::lost_task).flatten()) }));
    }

    fn finish(&mut self, id: &str, finished: Result<Finished, Failure>) {
        let held = self.held.entry(id.to_owned()).or_default();
        let outcome = match finished {
            Ok(Finished::Fetched(bundle)) => {
                Outcome::Fetched { digest: held.bundle.insert(bundle).digest.clone() }
            }
            Ok(Finished::Loaded(loaded)) => {
                let Loaded { servable, memory_bytes, took } = *loaded;
                self.counts.loaded += 1;
                self.counts.load_seconds += took.as_secs_f64();
                held.memory_bytes = Some(memory_bytes);
                Outcome::Loaded {
                    warning: servable.warning.clone(),
                    signature: held.servable.insert(Arc::new(servable)).signature(),
                    memory_bytes,
                }
            }
            Ok(Finished::Unloaded) => {
                self.counts.unloaded += 1;
                Outcome::Unloaded
            }
            Err(failure) => {
                held.bundle = None;
                Outcome::Failed(failure)
            }
        };
        self.manager.complete(id, outcome, now());
    }

    fn publish_view(&mut self) {
        let table = self.manager.table();
        let why = if table.default.is_empty() { self.why_unavailable() } else { String::new() };
        let loaded: Vec<_> = table.ids().map(|id| self.manager.is_loaded(id)).collect();
        if (table, &loaded, &why) == (&self.published.0, &self.published.1, &self.published.2) {
            return;
        }
        let servable =
            |id: &String| self.held.get(id).filter(|_| self.manager.is_loaded(id))?.servable.clone();
        let mut view = View {
            versions: table.versions.iter().map(|(version, id)| (*version, servable(id))).collect(),
            labels: table.labels.clone(),
            default: table.default.clone(),
            ..View::unavailable(&why)
        };
        view.default.sort_by_key(|share| Reverse(share.version));
        if let (Some(comparing), [stable]) = (&table.comparing, &table.default[..])
            && let Some(Some(stable)) = view.versions.get(&stable.version).cloned()
            && let Some(candidate) = servable(&comparing.candidate)
        {
            if self.evidence.lock().round != comparing.round {
                self.evidence =
                    Arc::new(Mutex::new(Evidence { round: comparing.round, ..Evidence::default() }));
            }
            let (step, evidence) = (comparing.step.clone(), self.evidence.clone());
            let (copying, timing) = Default::default();
            view.comparison =
                Some(Arc::new(Comparison { stable, candidate, step, evidence, copying, timing }));
        }
        self.model.publish(view);
        self.published = (table.clone(), loaded, why);
    }

    fn why_unavailable(&self) -> String {
        let mut entries = self.manager.report().entries.into_iter();
        let failure =
            entries.find_map(|entry| Some(format!("version {}: {}", entry.version, entry.failure?)));
        failure.or_else(|| self.problem.clone()).unwrap_or_else(|| "no version has loaded yet".into())
    }
}

fn log(model: &str, transition: &Transition) {
    let Transition { version, runtime, state, failure, .. } = transition;
    match (state, failure) {
        (LoadState::Failed, Some(Failure { reason, message })) => {
            tracing::error!(model, version, runtime, %reason, error = message, "version failed to load");
        }
        (LoadState::Loaded, _) => tracing::info!(model, version, runtime, "version loaded"),
        (LoadState::Unloaded, _) => tracing::info!(model, version, runtime, "version unloaded"),
        _ => tracing::debug!(model, version, ?state, "version changed state"),
    }
}
