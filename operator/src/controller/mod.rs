//! How does the cluster come to match the resource? Every write is made here.

mod adopt;
mod apply;
mod decide;
mod error;
mod metrics;
mod nudge;
mod plans;
mod publish;
mod recall;
mod reconcile;
mod upgrades;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::mpsc::{self, UnboundedSender};
use futures::{StreamExt, future, stream};
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action, applier};
use kube::runtime::events::{Recorder, Reporter};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::{Client, Resource};
use parking_lot::Mutex;
use tracing::warn;

use self::error::Error;
pub use self::metrics::Metrics;
use self::reconcile::Memory;
use self::upgrades::Upgrades;
use crate::api::InferenceModel;
use crate::observe::{self, AdminClient, Cluster, ModelKey};
use crate::render::Release;

/// The name in managed fields and in Events.
const MANAGER: &str = "baton-operator";
/// A reconcile waits only for the API server, never for a pod.
const CONCURRENCY: u16 = 16;
/// Gathers the echoes of one reconcile's writes into one more.
const DEBOUNCE: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(2);
const RETRY_AFTER_RACE: Duration = Duration::from_millis(200);

/// One resource that cannot be read must not stop the watch of all others.
type Watched = DeserializeGuard<InferenceModel>;

pub struct Settings {
    pub release: Release,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub max_concurrent_upgrades: usize,
    pub identity: Option<String>,
}

/// What all namespaces share.
struct Operator {
    client: Client,
    pods: AdminClient,
    recorder: Recorder,
    release: Release,
    upgrades: Upgrades,
    metrics: Metrics,
}

struct Context {
    operator: Arc<Operator>,
    cluster: Cluster,
    queue: UnboundedSender<ModelKey>,
    memories: Mutex<HashMap<ModelKey, Arc<tokio::sync::Mutex<Memory>>>>,
}

/// Runs until it is dropped.
pub async fn run(client: Client, settings: Settings, metrics: Metrics) {
    metrics.lead();
    let operator = Arc::new(Operator {
        recorder: Recorder::new(
            client.clone(),
            Reporter { controller: MANAGER.into(), instance: settings.identity },
        ),
        client,
        pods: AdminClient::new(),
        release: settings.release,
        upgrades: Upgrades::new(settings.max_concurrent_upgrades),
        metrics,
    });
    let mut scopes: Vec<_> = settings.namespaces.iter().map(|name| Some(name.as_str())).collect();
    scopes.sort_unstable();
    scopes.dedup();
    if scopes.is_empty() {
        scopes.push(None);
    }
    future::join_all(scopes.iter().map(|namespace| operator.upgrades.resume(&operator.client, *namespace)))
        .await;
    future::join_all(scopes.into_iter().map(|namespace| manage(operator.clone(), namespace))).await;
}

async fn manage(operator: Arc<Operator>, namespace: Option<&str>) {
    let (cluster, object_changes) = Cluster::follow(&operator.client, namespace);
    let models = observe::watch::<Watched>(&operator.client, namespace, "");
    let (queue, pod_news) = mpsc::unbounded();
    let context = Arc::new(Context { operator, cluster, queue, memories: Mutex::default() });

    let (store, mut writer) = reflector::store();
    let model_changes = models.flat_map(|event| {
        writer.apply_watcher_event(&event);
        stream::iter(context.notice(&event, &store))
    });
    let requests = stream::select(model_changes, stream::select(object_changes, pod_news))
        .map(|model| Ok::<_, Infallible>(reference(&model)));
    let config = controller::Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE);
    let reconciler = |model, context| Box::pin(reconcile(model, context));
    applier(reconciler, error_policy, context.clone(), store.clone(), requests, config)
        .for_each(|_| async {})
        .await;
}

fn reference(model: &ModelKey) -> ObjectRef<Watched> {
    ObjectRef::new(&model.name).within(&model.namespace)
}

impl Context {
    /// Forgets deleted models, and returns those to reconcile.
    fn notice(&self, event: &Event<Watched>, store: &Store<Watched>) -> Vec<ModelKey> {
        match event {
            Event::Apply(model) => return vec![ModelKey::of(model)],
            Event::Delete(model) => self.forget(&ModelKey::of(model)),
            Event::InitDone => {
                let known: Vec<_> = self.memories.lock().keys().cloned().collect();
                known
                    .iter()
                    .filter(|model| store.get(&reference(model)).is_none())
                    .for_each(|it| self.forget(it));
                return store.state().iter().map(|model| ModelKey::of(model.as_ref())).collect();
            }
            Event::Init | Event::InitApply(_) => {}
        }
        Vec::new()
    }

    fn forget(&self, model: &ModelKey) {
        self.memories.lock().remove(model);
        self.operator.upgrades.finish(model);
        self.operator.metrics.forget(model);
    }
}

async fn reconcile(watched: Arc<Watched>, context: Arc<Context>) -> Result<Action, Error> {
    let key = ModelKey::of(watched.as_ref());
    if watched.meta().deletion_timestamp.is_some() {
        context.forget(&key);
        return Ok(Action::await_change());
    }
    let started = Instant::now();
    let outcome = match &watched.0 {
        Ok(model) => {
            let memory = context.memories.lock().entry(key).or_default().clone();
            reconcile::reconcile(model, &context, &mut *memory.lock().await).await
        }
        Err(invalid) => {
            context.forget(&key);
            publish::unreadable(&context.operator, invalid).await.map(|()| Action::await_change())
        }
    };
    context.operator.metrics.reconciled(&outcome, started.elapsed());
    outcome
}

fn error_policy(_: Arc<Watched>, error: &Error, _: Arc<Context>) -> Action {
    if error.is_race() {
        return Action::requeue(RETRY_AFTER_RACE);
    }
    warn!(%error, "reconcile failed");
    Action::requeue(RETRY)
}
