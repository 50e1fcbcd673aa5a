use k8s_openapi::api::apps::v1::Deployment;

use super::*;

/// A model with the fields of `spec`, and a source if that has none.
pub fn model(mut spec: Value) -> InferenceModel {
    spec.as_object_mut().unwrap().entry("source").or_insert(json!({"uri": "s3://models/m"}));
    let metadata = json!({"name": "m", "namespace": "ns", "uid": "u", "generation": 7});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn release(image: &str) -> Release {
    Release {
        image: image.into(),
        openvino_image: None,
        cuda_image: None,
        pull_policy: "IfNotPresent".into(),
    }
}

fn revision(spec: Value) -> Revision {
    Revision::new(&model(spec), "baton:1", 0)
}

fn rendered(spec: Value) -> Value {
    deployment(&model(spec.clone()), &revision(spec), &release("baton:1"))
}

fn template(spec: Value) -> Value {
    rendered(spec)["spec"]["template"].take()
}

#[test]
fn a_claim_is_writable_only_for_the_history() {
    for (write_history, read_only) in [(false, json!(true)), (true, json!(null))] {
        let pod = template(json!({"source": {"uri": "pvc://store/m", "writeHistory": write_history}}));
        let models = |list: &serde_json::Value| {
            list.as_array().unwrap().iter().find(|it| it["name"] == "models").cloned()
        };
        let (volume, mount) =
            (models(&pod["spec"]["volumes"]), models(&pod["spec"]["containers"][0]["volumeMounts"]));
        assert_eq!(volume.unwrap()["persistentVolumeClaim"]["readOnly"], read_only);
        assert_eq!(mount.unwrap()["readOnly"], read_only);
    }
}

#[test]
fn nothing_about_versions_reaches_the_pod_template() {
    for change in [
        json!({"versions": {"specific": [3], "labels": {"stable": 3}}}),
        json!({"swap": "ResourcePreserving", "runtime": {"batching": "Never"}}),
        json!({"traffic": [{"version": 1, "percent": 100}]}),
        json!({"rollout": {"shadow": {}}, "replicas": 5, "suspend": true}),
        json!({"source": {"uri": "s3://models/m", "interval": "1m", "settle": "9s"}}),
    ] {
        assert_eq!(template(change), template(json!({})));
    }
}

#[test]
fn what_changes_a_pods_reach_starts_a_new_plan() {
    for change in [
        json!({"source": {"uri": "s3://models/other"}}),
        json!({"source": {"uri": "s3://models/m", "secretRef": {"name": "s"}}}),
        json!({"source": {"uri": "s3://models/m", "auth": "Anonymous"}}),
        json!({"pod": {"serviceAccountName": "reader"}}),
        json!({"pod": {"env": [{"name": "AWS_REGION", "value": "x"}]}}),
        json!({"resources": {"limits": {"memory": "1Gi"}}}),
    ] {
        assert_ne!(revision(change), revision(json!({})));
    }
    assert_eq!(revision(json!({"pod": {"nodeSelector": {"a": "b"}}})), revision(json!({})));
}

/// Another id for the same spec would restart every model at once on an upgrade.
#[test]
fn a_revisions_id_is_the_same_in_every_release() {
    let text = r#"[["s3://models/m",null,null,false],["Environment",null,null,[]],["baton:1",null,0]]"#;
    assert_eq!(revision(json!({})).id, hex::encode(&Sha256::digest(text)[..5]));
}

#[test]
fn default_requests_never_exceed_a_limit() {
    let resources = |spec| template(spec)["spec"]["containers"][0]["resources"].take();
    assert_eq!(resources(json!({})), json!({"requests": {"cpu": "100m", "memory": "256Mi"}}));
    assert_eq!(
        resources(json!({"resources": {"limits": {"memory": "64Mi"}, "requests": {"cpu": "2"}}})),
        json!({"limits": {"memory": "64Mi"}, "requests": {"cpu": "2"}})
    );
}

#[test]
fn users_override_defaults_but_not_a_pods_identity() {
    let env = json!([{"name": "BATON_DRAIN_DELAY", "value": "9s"}, {"name": "BATON_REPLICA", "value": "x"}]);
    let template = template(json!({"pod": {"env": env, "labels": {MODEL_LABEL: "other", "team": "a"}}}));
    let values = |name: &str| -> Vec<_> {
        let env = template["spec"]["containers"][0]["env"].as_array().unwrap();
        env.iter()
            .filter(|variable| variable["name"] == name)
            .map(|variable| variable["value"].clone())
            .collect()
    };
    assert_eq!(values("BATON_DRAIN_DELAY"), ["9s"]);
    assert_eq!(values("BATON_REPLICA"), [Value::Null]);
    assert_eq!(template["metadata"]["labels"][MODEL_LABEL], "m");
    assert_eq!(template["metadata"]["labels"]["team"], "a");
}

#[test]
fn a_claim_is_mounted_where_the_plan_looks() {
    let spec = json!({"source": {"uri": "pvc://store/team/m"}});
    assert_eq!(source(&model(spec.clone()).spec.source).uri, "/mnt/models/store/team/m");
    let mount = json!({"name": "models", "mountPath": "/mnt/models/store", "readOnly": true});
    assert!(template(spec)["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().contains(&mount));
}

#[test]
fn only_the_operators_own_changes_wait_for_a_turn() {
    let live: Deployment = serde_json::from_value(rendered(json!({}))).unwrap();
    let waits =
        |spec, image| Deployed::read(&live).unwrap().needs_only_upgrade(&model(spec), &release(image));
    assert!(!waits(json!({}), "baton:1"));
    assert!(waits(json!({"replicas": 3}), "baton:2"));
    assert!(!waits(json!({"source": {"uri": "s3://models/other"}}), "baton:2"));
    assert!(!waits(json!({"image": "baton:pinned"}), "baton:2"));
}

#[test]
fn the_engine_and_device_pick_the_image_and_replace_the_pods_but_precision_does_not() {
    let image = |release: &Release, spec| release.image_for(&model(spec).spec.runtime);
    let (openvino, cuda) =
        (json!({"runtime": {"engine": "OpenVino"}}), json!({"runtime": {"device": "CUDA"}}));
    let release = Release { cuda_image: Some("gpu:2".into()), ..release("baton:1") };
    assert_eq!(image(&release, json!({})), "baton:1");
    assert_eq!(image(&release, openvino.clone()), "baton:1-openvino");
    assert_eq!(image(&release, cuda.clone()), "gpu:2");
    assert_ne!(revision(openvino.clone()), revision(json!({})));
    assert_ne!(revision(cuda), revision(json!({})));
    assert_eq!(template(json!({"runtime": {"engine": "OpenVino", "precision": "BF16"}})), template(openvino));
}

#[test]
fn cuda_asks_for_one_gpu_unless_the_user_has_chosen() {
    let limits = |resources| {
        let spec = json!({"runtime": {"device": "CUDA"}, "resources": resources});
        template(spec)["spec"]["containers"][0]["resources"]["limits"].take()
    };
    let slice = json!({"nvidia.com/mig-1g.10gb": "1"});
    assert_eq!(limits(json!({})), json!({"nvidia.com/gpu": "1"}));
    assert_eq!(limits(json!({"limits": slice})), slice);
    assert_eq!(limits(json!({"requests": {"nvidia.com/gpu": "2"}})), json!({"nvidia.com/gpu": "2"}));
}
