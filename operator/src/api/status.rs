use baton_rollout::{Version, VersionStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InferenceModelStatus {
    /// Ready: at least one pod answers requests. Progressing: versions or pods are changing. Degraded:
    /// something needs attention, even if the model still answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The version that gets most of the requests that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving_version: Option<Version>,
    /// The versions that serve, are on their way, or failed. Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<VersionStatus>,
    /// How many pods exist, leaving out those that are shutting down.
    #[serde(default)]
    pub replicas: i32,
    /// How many pods answer requests.
    #[serde(default)]
    pub ready_replicas: i32,
    /// The pods' label selector, for autoscalers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The model's HTTP address inside the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The host and port for gRPC inside the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_address: Option<String>,
}

impl InferenceModelStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The condition, if it is true.
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == "True")
    }
}
