//! Writes status and Events.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::error_boundary::InvalidObject;
use kube::runtime::events::{Event, EventType};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use super::{Error, MANAGER, Operator};
use crate::api::{InferenceModel, InferenceModelStatus};
use crate::render::hash;
use crate::status::{self, DEGRADED, clip};

/// The least time between two writes that change only messages and evidence.
const REFRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Publisher {
    refreshed: Option<Instant>,
    /// The resource version that our last write replaced. A cache that still shows it is stale.
    replaced: Option<String>,
}

impl Publisher {
    /// Writes `next` if it is news. Returns when to come back, if it was held back.
    pub async fn status(
        &mut self,
        operator: &Operator,
        model: &InferenceModel,
        next: &InferenceModelStatus,
    ) -> Result<Option<Duration>, Error> {
        let last = model.status.as_ref();
        if last == Some(next) || self.replaced == model.resource_version() {
            return Ok(None);
        }
        if last.is_some_and(|last| !status::differs_in_substance(last, next)) {
            if let Some(wait) = self.refreshed.and_then(|at| REFRESH.checked_sub(at.elapsed())) {
                return Ok(Some(wait));
            }
            self.refreshed = Some(Instant::now());
        } else if next.versions.iter().any(|version| version.evidence.is_some()) {
            self.refreshed = Some(Instant::now());
        }
        let written = write(operator, &model.object_ref(&()), model.resource_version(), last, next).await?;
        self.replaced = model.resource_version().filter(|replaced| written.as_ref() != Some(replaced));
        Ok(None)
    }
}

pub async fn unreadable(operator: &Operator, invalid: &InvalidObject) -> Result<(), Error> {
    let (namespace, name) = (invalid.metadata.namespace.as_deref(), invalid.metadata.name.as_deref());
    let kind = ApiResource::erase::<InferenceModel>(&());
    let api =
        Api::<DynamicObject>::namespaced_with(operator.client.clone(), namespace.unwrap_or_default(), &kind);
    let live = api.get(name.unwrap_or_default()).await?;
    let last = serde_json::from_value(live.data["status"].clone()).ok();
    let next =
        status::unreadable(&invalid.error, invalid.metadata.generation, last.as_ref(), Timestamp::now());
    if last.as_ref() == Some(&next) {
        return Ok(());
    }
    write(operator, &live.object_ref(&kind), invalid.metadata.resource_version.clone(), last.as_ref(), &next)
        .await?;
    Ok(())
}

/// Succeeds only against `resource_version`, so each change of `Degraded` gives exactly one Event.
/// Returns the new resource version.
async fn write(
    operator: &Operator,
    model: &ObjectReference,
    resource_version: Option<String>,
    last: Option<&InferenceModelStatus>,
    next: &InferenceModelStatus,
) -> Result<Option<String>, Error> {
    let kind = ApiResource::erase::<InferenceModel>(&());
    let namespace = model.namespace.as_deref().unwrap_or_default();
    let patch = Patch::Apply(json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"resourceVersion": resource_version},
        "status": next,
    }));
    let written = Api::<DynamicObject>::namespaced_with(operator.client.clone(), namespace, &kind)
        .patch_status(model.name.as_deref().unwrap_or_default(), &PatchParams::apply(MANAGER).force(), &patch)
        .await?;
    operator.metrics.wrote("InferenceModel");

    match (last.and_then(|last| last.holding(DEGRADED)), next.holding(DEGRADED)) {
        (before, Some(now)) if before.is_none_or(|before| before.reason != now.reason) => {
            announce(operator, model, EventType::Warning, &now.reason, &now.message).await;
        }
        (Some(before), None) => {
            announce(operator, model, EventType::Normal, "Recovered", &format!("{} is over", before.reason))
                .await;
        }
        _ => {}
    }
    Ok(written.resource_version())
}

pub async fn decisions(operator: &Operator, model: &InferenceModel, events: &[baton_rollout::Event]) {
    for event in events {
        let severity = if event.kind.is_warning() { EventType::Warning } else { EventType::Normal };
        operator.metrics.decided(event.kind);
        announce(operator, &model.object_ref(&()), severity, &event.kind.to_string(), &event.message).await;
    }
}

async fn announce(
    operator: &Operator,
    model: &ObjectReference,
    severity: EventType,
    reason: &str,
    message: &str,
) {
    let note = clip(message);
    info!(reason, "{note}");
    // The recorder merges Events that differ only in their notes, and would keep the first note.
    let action = format!("{reason}-{}", hash(&note));
    let event = Event { type_: severity, reason: reason.into(), note: Some(note), action, secondary: None };
    match operator.recorder.publish(&event, model).await {
        Ok(()) => operator.metrics.wrote("Event"),
        Err(error) => warn!(%error, "cannot record an Event"),
    }
}
