//! Why a pod's volumes do not mount. A missing Secret shows only in the kubelet's Events, and the
//! operator may not read Secrets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tracing::warn;

use crate::status::pods::{PodFacts, age};

/// Most pods start within this time, and nobody needs to ask about them.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_PAUSE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct MountFailures {
    next_look: Option<Instant>,
    /// By the pod's name.
    latest: HashMap<String, String>,
}

impl MountFailures {
    /// Asks about the newest pod that is slow to start, ever less often. Its siblings share its volumes.
    pub async fn refresh(&mut self, client: &Client, pods: &[Arc<Pod>], now: Timestamp) {
        let waited = |pod: &Pod| age(pod.metadata.creation_timestamp.as_ref(), now);
        let creating = pods.iter().filter(|pod| matches!(pod.waiting(), Some(("ContainerCreating", _))));
        let Some(pod) = creating.filter(|pod| waited(pod) >= PATIENCE).min_by_key(|pod| waited(pod)) else {
            *self = Self::default();
            return;
        };
        if self.next_look.is_some_and(|next| Instant::now() < next) {
            return;
        }
        self.next_look = Some(Instant::now() + (waited(pod) / 2).min(MAX_PAUSE));
        let fields = format!("involvedObject.uid={},reason=FailedMount", pod.uid().unwrap_or_default());
        let events = Api::<Event>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        match events.list(&ListParams::default().fields(&fields)).await {
            Ok(events) => {
                let newest = events.into_iter().max_by_key(|event| event.last_timestamp.clone());
                self.latest =
                    newest.and_then(|event| Some((pod.name_any(), event.message?))).into_iter().collect();
            }
            Err(error) => warn!(%error, "cannot list a pod's events"),
        }
    }

    pub fn of(&self, pod: &Pod) -> Option<&str> {
        self.latest.get(&pod.name_any()).map(String::as_str)
    }
}
