//! Watched copies of the objects that carry a model's label, indexed by that model.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;
use tracing::warn;

use super::ModelKey;
use crate::render::MODEL_LABEL;

/// Objects in a page of the first listing. The whole page is in memory at once.
const PAGE_SIZE: u32 = 100;

/// A namespaced type of object.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Lists and then watches for ever, in one namespace or in all. Failures are logged and retried.
pub fn watch<K: Kind>(
    client: &Client,
    namespace: Option<&str>,
    labels: &str,
) -> BoxStream<'static, Event<K>> {
    let api = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    watcher::watcher(api, watcher::Config::default().labels(labels).page_size(PAGE_SIZE))
        .default_backoff()
        .modify(|object: &mut K| object.meta_mut().managed_fields = None)
        .filter_map(|event| {
            future::ready(event.inspect_err(|error| warn!(kind = %K::kind(&()), %error, "watch failed")).ok())
        })
        .boxed()
}

struct Index<K> {
    by_model: HashMap<ModelKey, BTreeMap<String, Arc<K>>>,
    /// By namespace and name, to find an object whose label was edited.
    filed_under: HashMap<(Option<String>, String), ModelKey>,
}

impl<K: Kind> Index<K> {
    fn new() -> Self {
        Self { by_model: HashMap::new(), filed_under: HashMap::new() }
    }

    fn insert(&mut self, object: K) -> Option<ModelKey> {
        let key =
            ModelKey { namespace: object.namespace()?, name: object.labels().get(MODEL_LABEL)?.clone() };
        self.filed_under.insert((object.namespace(), object.name_any()), key.clone());
        self.by_model.entry(key.clone()).or_default().insert(object.name_any(), Arc::new(object));
        Some(key)
    }

    fn remove(&mut self, object: &K) -> Option<ModelKey> {
        let key = self.filed_under.remove(&(object.namespace(), object.name_any()))?;
        let siblings = self.by_model.get_mut(&key)?;
        siblings.remove(&object.name_any());
        if siblings.is_empty() {
            self.by_model.remove(&key);
        }
        Some(key)
    }
}

/// May lag the API server. A label proves no ownership: callers check that.
pub struct Cache<K> {
    objects: Mutex<Index<K>>,
    relisted: Mutex<Index<K>>,
    listed: SetOnce<()>,
}

impl<K: Kind> Cache<K> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            objects: Mutex::new(Index::new()),
            relisted: Mutex::new(Index::new()),
            listed: SetOnce::new(),
        })
    }

    /// Keeps the cache current while polled, and yields the models whose objects changed.
    /// `prune` drops the parts of an object that nobody reads.
    pub fn follow(
        self: &Arc<Self>,
        client: &Client,
        namespace: Option<&str>,
        prune: fn(&mut K),
    ) -> BoxStream<'static, ModelKey> {
        let cache = self.clone();
        watch(client, namespace, MODEL_LABEL)
            .flat_map(move |event| stream::iter(cache.record(event.modify(prune))))
            .boxed()
    }

    pub async fn listed(&self) {
        self.listed.wait().await;
    }

    /// In order of name.
    pub fn of(&self, model: &ModelKey) -> Vec<Arc<K>> {
        let index = self.objects.lock();
        index.by_model.get(model).map(|objects| objects.values().cloned().collect()).unwrap_or_default()
    }

    fn record(&self, event: Event<K>) -> Vec<ModelKey> {
        let mut objects = self.objects.lock();
        match event {
            Event::Apply(object) => {
                objects.remove(&object).into_iter().chain(objects.insert(object)).collect()
            }
            Event::Delete(object) => Vec::from_iter(objects.remove(&object)),
            Event::Init => {
                *self.relisted.lock() = Index::new();
                Vec::new()
            }
            Event::InitApply(object) => {
                self.relisted.lock().insert(object);
                Vec::new()
            }
            Event::InitDone => {
                let relisted = std::mem::replace(&mut *self.relisted.lock(), Index::new());
                let before = std::mem::replace(&mut *objects, relisted);
                self.listed.set(()).ok();
                before.by_model.into_keys().chain(objects.by_model.keys().cloned()).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    fn labelled(name: &str, model: &str) -> ConfigMap {
        let metadata = json!({"namespace": "ns", "name": name, "labels": {MODEL_LABEL: model}});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    fn key(name: &str) -> ModelKey {
        ModelKey { namespace: "ns".into(), name: name.into() }
    }

    #[test]
    fn a_relabelled_object_moves_and_wakes_both_models() {
        let cache = Cache::new();
        cache.record(Event::Apply(labelled("x", "a")));
        assert_eq!(cache.record(Event::Apply(labelled("x", "b"))), [key("a"), key("b")]);
        assert_eq!((cache.of(&key("a")).len(), cache.of(&key("b")).len()), (0, 1));
    }

    #[test]
    fn a_new_listing_takes_effect_at_once_when_complete() {
        let cache = Cache::new();
        cache.record(Event::Apply(labelled("x", "a")));
        cache.record(Event::Init);
        cache.record(Event::InitApply(labelled("y", "b")));
        assert_eq!((cache.of(&key("a")).len(), cache.of(&key("b")).len()), (1, 0));
        assert_eq!(cache.record(Event::InitDone), [key("a"), key("b")]);
        assert_eq!((cache.of(&key("a")).len(), cache.of(&key("b")).len()), (0, 1));
    }
}
