use baton_rollout::{Failure, Reason};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::render::tests::model;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn pod(status: Value) -> Arc<Pod> {
    let metadata = json!({"name": "m-1", "creationTimestamp": Time(START)});
    Arc::new(serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap())
}

fn ready_pod() -> Arc<Pod> {
    pod(json!({"conditions": [{"type": "Ready", "status": "True"}]}))
}

fn container(state: Value) -> Arc<Pod> {
    let server = json!({"name": "server", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    pod(json!({"containerStatuses": [server]}))
}

fn summary(status: &InferenceModelStatus) -> Vec<String> {
    status.conditions.iter().map(|it| format!("{}={} {}", it.type_, it.status, it.reason)).collect()
}

fn denied() -> baton_rollout::Status {
    baton_rollout::Status { problems: vec![Failure::new(Reason::AccessDenied, "403")], ..Default::default() }
}

#[test]
fn a_problem_takes_readiness_only_when_no_pod_answers() {
    let (model, pods) = (model(json!({})), [ready_pod()]);
    let serving = compute(&model, &Facts { versions: denied(), pods: &pods, ..Facts::default() }, START);
    assert_eq!(
        summary(&serving),
        ["Ready=True Serving", "Progressing=True UpdatingPods", "Degraded=True AccessDenied"]
    );
    let down = compute(&model, &Facts { versions: denied(), ..Facts::default() }, START);
    assert_eq!(summary(&down)[0], "Ready=False AccessDenied");
}

#[test]
fn the_same_facts_give_the_same_status_later() {
    let mut model = model(json!({}));
    let facts = Facts { versions: denied(), ..Facts::default() };
    model.status = Some(compute(&model, &facts, START));
    assert_eq!(Some(compute(&model, &facts, START + SignedDuration::from_hours(1))), model.status);
}

#[test]
fn a_new_message_is_not_substance_but_a_new_reason_is() {
    let status = |reason, message: &str| {
        let versions =
            baton_rollout::Status { problems: vec![Failure::new(reason, message)], ..Default::default() };
        compute(&model(json!({})), &Facts { versions, ..Facts::default() }, START)
    };
    let old = status(Reason::AccessDenied, "request 1");
    assert!(!differs_in_substance(&old, &status(Reason::AccessDenied, "request 2")));
    assert!(differs_in_substance(&old, &status(Reason::NoVersions, "request 1")));
}

#[test]
fn each_way_of_not_starting_has_its_reason() {
    let waiting = |reason, message| container(json!({"waiting": {"reason": reason, "message": message}}));
    let creating = || waiting("ContainerCreating", "");
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    for (pod, mount_failure, expected) in [
        (pod(json!({"conditions": [unscheduled]})), None, Some("Unschedulable")),
        (waiting("ImagePullBackOff", ""), None, Some("ImagePullFailed")),
        (creating(), None, None),
        (creating(), Some(r#"secret "s3" not found"#), Some("SecretNotFound")),
        (creating(), Some("references non-existent secret key: tls.crt"), Some("SecretNotFound")),
        (creating(), Some("mount.nfs: timed out"), Some("MountFailed")),
        (waiting("CreateContainerConfigError", r#"secret "x" not found"#), None, Some("SecretNotFound")),
        (waiting("CreateContainerConfigError", "image will run as root"), None, Some("ContainerFailed")),
        (container(json!({"running": {}})), Some(r#"secret "s3" not found"#), None),
    ] {
        assert_eq!(
            pods::start_problem(&pod, mount_failure).map(|problem| problem.reason).as_deref(),
            expected
        );
    }
}

#[test]
fn a_crash_is_told_from_an_oom_kill() {
    let crash = |exit| pods::crash_problem(&container(json!({"terminated": exit})), START).unwrap();
    assert_eq!(crash(json!({"exitCode": 137, "reason": "OOMKilled"})).reason, "InsufficientMemory");
    let crashed = crash(json!({"exitCode": 1, "message": "starting\nbad certificate\n"}));
    assert_eq!(crashed.reason, "PodCrashing");
    assert!(crashed.message.ends_with("Last line: bad certificate"));
}

#[test]
fn only_a_long_unready_pod_is_stuck() {
    let later = |minutes| START + SignedDuration::from_mins(minutes);
    assert!(!pods::is_stuck(&pod(json!({})), later(14)));
    assert!(pods::is_stuck(&pod(json!({})), later(16)));
    assert!(!pods::is_stuck(&ready_pod(), later(16)));
}

#[test]
fn untrusted_text_becomes_one_short_line() {
    assert_eq!(clip("a\n\u{1b}[2Jb"), "a  [2Jb");
    let cut = clip(&"€".repeat(1000));
    assert_eq!(cut, "€".repeat(332) + "...");
    assert_eq!(clip(&cut), cut);
}
