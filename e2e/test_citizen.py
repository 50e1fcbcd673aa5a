"""The operator among other controllers, tools and people."""

import json

import pytest

from harness import Load, eventually, models
from support import CommandFailed, kubectl, node, operator, upgraded
from support.kubernetes import OPERATOR, install

KINDS = "im,deployments,services,poddisruptionbudgets,configmaps"


def resource_versions(namespace):
    objects = namespace.items(KINDS)
    return {(o["kind"], o["metadata"]["name"]): o["metadata"]["resourceVersion"] for o in objects}


def test_its_objects_are_repaired_and_go_with_the_model(namespace, deploy):
    model = deploy("m", replicas=0, service={"annotations": {"team": "a"}})
    model.wait_for_reason("Healthy")

    namespace.kubectl("delete", "pdb/m")
    namespace.kubectl("label", "deployment/m", "baton.dev/model-")
    namespace.kubectl("set", "image", "deployment/m", "server=localhost/other")
    namespace.kubectl("set", "selector", "service/m", "app=other")
    model.patch(service={"annotations": None, "type": "NodePort"})

    def repaired():
        deployment, service = namespace.get("deployment", "m"), namespace.get("service", "m")
        return (
            namespace.get("pdb", "m")
            and "baton.dev/model" in deployment["metadata"]["labels"]
            and "other" not in deployment["spec"]["template"]["spec"]["containers"][0]["image"]
            and service["spec"]["selector"] == {"baton.dev/model": "m"}
            and service["spec"]["type"] == "NodePort"
            and "team" not in service["metadata"]["annotations"]
        )

    model.wait(repaired, "its objects to be repaired")
    namespace.kubectl("delete", "im/m")
    model.wait(lambda: not namespace.items(KINDS, "-l=baton.dev/model"), "its objects to go")


def test_somebody_elses_object_is_left_alone(namespace, deploy):
    namespace.kubectl("create", "service", "clusterip", "m", "--tcp=80")
    theirs = namespace.get("service", "m")
    model = deploy("m", replicas=0)
    assert "Service named m" in model.wait_for_reason("NameConflict")
    assert namespace.get("service", "m") == theirs
    assert not namespace.get("deployment", "m")

    namespace.kubectl("delete", "service/m")
    model.wait_for_reason("Healthy")


