"""Installing, upgrading and uninstalling the chart, around a model that keeps serving."""

import shutil
from functools import partial

import yaml

from harness import Load, models
from support import RELEASE, CommandFailed, helm, kubectl, operator, upgraded
from support.kubernetes import CHART, OPERATOR, install


def package(chart, folder):
    helm("package", chart, "--destination", folder)
    return next(folder.glob("baton-*.tgz"))


def chart_without_field(field, folder):
    """Stands in for an earlier release, whose resource lacked a field."""
    chart = shutil.copytree(CHART, folder / "baton")
    (path,) = chart.glob("files/crds/*.yaml")
    definition = yaml.safe_load(path.read_text())
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"][field]
    path.write_text(yaml.safe_dump(definition))
    return chart


def operator_may(*action, namespace):
    account = f"--as=system:serviceaccount:{OPERATOR.name}:baton-operator"
    try:
        answer = kubectl("auth", "can-i", *action, account, "--namespace", namespace)
    except CommandFailed as refusal:
        answer = str(refusal)
    return {"yes": True, "no": False}[answer.strip()]


def test_models_serve_through_uninstall_install_and_upgrade(bucket, deploy, tmp_path):
    bucket.publish("m", 1, models.times(1))
    model = deploy("m")
    model.wait_until_serving(1, replicas=1)
    restarts = model.restarts()

    def takes_suspend():
        model.patch(suspend=False)
        return "suspend" in model.namespace.get("im", "m")["spec"]

    with upgraded() as values, Load(model, "m", pause=0.02) as load:
        helm("uninstall", RELEASE, "--wait")
        assert (
            OPERATOR.items("deployments,serviceaccounts", "-l=app.kubernetes.io/name=baton") == []
        )
        assert model.status()["servingVersion"] == 1
        load.wait_for_answers()

        install(values, chart_without_field("suspend", tmp_path))
        model.wait(lambda: not takes_suspend(), "the earlier definition")
        install(values, package(CHART, tmp_path))
        model.wait(takes_suspend, "the upgraded definition")

        bucket.publish("m", 2, models.times(2))
        load.wait_for_version(2, timeout=90)
    assert model.restarts() == restarts


def test_an_operator_for_listed_namespaces_has_no_rights_elsewhere(namespace, bucket, deploy):
    assert operator_may("create", "deployments", namespace="default")
    assert not operator_may("get", "secrets", namespace="default")

    policy = {"enabled": True}
    with upgraded(namespaces=[namespace.name], networkPolicy=policy):
        assert not operator_may("create", "deployments", namespace="default")
        assert not operator_may("list", "pods", namespace="default")
        assert not operator_may("get", "secrets", namespace=namespace.name)

        bucket.publish("m", 1, models.times(1))
        model = deploy("m")
        model.wait(lambda: model.status().get("servingVersion") == 1, "version 1 to serve")

        (policy,) = namespace.items("networkpolicies")
        (pod,) = model.pods()
        selector = policy["spec"]["podSelector"]["matchLabels"]
        assert selector.items() <= pod["metadata"]["labels"].items()
        named = {port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]}
        assert named == {port["name"] for port in pod["spec"]["containers"][0]["ports"]}


def test_the_operator_exports_what_the_alerts_read(namespace, deploy):
    model = deploy("nothing-uploaded")
    labels = {"namespace": namespace.name, "model": model.name}
    leader = operator.leader()
    for condition, value in {"Ready": 0, "Degraded": 1}.items():
        probe = partial(operator.series, leader, "model_condition", condition=condition, **labels)
        model.wait(lambda probe=probe, value=value: probe() == [value], f"{condition} = {value}")
    assert operator.series(leader, "rollout_overdue", **labels) == [0]
    assert operator.metric(leader, "leader") == 1
