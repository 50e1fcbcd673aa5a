//! Lets a few models at a time restart for a new release.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Client;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;

use crate::observe::{self, ModelKey};
use crate::render::MODEL_LABEL;

/// A model that cannot finish gives up its turn after this long. Its old pods go on serving.
const TURN: Duration = Duration::from_mins(10);
/// A namespace that cannot be listed holds the others up for no longer than this.
const RESUME_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Upgrades {
    limit: usize,
    started: Mutex<HashMap<ModelKey, Instant>>,
}

impl Upgrades {
    pub fn new(limit: usize) -> Self {
        Self { limit, started: Mutex::default() }
    }

    /// Gives turns to the models whose pods are being replaced already, as an earlier leader may have left
    /// them. Call it for every namespace before any other model asks.
    pub async fn resume(&self, client: &Client, namespace: Option<&str>) {
        let events = observe::watch(client, namespace, MODEL_LABEL);
        tokio::time::timeout(RESUME_TIMEOUT, self.resume_from(events)).await.ok();
    }

    async fn resume_from(&self, mut events: impl Stream<Item = Event<Deployment>> + Unpin) {
        while let Some(event) = events.next().await {
            match event {
                Event::InitApply(deployment) if is_replacing_pods(&deployment) => {
                    self.admit(&ModelKey::of(&deployment), Instant::now());
                }
                Event::InitDone => return,
                _ => {}
            }
        }
    }

    /// Whether the model has a turn now, taking one if any is free.
    pub fn admit(&self, model: &ModelKey, now: Instant) -> bool {
        let mut started = self.started.lock();
        started.retain(|_, since| now.duration_since(*since) < TURN);
        if started.len() < self.limit {
            started.entry(model.clone()).or_insert(now);
        }
        started.contains_key(model)
    }

    pub fn finish(&self, model: &ModelKey) {
        self.started.lock().remove(model);
    }
}

/// Leaves out a model with no ready pod, which needs no turn, and one that has been stuck for a whole turn.
fn is_replacing_pods(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        let just_changed = status.observed_generation < deployment.metadata.generation;
        let stuck = status
            .conditions
            .iter()
            .flatten()
            .any(|it| it.reason.as_deref() == Some("ProgressDeadlineExceeded"));
        status.ready_replicas > Some(0)
            && (just_changed || (status.replicas > status.updated_replicas && !stuck))
    })
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_new_leader_counts_the_upgrades_under_way() {
        let stuck = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
        for (observed, ready, pods, updated, conditions, has_turn) in [
            (2, 1, 2, json!(1), json!([]), true),
            (2, 1, 1, json!(null), json!([]), true),
            (1, 1, 1, json!(1), json!([]), true),
            (2, 1, 1, json!(1), json!([]), false),
            (2, 0, 2, json!(1), json!([]), false),
            (2, 1, 2, json!(1), stuck, false),
        ] {
            let status = json!({
                "observedGeneration": observed,
                "readyReplicas": ready,
                "replicas": pods,
                "updatedReplicas": updated,
                "conditions": conditions,
            });
            let metadata = json!({"namespace": "ns", "name": "a", "generation": 2});
            let deployment = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
            let listing = stream::iter([Event::Init, Event::InitApply(deployment), Event::InitDone]);
            let upgrades = Upgrades::new(1);
            upgrades.resume_from(listing.chain(stream::pending())).await;
            let other = ModelKey { namespace: "ns".into(), name: "b".into() };
            assert_eq!(upgrades.admit(&other, Instant::now()), !has_turn, "{status}");
        }
    }

    #[test]
    fn a_turn_passes_on_when_it_finishes_or_runs_out() {
        let [a, b, c] = ["a", "b", "c"].map(|name| ModelKey { namespace: "ns".into(), name: name.into() });
        let (upgrades, now) = (Upgrades::new(1), Instant::now());
        assert!(upgrades.admit(&a, now) && upgrades.admit(&a, now));
        assert!(!upgrades.admit(&b, now));
        upgrades.finish(&a);
        assert!(upgrades.admit(&b, now));
        assert!(!upgrades.admit(&c, now + TURN / 2));
        assert!(upgrades.admit(&c, now + TURN));
    }
}
