//! A server with no operator: it finds its models under a URI or in a config file, and gives each a
//! `controller` that plans for a fleet of one.

mod config;
mod control;
mod controller;
mod models_config;
mod polling;
mod saved_plan;
mod start;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use baton_rollout::{Failure, Intent, Reason, Source};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::config::File as ConfigFile;
pub use self::config::{ConfigError, ModelEntry};
use self::controller::Orders;
use self::polling::Scan;
use super::model::Model;
use super::{Options, Shared, StartError};
use crate::repository::{Scope, Store};

pub(super) struct Standalone {
    shared: Arc<Shared>,
    /// Zero in static mode.
    poll_interval: Duration,
    /// The sources that the server was started with.
    permitted: Vec<Source>,
    /// The config file's absolute path, or empty. Links are not followed, since one may be moved with each edit.
    config_path: String,
    state: Mutex<State>,
    was_ready: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Every model that should be served, unless it is in `unloaded`.
    wanted: BTreeMap<String, Wanted>,
    running: BTreeMap<String, Running>,
    unloaded: BTreeSet<String>,
    /// Set while the models are those found under the URI.
    root: Option<Root>,
    /// What is wrong with the URI or the config file.
    problem: Option<Failure>,
    /// Whether it is known which models there are.
    surveyed: bool,
}

struct Root {
    source: Source,
    store: Store,
    _poller: AbortOnDropHandle<()>,
}

struct Wanted {
    orders: watch::Sender<Orders>,
    /// Only a model from a config file has a poller of its own.
    poller: Option<(Duration, AbortOnDropHandle<()>)>,
    /// Since when the model's folder has been missing from the root.
    missing_since: Option<Instant>,
}

struct Running {
    model: Arc<Model>,
    /// Dropping it unloads the model.
    _stop: tokio_util::sync::DropGuard,
}

impl Standalone {
    pub async fn start(shared: &Arc<Shared>, options: Options) -> Result<Arc<Self>, StartError> {
        let defaults = options.repository.source(options.uri.unwrap_or_default());
        let config_path =
            options.config.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        let file = options.config.map(|path| config::File::new(path, defaults.clone()));
        let entries = file.as_ref().map(config::File::entries).transpose()?;
        let standalone = Arc::new(Self {
            shared: shared.clone(),
            poll_interval: options.poll_interval.0,
            permitted: match &entries {
                Some(entries) => entries.iter().map(|entry| entry.source.clone()).collect(),
                None => vec![defaults.clone()],
            },
            config_path: config_path.unwrap_or_default().to_string_lossy().into(),
            state: Mutex::default(),
            was_ready: AtomicBool::new(false),
        });
        match file.zip(entries) {
            Some((file, entries)) => {
                standalone.set_entries(entries);
                if !standalone.poll_interval.is_zero() {
                    tokio::spawn(standalone.clone().follow_file(file));
                }
            }
            None => standalone.follow_root(defaults).await?,
        }
        Ok(standalone)
    }

    async fn follow_root(self: &Arc<Self>, source: Source) -> Result<(), Failure> {
        let store = self.shared.repository.store(&source, Scope::Discover)?;
        // A mistyped path ends the process. A store that cannot be reached may come back.
        let is_local = source.uri.starts_with("file://") || !source.uri.contains("://");
        let first = if is_local { Some(Scan::take(&store, true).await) } else { None };
        if let Some(Scan { listings: Err(failure), remembered }) = &first
            && remembered.is_empty()
        {
            return Err(failure.clone());
        }
        let this = self.clone();
        let mut state = self.state.lock();
        let poller = polling::spawn(store.clone(), self.poll_interval, first, move |scan| this.found(scan));
        state.root = Some(Root { source, store, _poller: poller });
        Ok(())
    }

    /// Takes in a scan of the root.
    fn found(&self, scan: Scan) {
        let state = &mut *self.state.lock();
        let Some(Root { source, store, .. }) = &state.root else { return };
        let names = scan.listings.iter().flat_map(BTreeMap::keys).chain(scan.remembered.keys());
        for name in names {
            state.wanted.entry(name.clone()).or_insert_with(|| Wanted::discovered(source, store));
        }
        // A model goes only if others are still there, and only once it has been missing for a while: a
        // root that looks empty, or a folder that is being replaced, unloads nothing.
        let others_remain =
            scan.listings.iter().flat_map(BTreeMap::values).flatten().any(|it| !it.versions.is_empty());
        state.wanted.retain(|name, wanted| {
            let missing =
                others_remain && scan.listings.as_ref().is_ok_and(|found| !found.contains_key(name));
            let expired =
                missing && wanted.missing_since.is_some_and(|since| since.elapsed() >= source.settle.0);
            wanted.missing_since = missing.then(|| wanted.missing_since.unwrap_or_else(Instant::now));
            if !missing {
                wanted.orders.send_if_modified(|orders| orders.hear(name, &scan));
            }
            !expired
        });
        state.surveyed |= scan.listings.is_ok() || !scan.remembered.is_empty();
        let problem = match scan.listings {
            Ok(found) if found.is_empty() => {
                let message =
                    format!("{} holds no model; the layout is <model>/<number>/model.onnx", source.uri);
                Some(Failure::new(Reason::NoVersions, message))
            }
            listings => listings.err(),
        };
        state.set_problem(problem);
        self.reconcile(state);
    }

