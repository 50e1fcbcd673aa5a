//! A pod's one model: it follows the plan file, and lists the source when the operator asks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_rollout::{Failure, Listing, Plan, Report};
use tokio::sync::{Mutex, watch};

use super::executor::Executor;
use super::model::Model;
use super::{Shared, StartError};
use crate::repository::{Scope, Store};

const PLAN_POLL: Duration = Duration::from_millis(50);

/// The store is listed at most this often, however many callers ask.
const LISTING_SPACING: Duration = Duration::from_millis(250);

pub(super) struct Follower {
    model: Arc<Model>,
    store: watch::Sender<Result<Store, Failure>>,
    /// Held while a listing runs, so that callers share it.
    listed: Arc<Mutex<Option<Listed>>>,
}

struct Listed {
    at: Instant,
    listing: Result<Listing, Failure>,
}

impl Follower {
    pub fn start(shared: &Arc<Shared>, path: &Path) -> Result<Arc<Self>, StartError> {
        let text = fs::read(path).map_err(|error| error.to_string());
        let plan = parse(&text).map_err(|problem| StartError::Plan { path: path.into(), problem })?;
        let (model, store) = (Model::new(&plan.model), open_store(shared, &plan));
        offer_history(&store, &plan);
        shared.catalog.set_models(std::iter::once(model.clone()));
        let mut executor = Executor::new(shared.clone(), model.clone(), plan, store.clone());
        executor.step();
        let follower = Arc::new(Self { model, store: watch::Sender::new(store), listed: Arc::default() });
        tokio::spawn(follower.clone().follow(shared.clone(), executor, path.into(), text));
        Ok(follower)
    }

    /// The file is read before every step, so a pod turns ready on the newest plan and no other.
    async fn follow(
        self: Arc<Self>,
        shared: Arc<Shared>,
        mut executor: Executor,
        path: PathBuf,
        mut last: Text,
    ) {
        loop {
            let mut changed = tokio::time::timeout(PLAN_POLL, executor.changed()).await.is_ok();
            let text = fs::read(&path).map_err(|error| error.to_string());
            if text != last {
                match parse(&text) {
                    Ok(plan) => {
                        if plan.source != executor.manager.plan().source {
                            executor.store = open_store(&shared, &plan);
                            self.store.send_modify(|store| store.clone_from(&executor.store));
                        }
                        offer_history(&executor.store, &plan);
                        executor.follow(plan);
                    }
                    Err(problem) => tracing::error!(problem, "cannot use the new plan; keeping the last one"),
                }
                (last, changed) = (text, true);
            }
            if changed {
                let routes = executor.manager.table().default.clone();
                executor.step();
                let table = executor.manager.table();
                if table.default != routes {
                    let shares =
                        table.default.iter().map(|it| format!("{}% to version {}", it.percent, it.version));
                    let traffic = shares.collect::<Vec<_>>().join(", ");
                    tracing::info!(model = self.model.name, traffic, "traffic moved");
                }
            }
        }
    }

    pub fn is_ready(&self) -> bool {
        self.model.is_ready()
    }

    pub fn report(&self) -> Report {
        self.model.report()
    }

    /// A listing runs to its end even if its caller gives up, so the next caller gets the store's answer
    /// and hanging up cannot get round the rate limit.
    pub async fn listing(&self) -> Result<Listing, Failure> {
        let mut listed = self.listed.clone().lock_owned().await;
        if let Some(recent) = listed.as_ref().filter(|listed| listed.at.elapsed() < LISTING_SPACING) {
            return recent.listing.clone();
        }
        let (store, model) = (self.store.borrow().clone()?, self.model.name.clone());
        let task = tokio::spawn(async move {
            let listing = store.list(&model).await;
            listed.insert(Listed { at: Instant::now(), listing }).listing.clone()
        });
        task.await.map_err(super::lost_task)?
    }
}

/// The file's bytes, or why it could not be read.
type Text = Result<Vec<u8>, String>;

fn parse(text: &Text) -> Result<Plan, String> {
    serde_json::from_slice(text.as_ref()?).map_err(|error| error.to_string())
}

fn open_store(shared: &Shared, plan: &Plan) -> Result<Store, Failure> {
    shared.repository.store(&plan.source, Scope::Model(plan.model.clone()))
}

/// Only the pod that is asked to list writes it.
fn offer_history(store: &Result<Store, Failure>, plan: &Plan) {
    if let Ok(store) = store {
        store.offer_history(&plan.record);
    }
}
