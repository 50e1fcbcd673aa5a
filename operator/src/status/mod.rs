//! What do we tell the user? The one place where status is computed. Pure.

pub mod pods;
mod problem;

use std::sync::Arc;

use baton_rollout::{Swap, Version, VersionStatus};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use self::pods::PodFacts;
pub use self::problem::{Problem, Trouble, clip};
use crate::api::{InferenceModel, InferenceModelStatus};
use crate::render::{GRPC_PORT, HTTP_PORT, MODEL_LABEL};

pub const READY: &str = "Ready";
pub const PROGRESSING: &str = "Progressing";
pub const DEGRADED: &str = "Degraded";

/// How many problems `Degraded` spells out.
const MAX_PROBLEMS: usize = 5;

#[derive(Default)]
pub struct Facts<'a> {
    /// The planner's account of the current revision.
    pub versions: baton_rollout::Status,
    /// Set while only pods of an older revision answer: the version that they serve.
    pub served_by_older_pods: Option<Version>,
    /// The pods of every revision, but for those that are shutting down.
    pub pods: &'a [Arc<Pod>],
    pub deployment: Option<&'a Deployment>,
    /// Ready pods that do not follow the current plan yet.
    pub lagging: Vec<String>,
    pub upgrade_queued: bool,
    /// Refused objects, and pods that cannot start or be reached.
    pub problems: Vec<Problem>,
}

/// A condition's status, reason and message.
type Verdict = (bool, String, String);

fn verdict(status: bool, reason: &str, message: impl Into<String>) -> Verdict {
    (status, reason.into(), message.into())
}

pub fn compute(model: &InferenceModel, facts: &Facts<'_>, now: Timestamp) -> InferenceModelStatus {
    let (name, namespace) = (model.name_any(), model.namespace().unwrap_or_default());
    let host = format!("{name}.{namespace}.svc");
    let scheme = if model.spec.tls.is_some() { "https" } else { "http" };
    let problems = problems(facts, now);
    let verdicts = [
        (READY, ready(model, facts, problems.first())),
        (PROGRESSING, progressing(model, facts)),
        (DEGRADED, degraded(&problems)),
    ];
    InferenceModelStatus {
        conditions: conditions(verdicts, model.metadata.generation, model.status.as_ref(), now),
        observed_generation: model.metadata.generation,
        serving_version: facts.serving_version(),
        versions: facts.versions.versions.iter().map(printable).collect(),
        replicas: facts.pods.len() as i32,
        ready_replicas: facts.ready_pods(),
        selector: Some(format!("{MODEL_LABEL}={name}")),
        url: Some(format!("{scheme}://{host}:{HTTP_PORT}/v2/models/{name}")),
        grpc_address: Some(format!("{host}:{GRPC_PORT}")),
    }
}

/// The status of a resource that passed the schema but that this release cannot read.
pub fn unreadable(
    error: &str,
    generation: Option<i64>,
    last: Option<&InferenceModelStatus>,
    now: Timestamp,
) -> InferenceModelStatus {
    let problem =
        Trouble::InvalidSpec.because(format!("the spec cannot be read, so nothing is changed: {error}"));
    let mut status =
        InferenceModelStatus { observed_generation: generation, ..last.cloned().unwrap_or_default() };
    status.conditions.retain(|condition| condition.type_ != DEGRADED);
    status.conditions.extend(conditions([(DEGRADED, degraded(&[problem]))], generation, last, now));
    status
}

/// Whether the two differ in more than messages and evidence, which can change with every request.
pub fn differs_in_substance(old: &InferenceModelStatus, new: &InferenceModelStatus) -> bool {
    let substance = |status: &InferenceModelStatus| {
        let mut status = status.clone();
        status.conditions.iter_mut().for_each(|condition| condition.message.clear());
        for version in &mut status.versions {
            (version.message, version.evidence) = (None, None);
        }
        status
    };
    substance(old) != substance(new)
}

/// Whether every pod of the Deployment has its current template and is ready.
pub fn is_rolled_out(deployment: &Deployment) -> bool {
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    deployment.status.as_ref().is_some_and(|status| {
        let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
        status.observed_generation >= deployment.metadata.generation
            && counts.iter().all(|count| count.unwrap_or(0) == wanted)
    })
}