    async fn follow_file(self: Arc<Self>, mut file: config::File) {
        loop {
            let entries = file.next_edit(self.poll_interval).await;
            let kept =
                |error| Failure::new(Reason::InvalidSpec, format!("{error}; keeping the last good config"));
            self.state.lock().set_problem(entries.as_ref().err().map(kept));
            if let Ok(entries) = entries {
                tracing::info!(models = entries.len(), "the config file changed");
                self.set_entries(entries);
            }
        }
    }

    /// Makes `entries` the models to serve.
    fn set_entries(&self, entries: Vec<ModelEntry>) {
        let state = &mut *self.state.lock();
        (state.root, state.surveyed) = (None, true);
        let mut earlier = std::mem::take(&mut state.wanted);
        for ModelEntry { name, source, interval, intent } in entries {
            let interval = interval.unwrap_or(self.poll_interval);
            let open = || self.shared.repository.store(&source, Scope::Model(name.clone()));
            let mut wanted = earlier.remove(&name).unwrap_or_else(|| Wanted::new(&source, open()));
            wanted.orders.send_modify(|orders| {
                if wanted.poller.is_none() || orders.source != source {
                    wanted.poller = None;
                    orders.move_to(source.clone(), open());
                }
                orders.intent = intent;
                orders.serial += 1;
            });
            let store = wanted.orders.borrow().store.clone();
            if let Ok(store) = store
                && wanted.poller.as_ref().is_none_or(|(current, _)| *current != interval)
            {
                let (orders, name) = (wanted.orders.clone(), name.clone());
                let hear = move |scan| {
                    orders.send_if_modified(|orders| orders.source == source && orders.hear(&name, &scan));
                };
                wanted.poller = Some((interval, polling::spawn(store, interval, None, hear)));
            }
            state.wanted.insert(name, wanted);
        }
        self.reconcile(state);
    }

    /// Starts and stops controllers to match what is wanted.
    fn reconcile(&self, state: &mut State) {
        let State { wanted, running, unloaded, .. } = state;
        unloaded.retain(|name| wanted.contains_key(name));
        let before = running.len();
        running.retain(|name, _| wanted.contains_key(name) && !unloaded.contains(name));
        let mut changed = running.len() != before;
        for (name, wanted) in wanted.iter().filter(|(name, _)| !unloaded.contains(*name)) {
            if !running.contains_key(name) {
                let (model, stop) = (Model::new(name), tokio_util::sync::CancellationToken::new());
                let orders = wanted.orders.subscribe();
                self.shared.runtime.spawn(controller::run(
                    self.shared.clone(),
                    model.clone(),
                    self.config_path.clone(),
                    orders,
                    stop.clone(),
                ));
                running.insert(name.clone(), Running { model, _stop: stop.drop_guard() });
                changed = true;
            }
        }
        if changed {
            self.shared.catalog.set_models(running.values().map(|running| running.model.clone()));
        }
    }

    pub fn is_ready(&self) -> bool {
        self.was_ready.load(Relaxed) || {
            let state = self.state.lock();
            let mut models = state.running.values().map(|running| &running.model);
            let tried = state.surveyed && models.clone().all(|model| model.state.borrow().settled > 0);
            let ready = tried && (state.running.is_empty() || models.any(|model| model.is_ready()));
            self.was_ready.fetch_or(ready, Relaxed) || ready
        }
    }

    pub fn report(&self) -> Value {
        let describe = |model: &Arc<Model>| {
            let mut report = json!(model.report());
            report["status"] = json!(model.state.borrow().status);
            (model.name.clone(), report)
        };
        let models: serde_json::Map<_, _> = self.shared.catalog.models().iter().map(describe).collect();
        let problems = Vec::from_iter(self.state.lock().problem.clone());
        json!({"ready": self.is_ready(), "models": models, "problems": problems})
    }

    pub fn listings(&self) -> Value {
        let state = self.state.lock();
        let listing =
            |(name, wanted): (&String, &Wanted)| (name.clone(), json!(wanted.orders.borrow().listing));
        Value::Object(state.wanted.iter().map(listing).collect())
    }

    pub fn unloaded(&self) -> Vec<String> {
        self.state.lock().unloaded.iter().cloned().collect()
    }
}

impl State {
    fn set_problem(&mut self, problem: Option<Failure>) {
        match (&self.problem, &problem) {
            (old, Some(new)) if !old.as_ref().is_some_and(|old| controller::is_same_problem(old, new)) => {
                tracing::warn!(reason = %new.reason, problem = new.message, "the source of models has a problem");
            }
            (Some(old), None) => tracing::info!(reason = %old.reason, "the problem has cleared"),
            _ => {}
        }
        self.problem = problem;
    }
}

impl Wanted {
    fn new(source: &Source, store: Result<Store, Failure>) -> Self {
        Self {
            orders: watch::Sender::new(Orders::new(source.clone(), store)),
            poller: None,
            missing_since: None,
        }
    }

    /// A URI comes with no place to name a version, so nothing could open its signature gate.
    fn discovered(source: &Source, store: &Store) -> Self {
        let wanted = Self::new(source, Ok(store.clone()));
        let intent = Intent { allow_breaking_changes: true, ..Intent::default() };
        wanted.orders.send_modify(|orders| orders.intent = intent);
        wanted
    }
}
