use baton_rollout::{Device, Engine, Runtime};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{REVISION_LABEL, Revision, hash, metadata, pod, selector};
use crate::api::InferenceModel;

const RELEASE: &str = "baton.dev/release";
const IMAGE: &str = "baton.dev/image";
const EPOCH: &str = "baton.dev/epoch";

/// What the operator, rather than the user, puts into every pod template.
#[derive(Clone, Debug)]
pub struct Release {
    pub image: String,
    /// These two are `image` with a suffix unless set.
    pub openvino_image: Option<String>,
    pub cuda_image: Option<String>,
    pub pull_policy: String,
}

impl Release {
    /// The image that holds the engine which `runtime` asks for.
    pub fn image_for(&self, runtime: &Runtime) -> String {
        let (set, suffix) = match (runtime.engine, runtime.device) {
            (Engine::OnnxRuntime, Device::Cpu) => return self.image.clone(),
            (Engine::OnnxRuntime, Device::Cuda) => (&self.cuda_image, "cuda"),
            (Engine::OpenVino, _) => (&self.openvino_image, "openvino"),
        };
        set.clone().unwrap_or_else(|| format!("{}-{suffix}", self.image))
    }

    fn stamp(&self, model: &InferenceModel) -> String {
        hash(&[env!("CARGO_PKG_VERSION"), &self.image_for(&model.spec.runtime), &self.pull_policy])
    }
}

pub fn deployment(model: &InferenceModel, revision: &Revision, release: &Release) -> Value {
    let annotations = [
        (RELEASE.into(), release.stamp(model)),
        (REVISION_LABEL.into(), revision.id.clone()),
        (IMAGE.into(), revision.image.clone()),
        (EPOCH.into(), revision.epoch.to_string()),
    ];
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": ObjectMeta { annotations: Some(annotations.into()), ..metadata(model) },
        "spec": {
            "replicas": model.spec.replicas,
            "selector": {"matchLabels": selector(model)},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
            // An old template's plan is deleted with its last pod, so there is nothing to roll back to.
            "revisionHistoryLimit": 0,
            "template": pod::template(model, revision, &release.pull_policy),
        },
    })
}

/// What a live Deployment was rendered from.
#[derive(Clone, Debug)]
pub struct Deployed {
    pub revision: Revision,
    release: String,
}

impl Deployed {
    pub fn read(deployment: &Deployment) -> Option<Self> {
        let note = |key| deployment.annotations().get(key).cloned();
        let revision =
            Revision { id: note(REVISION_LABEL)?, image: note(IMAGE)?, epoch: note(EPOCH)?.parse().ok()? };
        Some(Self { revision, release: note(RELEASE)? })
    }

    /// Whether a new release is the only reason for a new revision, so that its pods can wait their turn.
    pub fn needs_only_upgrade(&self, model: &InferenceModel, release: &Release) -> bool {
        let image = model.spec.image.as_ref().unwrap_or(&self.revision.image);
        self.release != release.stamp(model)
            && Revision::new(model, image, self.revision.epoch) == self.revision
    }
}