impl Facts<'_> {
    fn ready_pods(&self) -> i32 {
        self.pods.iter().filter(|pod| pod.is_ready()).count() as i32
    }

    fn serving_version(&self) -> Option<Version> {
        self.served_by_older_pods.or(self.versions.serving_version)
    }
}

fn printable(version: &VersionStatus) -> VersionStatus {
    VersionStatus { message: version.message.as_deref().map(clip), ..version.clone() }
}

/// Most urgent first, one of each reason. Crashes come last, since the planner often knows their cause.
fn problems(facts: &Facts<'_>, now: Timestamp) -> Vec<Problem> {
    let all = (facts.problems.iter().cloned())
        .chain(facts.deployment.and_then(rejected_pods))
        .chain(facts.versions.problems.iter().map(Problem::from))
        .chain(facts.pods.iter().filter_map(|pod| pods::crash_problem(pod, now)));
    let mut distinct: Vec<Problem> = Vec::new();
    for problem in all {
        if distinct.len() < MAX_PROBLEMS && distinct.iter().all(|earlier| earlier.reason != problem.reason) {
            distinct.push(problem);
        }
    }
    distinct
}

fn rejected_pods(deployment: &Deployment) -> Option<Problem> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure = conditions.iter().find(|it| it.type_ == "ReplicaFailure" && it.status == "True")?;
    Some(
        Trouble::PodsRejected.because(format!("the cluster refuses the pods: {}", failure.message.as_ref()?)),
    )
}

fn ready(model: &InferenceModel, facts: &Facts<'_>, problem: Option<&Problem>) -> Verdict {
    match (facts.ready_pods(), problem) {
        _ if model.spec.replicas == 0 => verdict(false, "ScaledToZero", "spec.replicas is 0"),
        (0, Some(problem)) => verdict(false, &problem.reason, &problem.message),
        (0, None) => verdict(false, "Starting", "no pod is ready yet"),
        _ if model.spec.swap == Swap::ResourcePreserving && model.spec.replicas == 1 => verdict(
            true,
            "Serving",
            "the model answers; with one replica and ResourcePreserving, requests will wait during a swap",
        ),
        _ => verdict(true, "Serving", "the model answers"),
    }
}

fn progressing(model: &InferenceModel, facts: &Facts<'_>) -> Verdict {
    let wanted = model.spec.replicas;
    let pods_settled = facts.deployment.is_some_and(is_rolled_out) && facts.ready_pods() == wanted;
    if wanted == 0 {
        verdict(false, "ScaledToZero", "the choice of versions is frozen while there are no pods")
    } else if let Some(progress) = facts.versions.progress.as_ref().filter(|_| !model.spec.suspend) {
        verdict(true, &progress.state.to_string(), clip(&progress.message))
    } else if !pods_settled {
        let message = "waiting until every pod has the current settings and is ready";
        verdict(true, "UpdatingPods", message)
    } else if !facts.lagging.is_empty() {
        verdict(
            true,
            "Propagating",
            clip(&format!("waiting for {} to follow the plan", facts.lagging.join(", "))),
        )
    } else if facts.upgrade_queued {
        verdict(true, "UpgradeQueued", "the pods restart for the new release once other models have")
    } else if model.spec.suspend {
        verdict(false, "Suspended", "spec.suspend freezes the choice of versions")
    } else {
        verdict(false, "Settled", "nothing is changing")
    }
}

fn degraded(problems: &[Problem]) -> Verdict {
    let Some((first, others)) = problems.split_first() else {
        return verdict(false, "Healthy", "nothing needs attention");
    };
    let others: String =
        others.iter().map(|other| format!(" | {}: {}", other.reason, other.message)).collect();
    verdict(true, &first.reason, format!("{}{others}", first.message))
}

fn conditions(
    verdicts: impl IntoIterator<Item = (&'static str, Verdict)>,
    generation: Option<i64>,
    last: Option<&InferenceModelStatus>,
    now: Timestamp,
) -> Vec<Condition> {
    let condition = |(kind, (holds, reason, message)): (&str, Verdict)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = last.and_then(|last| last.condition(kind)).filter(|last| last.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason,
            message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |last| last.last_transition_time.clone()),
        }
    };
    verdicts.into_iter().map(condition).collect()
}

#[cfg(test)]
mod tests;