def test_scales_to_zero_and_back_with_the_same_version(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m")
    model.wait_until_serving(1, replicas=1)
    scale = json.loads(namespace.kubectl("get", "im/m", "--subresource=scale", "--output=json"))
    assert scale["status"] == {"replicas": 1, "selector": "baton.dev/model=m"}
    (pod,) = model.pods()
    assert not any("projected" in volume for volume in pod["spec"]["volumes"])

    plan = model.plan()
    namespace.kubectl("scale", "im/m", "--replicas=0")
    model.wait(lambda: model.status()["replicas"] == 0, "no pods")
    assert model.condition("Ready")["reason"] == "ScaledToZero"
    namespace.kubectl("scale", "im/m", "--replicas=1")
    model.wait_until_serving(1, replicas=1)
    assert model.plan() == plan

    managed = json.loads(namespace.kubectl("get", "im/m", "--show-managed-fields", "-o=json"))
    ours = [m for m in managed["metadata"]["managedFields"] if m["manager"] == "baton-operator"]
    assert [list(entry["fieldsV1"]) for entry in ours] == [["f:status"]]


def test_a_replacement_serves_without_the_operator_which_then_writes_nothing(
    namespace, bucket, deploy, proxy
):
    bucket.push("m", 1, models.times(1))
    model = deploy("m", source=bucket.source("m", endpoint=proxy.url))
    model.wait_until_serving(1, replicas=1)

    with operator.replicas(0):
        (old,) = model.pods()
        namespace.kubectl("delete", "pod", old["metadata"]["name"], "--wait=false")
        model.wait(model.ready_pods, "a replacement")
        namespace.kubectl("wait", "--for=delete", "pod", old["metadata"]["name"])
        with Load(model, "m"):
            namespace.kubectl("rollout", "status", "deployment/m")
        at_rest, listings = resource_versions(namespace), proxy.listings()

    model.wait(lambda: proxy.listings() >= listings + 4, "the operator to go on listing")
    assert resource_versions(namespace) == at_rest
    assert operator.metric(operator.leader(), "model_condition", namespace=namespace.name) == 1


def test_a_hung_pod_is_named_and_delays_no_other_model(bucket, deploy):
    for name in ("hung", "m"):
        bucket.push(name, 1, models.times(1))
    hung, other = deploy("hung"), deploy("m")
    hung.wait_until_serving(1, replicas=1)
    other.wait_until_serving(1, replicas=1)

    (pod,) = hung.pods()
    with node.hung(pod), Load(other, "m") as load:
        bucket.push("m", 2, models.times(2))
        load.wait_for_version(2)
        assert pod["metadata"]["name"] in hung.wait_for_reason("PodUnreachable")
        hung.wait_for_event("PodUnreachable")
    hung.wait_for_reason("Healthy")


@pytest.mark.full
def test_an_autoscaler_drives_the_replicas(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m")
    # With no metrics, an autoscaler still enforces its minimum.
    namespace.kubectl("autoscale", "im/m", "--min=2", "--max=3")
    model.wait_until_serving(1, replicas=2)
    assert model.status()["readyReplicas"] == 2


def evict(namespace, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
    try:
        return kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    except CommandFailed as refusal:
        if "disruption budget" not in str(refusal):
            raise
        return None


@pytest.mark.full
def test_a_drain_takes_one_pod_at_a_time_and_any_that_is_unready(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model, lone, broken = (
        deploy("m", replicas=2),
        deploy("lone", source=bucket.source("m")),
        deploy("broken"),
    )
    model.wait_until_serving(1, replicas=2)
    lone.wait_until_serving(1, replicas=1)
    broken.wait_for_reason("NoVersions")
    for only in (lone, broken):
        (pod,) = only.pods()
        only.wait(lambda pod=pod: evict(namespace, pod), "its only pod to be evicted")

    first, second = model.pods()
    with Load(model, "m") as load:
        model.wait(lambda: evict(namespace, first), "an eviction")
        assert not evict(namespace, second)
        model.wait(lambda: evict(namespace, second), "the next eviction")
        namespace.kubectl("wait", "--for=delete", "pod", second["metadata"]["name"])
        load.wait_for_answers()


@pytest.mark.full
def test_a_pod_drains_and_exits_with_zero(bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m", replicas=2)
    model.wait_until_serving(1, replicas=2)

    def exit_codes():
        states = (pod["status"]["containerStatuses"][0]["lastState"] for pod in model.pods())
        return [state["terminated"]["exitCode"] for state in states if state]

    with Load(model, "m", wires=["json", "grpc"] * 4) as load:
        node.signal(model.pods()[0], "TERM")
        assert model.wait(exit_codes, "the pod to exit") == [0]
        load.wait_for_answers()


@pytest.mark.full
def test_a_lookalike_pod_has_no_say(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m")
    model.wait_until_serving(1, replicas=1)

    # A copy with the model's label, as someone debugging might make.
    template = namespace.get("deployment", "m")["spec"]["template"]
    metadata = {**template["metadata"], "name": "a-copy"}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", **template, "metadata": metadata})
    model.wait(lambda: len(model.ready_pods()) == 2, "the copy to be ready")

    bucket.push("m", 2, models.times(2))
    model.wait_until_serving(2)
    assert (model.status()["replicas"], model.version(2)["desired"]) == (1, 1)
    assert "baton.dev/plan" not in namespace.get("pod", "a-copy")["metadata"].get("annotations", {})


@pytest.mark.full
def test_a_lost_plan_costs_no_request(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m")
    model.wait_until_serving(1, replicas=1)
    name, entries, restarts = model.plan_name(), model.plan()["entries"], model.restarts()

    with Load(model, "m") as load:
        namespace.kubectl("delete", "configmap", name)
        model.wait(lambda: namespace.get("configmap", name), "the plan to be restored")
        assert (model.plan()["entries"], model.restarts()) == (entries, restarts)

        with operator.replicas(0):
            namespace.kubectl("delete", "configmap", name)
        model.wait(lambda: model.plan_name() != name, "a new plan")
        namespace.kubectl("wait", "--for=delete", "pod", *restarts, "--timeout=90s")
        load.wait_for_answers()


@pytest.mark.full
def test_a_standby_takes_over_from_a_leader_that_hangs(deploy):
    with operator.replicas(2):
        leader = operator.leader()
        assert sorted(operator.metric(pod, "leader") for pod in operator.pods()) == [0, 1]
        with node.hung(leader):
            deploy("m", replicas=0).wait_for_reason("Healthy")
            assert operator.leader()["metadata"]["name"] != leader["metadata"]["name"]

        def restarts():
            pod = OPERATOR.get("pod", leader["metadata"]["name"])
            return pod["status"]["containerStatuses"][0]["restartCount"]

        before = leader["status"]["containerStatuses"][0]["restartCount"]
        eventually(lambda: restarts() > before, "the old leader to step down", timeout=90)


@pytest.mark.full
def test_an_upgrade_restarts_a_few_models_at_a_time(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    fleet = [deploy(name, source=bucket.source("m")) for name in "abc"]
    for model in fleet:
        model.wait_until_serving(1, replicas=1)
    most_at_once = 0

    def all_upgraded():
        nonlocal most_at_once
        pods = [
            pod for pod in namespace.items("pods") if "deletionTimestamp" not in pod["metadata"]
        ]
        most_at_once = max(most_at_once, len(pods) - len(fleet))
        return {pod["spec"]["containers"][0]["imagePullPolicy"] for pod in pods} == {"Never"}

    with upgraded() as values, Load(fleet[2], "c"):
        server = {"image": values["server"]["image"] | {"pullPolicy": "Never"}}
        with upgraded(server=server, operator=values["operator"] | {"maxConcurrentUpgrades": 1}):
            eventually(all_upgraded, "every model to be upgraded", timeout=120)
    assert most_at_once == 1


@pytest.mark.full
@pytest.mark.timeout(360)
def test_a_restart_in_mid_upgrade_starts_no_further_model(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    fleet = [deploy(name, source=bucket.source("m")) for name in "ab"]
    for model in fleet:
        model.wait_until_serving(1, replicas=1)

    def begun():
        pods = (d["spec"]["template"]["spec"] for d in namespace.items("deployments"))
        return [pod["containers"][0]["imagePullPolicy"] for pod in pods].count("Never")

    def reconciled():
        labels = {"namespace": namespace.name, "condition": "Ready"}
        return len(operator.series(operator.leader(), "model_condition", **labels))

    # With no storage a new pod never turns ready, so the first model keeps its turn.
    with upgraded() as values, bucket.outage():
        server = {"image": values["server"]["image"] | {"pullPolicy": "Never"}}
        one_at_a_time = values["operator"] | {"maxConcurrentUpgrades": 1}
        install(values | {"server": server, "operator": one_at_a_time})
        eventually(begun, "an upgrade to begin", timeout=90)
        with operator.replicas(0):
            assert begun() == 1
        eventually(lambda: reconciled() == len(fleet), "a pass over each model", timeout=90)
        assert begun() == 1
