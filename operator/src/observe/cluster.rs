//! The objects that each model owns.

use std::sync::Arc;

use futures::Stream;
use futures::stream::select_all;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Client, Resource, ResourceExt};

use super::ModelKey;
use super::cache::{Cache, Kind};
use crate::api::InferenceModel;
use crate::render::{MANAGED_BY, MODEL_LABEL, REVISION_LABEL};

/// The caches of one namespace, or of all.
pub struct Cluster {
    deployments: Arc<Cache<Deployment>>,
    replica_sets: Arc<Cache<ReplicaSet>>,
    pods: Arc<Cache<Pod>>,
    plan_maps: Arc<Cache<ConfigMap>>,
    services: Arc<Cache<Service>>,
    budgets: Arc<Cache<PodDisruptionBudget>>,
}

/// Only objects whose chain of controllers leads to the model.
pub struct Owned {
    pub deployment: Option<Arc<Deployment>>,
    pub service: Option<Arc<Service>>,
    pub budget: Option<Arc<PodDisruptionBudget>>,
    pub plan_maps: Vec<Arc<ConfigMap>>,
    /// Leaves out pods that have ended or are shutting down.
    pub pods: Vec<Arc<Pod>>,
    /// The revisions that have a pod, even one that is shutting down, or may yet get one.
    pub revisions_in_use: Vec<String>,
}

/// Objects that a model may adopt.
pub struct Strays {
    pub plan_maps: Vec<Arc<ConfigMap>>,
    pub deployment: Vec<Arc<Deployment>>,
    pub service: Vec<Arc<Service>>,
    pub budget: Vec<Arc<PodDisruptionBudget>>,
}

impl Cluster {
    /// The caches stay current while the stream is polled. It yields the models whose objects changed.
    pub fn follow(client: &Client, namespace: Option<&str>) -> (Self, impl Stream<Item = ModelKey> + use<>) {
        let cluster = Self {
            deployments: Cache::new(),
            replica_sets: Cache::new(),
            pods: Cache::new(),
            plan_maps: Cache::new(),
            services: Cache::new(),
            budgets: Cache::new(),
        };
        let changes = select_all([
            cluster.deployments.follow(client, namespace, |_| {}),
            cluster.replica_sets.follow(client, namespace, |set| {
                set.metadata.annotations = None;
                set.spec.iter_mut().for_each(|spec| spec.template = None);
            }),
            cluster.pods.follow(client, namespace, |pod| pod.spec = None),
            cluster.plan_maps.follow(client, namespace, |_| {}),
            cluster.services.follow(client, namespace, |_| {}),
            cluster.budgets.follow(client, namespace, |_| {}),
        ]);
        (cluster, changes)
    }

    pub async fn strays_of(&self, model: &InferenceModel) -> Strays {
        Strays {
            plan_maps: strays(&self.plan_maps, model).await,
            deployment: strays(&self.deployments, model).await,
            service: strays(&self.services, model).await,
            budget: strays(&self.budgets, model).await,
        }
    }

    /// Waits for the first listings, before which every object would seem to be missing.
    pub async fn owned_by(&self, model: &InferenceModel) -> Owned {
        let key = ModelKey::of(model);
        let deployment = controlled(&self.deployments, &key, &[model]).await.pop();
        let sets = controlled(&self.replica_sets, &key, &Vec::from_iter(deployment.as_deref())).await;
        let mut pods = controlled(&self.pods, &key, &Vec::from_iter(sets.iter().map(Arc::as_ref))).await;
        pods.retain(|pod| !has_ended(pod));

        let growing = sets.iter().filter(|set| set.spec.as_ref().and_then(|spec| spec.replicas) != Some(0));
        let revisions_in_use = (growing.filter_map(|set| revision_of(set.as_ref())))
            .chain(pods.iter().filter_map(|pod| revision_of(pod.as_ref())))
            .map(str::to_owned)
            .collect();
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        Owned {
            deployment,
            service: controlled(&self.services, &key, &[model]).await.pop(),
            budget: controlled(&self.budgets, &key, &[model]).await.pop(),
            plan_maps: controlled(&self.plan_maps, &key, &[model]).await,
            pods,
            revisions_in_use,
        }
    }
}

async fn controlled<K: Kind>(cache: &Cache<K>, model: &ModelKey, owners: &[&impl Resource]) -> Vec<Arc<K>> {
    cache.listed().await;
    let mut objects = cache.of(model);
    objects.retain(|object| owners.iter().any(|owner| is_controlled_by(object.as_ref(), *owner)));
    objects
}

async fn strays<K: Kind>(cache: &Cache<K>, model: &InferenceModel) -> Vec<Arc<K>> {
    cache.listed().await;
    let mut objects = cache.of(&ModelKey::of(model));
    objects.retain(|object| is_stray(object.as_ref(), model));
    objects
}

/// Whether the operator made `object` for a model of this name, and nothing but such a model claims it now.
pub fn is_stray(object: &impl Resource, model: &InferenceModel) -> bool {
    let name = model.name_any();
    let has_label = |(key, value): (&str, &str)| object.labels().get(key).is_some_and(|it| it == value);
    let own_name = revision_of(object).map_or_else(|| name.clone(), |id| format!("{name}-plan-{id}"));
    let mut controllers = object.owner_references().iter().filter(|it| it.controller == Some(true));
    [MANAGED_BY, (MODEL_LABEL, &name)].into_iter().all(has_label)
        && object.name_any() == own_name
        && object.meta().deletion_timestamp.is_none()
        && controllers.all(|owner| {
            owner.kind == InferenceModel::kind(&())
                && owner.name == name
                && Some(&owner.uid) != model.meta().uid.as_ref()
        })
}

pub fn is_controlled_by(object: &impl Resource, owner: &impl Resource) -> bool {
    let uid = owner.meta().uid.as_ref();
    object.owner_references().iter().any(|it| it.controller == Some(true) && Some(&it.uid) == uid)
}

pub fn revision_of(object: &impl Resource) -> Option<&str> {
    object.labels().get(REVISION_LABEL).map(String::as_str)
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::render::tests::model;

    #[test]
    fn only_what_was_made_for_a_model_of_this_name_is_a_stray() {
        let mut model = model(json!({}));
        model.metadata.uid = Some("now".into());
        let name = model.name_any();
        let owner = |kind: &str, uid: &str| json!({"ownerReferences": [{"apiVersion": "v", "kind": kind, "name": name, "uid": uid, "controller": true}]});
        for (changes, expected) in [
            (json!({}), true),
            (owner("InferenceModel", "earlier"), true),
            (owner("InferenceModel", "now"), false),
            (owner("Application", "other"), false),
            (json!({"name": "copy"}), false),
            (json!({"labels": {MODEL_LABEL: name}}), false),
            (json!({"deletionTimestamp": "2027-01-01T00:00:00Z"}), false),
        ] {
            let mut metadata =
                json!({"name": name, "labels": {MODEL_LABEL: name, MANAGED_BY.0: MANAGED_BY.1}});
            metadata.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            let service: Service =
                serde_json::from_value(Value::from_iter([("metadata", metadata)])).unwrap();
            assert_eq!(is_stray(&service, &model), expected, "{changes}");
        }
    }
}
