#![expect(clippy::duplicated_attributes, reason = "every printer column has a type")]

use std::collections::BTreeMap;
use std::time::Duration;

use baton_rollout::{Auth, Intent, Rollout, Runtime, Share, Source, Span, Swap, Versions};
use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::InferenceModelStatus;

/// What to serve, and how.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "baton.dev",
    version = "v1alpha1",
    kind = "InferenceModel",
    shortname = "im",
    namespaced,
    status = "InferenceModelStatus",
    doc = "An ONNX model served from object storage or a volume. Its name is the model's name in requests, \
           and the name of its Service: HTTP on port 8000, gRPC on 8001.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(name = "Version", type_ = "integer", json_path = ".status.servingVersion"),
    printcolumn(name = "Pods", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(
        name = "Progress",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Progressing")].reason"#
    ),
    printcolumn(
        name = "Health",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Degraded")].reason"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.uri", priority = "1"),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url", priority = "1")
)]
#[serde(rename_all = "camelCase")]
pub struct InferenceModelSpec {
    pub source: SourceSpec,
    #[serde(default)]
    pub versions: Versions,
    #[serde(default)]
    pub swap: Swap,
    /// A fixed split of the requests that name no version. The versions named are held whatever the
    /// policy. It cannot be combined with rollout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub traffic: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(default)]
    pub runtime: Runtime,
    /// How many pods serve the model. Leave it out when an autoscaler sets it. At 0 no new
    /// version is taken up.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// CPU and memory for each pod. A resource with no request and no limit gets a request of 100m CPU
    /// or 256Mi memory. With a memory limit, a version that would not fit is refused before it loads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Pins the server's image. By default, pods follow the operator's release.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// Freezes the choice of versions and stops listing the source. Pods go on serving and scaling, and
    /// a shadow or canary pauses.
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pub pod: PodSettings,
    #[serde(default)]
    pub service: ServiceSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
}

fn one() -> i32 {
    1
}

/// Where the model's version folders are. A change to anything but interval, settle and writeHistory
/// replaces the pods.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceSpec {
    /// The folder that holds the version folders: s3://bucket/path, gs://bucket/path,
    /// az://container/path, or pvc://claim/path for a PersistentVolumeClaim in this namespace.
    #[schemars(length(max = 1024))]
    pub uri: String,
    /// A Secret whose keys are named like the cloud's usual variables, such as AWS_ACCESS_KEY_ID. Pods
    /// mount it, and use new contents without a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// The store's address, for stores other than the cloud's own, such as https://minio.example.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// The bucket's region, for S3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// Allows an endpoint with plain HTTP.
    #[serde(default)]
    pub insecure: bool,
    #[serde(default)]
    pub auth: Auth,
    /// How often one pod lists the source, at least 1s. Clouds charge for each listing, so raise it
    /// where a new version may wait.
    #[serde(default = "default_interval")]
    pub interval: Span,
    /// How long the files of an upload without a manifest must stay unchanged to count as complete.
    #[serde(default = "Source::default_settle")]
    pub settle: Span,
    /// Keeps the record of verdicts in baton-history.json beside the versions, so that a new cluster resumes
    /// from it. The pods must be allowed to write that file. A claim is then mounted writable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub write_history: bool,
}

fn default_interval() -> Span {
    Span(Duration::from_secs(1))
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct NameRef {
    /// The Secret's name, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Settings passed on to the serving pods. A change replaces them.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// The pods' service account, for workload identity. Its API token is never mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Labels that a node must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Taints that the pods tolerate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// Nodes and pods to run near or away from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// How to spread the pods. Select them by the label baton.dev/model, whose value is this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// More labels. Baton's own win over these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations, for instance for a service mesh or a log collector.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The server's environment. Each flag of baton serve has a variable, such as BATON_MAX_BODY_SIZE.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Secrets for pulling the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<NameRef>>,
}

/// Settings passed on to the model's Service.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ServiceSettings {
    /// How the Service is exposed. Set tls and tokens before you expose it outside the cluster.
    #[serde(default, rename = "type")]
    pub kind: ServiceType,
    /// Annotations, for instance for a cloud's load balancer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// Serves HTTP and gRPC over TLS. New contents of the Secrets are used without a restart.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with the keys tls.crt and tls.key.
    pub secret_ref: NameRef,
    /// A Secret with the key ca.crt. Callers must then show a certificate signed by that authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_ca_secret_ref: Option<NameRef>,
}

/// Requires a bearer token from callers. New contents of the Secret are used without a restart.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    /// A Secret whose key tokens holds one token a line.
    pub secret_ref: NameRef,
}

impl InferenceModelSpec {
    pub fn intent(&self) -> Intent {
        Intent {
            versions: self.versions.clone(),
            swap: self.swap,
            traffic: self.traffic.clone(),
            rollout: self.rollout.clone(),
            runtime: self.runtime.clone(),
            allow_breaking_changes: false,
        }
    }
}

impl SourceSpec {
    /// The claim and the path within it, for a `pvc://` source.
    pub fn claim(&self) -> Option<(&str, &str)> {
        let place = self.uri.strip_prefix("pvc://")?;
        Some(place.split_once('/').unwrap_or((place, "")))
    }
}
