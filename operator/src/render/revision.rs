//! Which pods share a plan.

use baton_rollout::Source;
use kube::ResourceExt;
use serde_json::json;

use super::hash;
use crate::api::{InferenceModel, SourceSpec};

pub(super) const CLAIM_MOUNTS: &str = "/mnt/models";

/// One combination of source, credentials, image, engine and resources. What its pods can reach and load says
/// nothing about another's, so each has its own plan, judged only by its own pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub id: String,
    pub image: String,
    /// Rises when a plan is lost. New pods then start afresh while the old ones go on serving.
    pub epoch: u32,
}

impl Revision {
    pub fn new(model: &InferenceModel, image: &str, epoch: u32) -> Self {
        let spec = &model.spec;
        let place = &spec.source;
        let mut parts = vec![
            json!([place.uri, place.endpoint, place.region, place.insecure]),
            json!([place.auth, place.secret_ref, spec.pod.service_account_name, spec.pod.env]),
            json!([image, spec.resources, epoch]),
        ];
        // A pinned image does not change with these.
        let machinery = (spec.runtime.engine, spec.runtime.device);
        parts.extend((machinery != Default::default()).then(|| json!(machinery)));
        Self { id: hash(&parts), image: image.into(), epoch }
    }

    pub fn plan_map_name(&self, model: &InferenceModel) -> String {
        format!("{}-plan-{}", model.name_any(), self.id)
    }
}

/// The source as pods see it. A claim's name is part of its path, so two claims are never the same place.
pub fn source(spec: &SourceSpec) -> Source {
    Source {
        uri: spec
            .claim()
            .map_or_else(|| spec.uri.clone(), |(claim, path)| format!("{CLAIM_MOUNTS}/{claim}/{path}")),
        endpoint: spec.endpoint.clone(),
        region: spec.region.clone(),
        insecure: spec.insecure,
        auth: spec.auth,
        settle: spec.settle,
        write_history: spec.write_history,
    }
}
