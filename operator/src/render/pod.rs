//! The serving pod. It passes the `restricted` Pod Security level, and holds nothing about versions.

use baton_rollout::Device;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Value, json};

use super::revision::CLAIM_MOUNTS;
use super::{ADMIN_PORT, CONTAINER, GRPC_PORT, HTTP_PORT, PLAN_KEY, REVISION_LABEL, Revision, labels};
use crate::api::{InferenceModel, InferenceModelSpec, NameRef};

const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "256Mi")];
const GPU: &str = "nvidia.com/gpu";
/// Set in the environment, so that `pod.env` can override them.
const DEFAULT_ENV: [(&str, &str); 3] =
    [("BATON_LOG_FORMAT", "json"), ("BATON_DRAIN_DELAY", "5s"), ("BATON_MAX_CONNECTION_AGE", "5m")];

pub fn template(model: &InferenceModel, revision: &Revision, pull_policy: &str) -> Value {
    let settings = &model.spec.pod;
    let mut all_labels = settings.labels.clone();
    all_labels.extend(labels(model));
    all_labels.insert(REVISION_LABEL.into(), revision.id.clone());
    let files = files(model, revision);
    let mut args = vec!["serve".to_owned(), "--host=0.0.0.0".to_owned()];
    args.extend(files.flags);

    let container = json!({
        "name": CONTAINER,
        "image": revision.image,
        "imagePullPolicy": pull_policy,
        "args": args,
        "env": env(&model.spec),
        "ports": [
            {"name": "http", "containerPort": HTTP_PORT},
            {"name": "grpc", "containerPort": GRPC_PORT},
            {"name": "admin", "containerPort": ADMIN_PORT},
        ],
        "resources": resources(&model.spec),
        "volumeMounts": files.mounts,
        // Only readiness waits for a model, so no load is too long for the other two.
        "startupProbe": probe("/livez", 1, 600),
        "livenessProbe": probe("/livez", 10, 6),
        "readinessProbe": probe("/readyz", 1, 2),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    json!({
        "metadata": {"labels": all_labels, "annotations": settings.annotations},
        "spec": {
            "containers": [container],
            "volumes": files.volumes,
            "automountServiceAccountToken": false,
            // A Service named baton-http would otherwise set BATON_HTTP_PORT.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 60,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "serviceAccountName": settings.service_account_name,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "affinity": settings.affinity,
            "topologySpreadConstraints": settings.topology_spread_constraints,
            "imagePullSecrets": settings.image_pull_secrets,
        },
    })
}

fn probe(path: &str, period: u32, failures: u32) -> Value {
    json!({
        "httpGet": {"path": path, "port": "admin"},
        "periodSeconds": period,
        "timeoutSeconds": 3,
        "failureThreshold": failures,
    })
}

fn env(spec: &InferenceModelSpec) -> Vec<Value> {
    const REPLICA: &str = "BATON_REPLICA";
    let chosen = &spec.pod.env;
    let mut env = vec![json!({"name": REPLICA, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})];
    let defaults =
        DEFAULT_ENV.iter().filter(|(name, _)| chosen.iter().all(|variable| variable.name != *name));
    env.extend(defaults.map(|(name, value)| json!({"name": name, "value": value})));
    env.extend(chosen.iter().filter(|variable| variable.name != REPLICA).map(|variable| json!(variable)));
    env
}

fn resources(spec: &InferenceModelSpec) -> ResourceRequirements {
    let mut resources = spec.resources.clone().unwrap_or_default();
    for (name, amount) in DEFAULT_REQUESTS {
        if !resources.limits.as_ref().is_some_and(|limits| limits.contains_key(name)) {
            resources.requests.get_or_insert_default().entry(name.into()).or_insert(Quantity(amount.into()));
        }
    }
    // Any NVIDIA resource counts, such as a MIG slice.
    let has_gpu = resources.limits.iter().flatten().any(|(name, _)| name.starts_with("nvidia.com/"));
    if spec.runtime.device == Device::Cuda && !has_gpu {
        let requested = resources.requests.as_ref().and_then(|requests| requests.get(GPU)).cloned();
        resources
            .limits
            .get_or_insert_default()
            .insert(GPU.into(), requested.unwrap_or(Quantity("1".into())));
    }
    resources
}

/// The pod's volumes, and the flags that tell the server where they are.
#[derive(Default)]
struct Files {
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    flags: Vec<String>,
}

fn files(model: &InferenceModel, revision: &Revision) -> Files {
    let spec = &model.spec;
    let mut files = Files::default();
    files.mount("plan", "/etc/baton/plan", json!({"configMap": {"name": revision.plan_map_name(model)}}));
    files.flags.push(format!("--plan=/etc/baton/plan/{PLAN_KEY}"));
    files.mount("cache", "/var/cache/baton", json!({"emptyDir": {}}));
    files.flags.push("--cache-dir=/var/cache/baton".into());
    if let Some((claim, _)) = spec.source.claim() {
        let read_only = (!spec.source.write_history).then_some(true);
        let volume = json!({"persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}});
        files.mount("models", &format!("{CLAIM_MOUNTS}/{claim}"), volume);
    }
    if let Some(secret) = &spec.source.secret_ref {
        files.mount("credentials", "/etc/baton/credentials", json!({"secret": {"secretName": secret.name}}));
        files.flags.push("--credentials-dir=/etc/baton/credentials".into());
    }
    if let Some(tls) = &spec.tls {
        files.mount_keys("tls", &tls.secret_ref, &[("tls.crt", "--tls-cert"), ("tls.key", "--tls-key")]);
        if let Some(secret) = &tls.client_ca_secret_ref {
            files.mount_keys("client-ca", secret, &[("ca.crt", "--tls-client-ca")]);
        }
    }
    if let Some(tokens) = &spec.tokens {
        files.mount_keys("tokens", &tokens.secret_ref, &[("tokens", "--token-file")]);
    }
    files
}

impl Files {
    fn mount(&mut self, name: &str, path: &str, mut volume: Value) {
        let is_writable_claim =
            volume.get("persistentVolumeClaim").is_some_and(|it| it["readOnly"].is_null());
        let read_only = (volume.get("emptyDir").is_none() && !is_writable_claim).then_some(true);
        volume["name"] = name.into();
        self.volumes.push(volume);
        self.mounts.push(json!({"name": name, "mountPath": path, "readOnly": read_only}));
    }

    /// Mounts only the named keys, each given to its flag. The pod does not start if one is missing.
    fn mount_keys(&mut self, name: &str, secret: &NameRef, keys: &[(&str, &str)]) {
        let path = format!("/etc/baton/{name}");
        let items: Vec<_> = keys.iter().map(|(key, _)| json!({"key": key, "path": key})).collect();
        self.mount(name, &path, json!({"secret": {"secretName": secret.name, "items": items}}));
        self.flags.extend(keys.iter().map(|(key, flag)| format!("{flag}={path}/{key}")));
    }
}
