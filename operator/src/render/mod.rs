//! Which objects does a model become? Pure functions from the resource to what the operator applies.

mod deployment;
mod pod;
mod revision;

use std::collections::BTreeMap;

use baton_rollout::Plan;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::deployment::{Deployed, Release, deployment};
pub use self::revision::{Revision, source};
use crate::api::InferenceModel;

/// On every object and pod of a model. Its value is the model's name.
pub const MODEL_LABEL: &str = "baton.dev/model";
/// On plans and pods. Its value is the [`Revision`]'s id.
pub const REVISION_LABEL: &str = "baton.dev/revision";
/// On every object that the operator makes.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "baton-operator");
pub const PLAN_KEY: &str = "plan.json";
pub const CONTAINER: &str = "server";
pub const HTTP_PORT: u16 = 8000;
pub const GRPC_PORT: u16 = 8001;
pub const ADMIN_PORT: u16 = 8002;

/// Leaves out the admin port.
pub fn service(model: &InferenceModel) -> Value {
    let (http, grpc) =
        if model.spec.tls.is_some() { ("https", "https") } else { ("http", "kubernetes.io/h2c") };
    let annotations = Some(model.spec.service.annotations.clone());
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": ObjectMeta { annotations, ..metadata(model) },
        "spec": {
            "type": model.spec.service.kind,
            "selector": selector(model),
            "ports": [
                {"name": "http", "port": HTTP_PORT, "targetPort": "http", "appProtocol": http},
                {"name": "grpc", "port": GRPC_PORT, "targetPort": "grpc", "appProtocol": grpc},
            ],
        },
    })
}

/// Lets one pod go at a time. Pods that are `stuck` unready stop counting against it, so that a
/// replacement that never comes cannot block a drain for ever.
pub fn disruption_budget(model: &InferenceModel, stuck: usize) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(model),
        "spec": {
            "selector": {"matchLabels": selector(model)},
            "maxUnavailable": 1 + stuck,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    })
}

pub fn plan_map(model: &InferenceModel, revision: &Revision, plan: &Plan) -> ConfigMap {
    let mut map = ConfigMap {
        metadata: ObjectMeta { name: Some(revision.plan_map_name(model)), ..metadata(model) },
        data: Some(plan_data(plan)),
        ..ConfigMap::default()
    };
    map.labels_mut().insert(REVISION_LABEL.into(), revision.id.clone());
    map
}

pub fn plan_data(plan: &Plan) -> BTreeMap<String, String> {
    [(PLAN_KEY.into(), serde_json::to_string(plan).expect("a plan is valid JSON"))].into()
}

/// A short hash, for telling whether something changed.
pub fn hash(value: &impl Serialize) -> String {
    let bytes = serde_json::to_vec(value).expect("rendered values are valid JSON");
    hex::encode(&Sha256::digest(bytes)[..5])
}

fn selector(model: &InferenceModel) -> Value {
    json!({MODEL_LABEL: model.name_any()})
}

fn labels(model: &InferenceModel) -> BTreeMap<String, String> {
    let name = model.name_any();
    [
        (MODEL_LABEL, name.as_str()),
        ("app.kubernetes.io/name", "baton"),
        ("app.kubernetes.io/instance", &name),
        ("app.kubernetes.io/component", "server"),
        MANAGED_BY,
    ]
    .into_iter()
    .map(|(key, value)| (key.into(), value.into()))
    .collect()
}

pub fn owner(model: &InferenceModel) -> Option<OwnerReference> {
    // Blocking the owner's deletion would need the right to update the model's finalizers.
    model.controller_owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: None, ..owner })
}

fn metadata(model: &InferenceModel) -> ObjectMeta {
    ObjectMeta {
        name: Some(model.name_any()),
        namespace: model.namespace(),
        labels: Some(labels(model)),
        owner_references: owner(model).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

#[cfg(test)]
pub mod tests;
