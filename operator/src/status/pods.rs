//! Why a pod is not serving, read from what Kubernetes says about it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{Problem, Trouble};
use crate::render::CONTAINER;

/// A crash stays in status for this long after the restart, unless the pod turns ready.
const RECENT_CRASH: Duration = Duration::from_secs(30);
/// After this long unready, a pod no longer counts against the disruption budget.
const STUCK: Duration = Duration::from_mins(15);

pub trait PodFacts {
    fn condition(&self, kind: &str) -> Option<&PodCondition>;
    fn server(&self) -> Option<&ContainerStatus>;

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    fn is_running(&self) -> bool {
        self.server().and_then(|server| server.state.as_ref()).is_some_and(|state| state.running.is_some())
    }

    /// The reason and message of a container that has yet to start.
    fn waiting(&self) -> Option<(&str, &str)> {
        let waiting = self.server()?.state.as_ref()?.waiting.as_ref()?;
        Some((waiting.reason.as_deref()?, waiting.message.as_deref().unwrap_or_default()))
    }

    fn last_exit(&self) -> Option<&ContainerStateTerminated> {
        let server = self.server()?;
        [&server.state, &server.last_state].into_iter().find_map(|state| state.as_ref()?.terminated.as_ref())
    }

    fn was_oom_killed(&self) -> bool {
        self.last_exit().is_some_and(|exit| exit.reason.as_deref() == Some("OOMKilled"))
    }
}

impl PodFacts for Pod {
    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    fn server(&self) -> Option<&ContainerStatus> {
        self.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
    }
}

pub fn age(since: Option<&Time>, now: Timestamp) -> Duration {
    since.and_then(|since| now.duration_since(since.0).try_into().ok()).unwrap_or_default()
}

pub fn is_stuck(pod: &Pod, now: Timestamp) -> bool {
    let changed = pod.condition("Ready").and_then(|ready| ready.last_transition_time.as_ref());
    !pod.is_ready() && age(changed.or(pod.metadata.creation_timestamp.as_ref()), now) > STUCK
}

/// What keeps the pod from starting. `mount_failure` is the kubelet's latest word on its volumes.
pub fn start_problem(pod: &Pod, mount_failure: Option<&str>) -> Option<Problem> {
    let name = pod.name_any();
    if let Some(scheduled) = pod.condition("PodScheduled")
        && scheduled.reason.as_deref() == Some("Unschedulable")
    {
        let cause = scheduled.message.as_deref().unwrap_or_default();
        return Some(Trouble::Unschedulable.because(format!(
            "no node takes pod {name}; check spec.resources, spec.pod and any claim: {cause}"
        )));
    }
    match (pod.waiting()?, mount_failure) {
        (("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName", cause), _) => {
            Some(Trouble::ImagePullFailed.because(format!(
                "pod {name} cannot get its image; check spec.image and spec.pod.imagePullSecrets: {cause}"
            )))
        }
        (("CreateContainerConfigError", cause), _) | (("ContainerCreating", _), Some(cause))
            if names_missing_secret(cause) =>
        {
            Some(Trouble::SecretNotFound.because(format!(
                "pod {name} needs a Secret, or a key of one; create it in this namespace or correct its name: {cause}"
            )))
        }
        (("ContainerCreating", _), Some(cause)) => {
            Some(Trouble::MountFailed.because(format!("pod {name} cannot mount a volume: {cause}")))
        }
        (("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError", cause), _) => {
            Some(Trouble::ContainerFailed.because(format!("pod {name} cannot start its container: {cause}")))
        }
        _ => None,
    }
}

fn names_missing_secret(cause: &str) -> bool {
    cause.contains("non-existent secret key") || cause.contains("secret \"") && cause.contains("not found")
}

pub fn crash_problem(pod: &Pod, now: Timestamp) -> Option<Problem> {
    let exit = pod.last_exit()?;
    if pod.is_running() && (pod.is_ready() || age(exit.finished_at.as_ref(), now) > RECENT_CRASH) {
        return None;
    }
    let name = pod.name_any();
    if pod.was_oom_killed() {
        let message = format!("pod {name} was killed for lack of memory; raise spec.resources.limits.memory");
        return Some(Trouble::InsufficientMemory.because(message));
    }
    let last_words = exit.message.as_deref().and_then(|log| log.lines().next_back()).unwrap_or("none");
    Some(Trouble::PodCrashing.because(format!(
        "pod {name} exited with code {}; see `kubectl logs --previous {name}`. Last line: {last_words}",
        exit.exit_code
    )))
}
