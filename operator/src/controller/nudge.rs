//! Gets a new plan to the pods. The kubelet takes up to a minute and a half to refresh a mounted
//! ConfigMap, but does so at once when an annotation on the pod changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use baton_rollout::Replica;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::warn;

use super::Operator;
use crate::api::InferenceModel;

const ANNOTATION: &str = "baton.dev/plan";
/// The kubelet can see the annotation before the ConfigMap, so it may take another.
const FIRST_REPEAT: Duration = Duration::from_secs(1);
const LAST_REPEAT: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Nudges {
    plan: u64,
    /// By the pod's name: when it was last annotated, and how long to wait from then.
    sent: HashMap<String, (Instant, Duration)>,
}

impl Nudges {
    /// Annotates the pods that lag behind plan number `plan`. Returns when to look again, if any does.
    pub async fn send(
        &mut self,
        operator: &Operator,
        model: &InferenceModel,
        plan: u64,
        replicas: &[Replica],
    ) -> Option<Duration> {
        annotate(operator, model, plan, self.due(plan, replicas, Instant::now())).await;
        self.sent.values().map(|(at, wait)| wait.saturating_sub(at.elapsed())).min()
    }

    fn due(&mut self, plan: u64, replicas: &[Replica], now: Instant) -> Vec<String> {
        let mut earlier = std::mem::take(&mut self.sent);
        if std::mem::replace(&mut self.plan, plan) != plan {
            earlier.clear();
        }
        let mut due = Vec::new();
        for replica in replicas {
            // A silent pod that takes requests may lag too. One that is starting mounts the current plan.
            if !replica.report.as_ref().map_or(replica.ready, |report| report.plan < plan) {
                continue;
            }
            let sent = match earlier.remove(&replica.name) {
                Some((at, wait)) if now < at + wait => (at, wait),
                last => {
                    due.push(replica.name.clone());
                    (now, last.map_or(FIRST_REPEAT, |(_, wait)| (wait * 2).min(LAST_REPEAT)))
                }
            };
            self.sent.insert(replica.name.clone(), sent);
        }
        due
    }
}

pub async fn annotate(operator: &Operator, model: &InferenceModel, plan: u64, pods: Vec<String>) {
    let api = operator.api::<Pod>(model);
    let patch = Patch::Merge(
        json!({"metadata": {"annotations": {ANNOTATION: format!("{plan} {}", Timestamp::now())}}}),
    );
    let (api, patch) = (&api, &patch);
    stream::iter(pods)
        .for_each_concurrent(AT_ONCE, |pod| async move {
            match api.patch_metadata(&pod, &PatchParams::default(), patch).await {
                Ok(_) => operator.metrics.wrote("Pod"),
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                Err(error) => warn!(pod, %error, "cannot annotate a pod, so its plan will be late"),
            }
        })
        .await;
}

#[cfg(test)]
mod tests {
    use baton_rollout::Report;

    use super::*;

    #[test]
    fn a_lagging_pod_is_annotated_ever_less_often_until_it_catches_up() {
        let on = |plan| {
            [Replica {
                name: "a".into(),
                report: Some(Report { plan, ..Report::default() }),
                ..Replica::default()
            }]
        };
        let (mut nudges, start) = (Nudges::default(), Instant::now());
        let mut is_due = |plan, reported, second| {
            !nudges.due(plan, &on(reported), start + Duration::from_secs(second)).is_empty()
        };
        assert_eq!((0..9).filter(|second| is_due(2, 1, *second)).collect::<Vec<_>>(), [0, 1, 3, 7]);
        assert!(is_due(3, 1, 9));
        assert!(!is_due(3, 3, 99));
    }
}
