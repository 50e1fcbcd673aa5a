"""The record of verdicts outlasts the pods, the plan and the resource."""

import json
from contextlib import closing

import numpy as np
import pytest

from harness import Client, Load, models
from support import operator

X = {"x": np.ones((1, 4), np.float32)}
APPROVAL = {"requireApproval": True}


@pytest.fixture
def awaiting(bucket, deploy):
    """Makes a model whose version 1 serves while version 2 awaits approval."""

    def make(**spec):
        bucket.push("m", 1, models.times(1))
        model = deploy("m", rollout=APPROVAL, **spec)
        model.wait_until_serving(1, replicas=1)
        bucket.push("m", 2, models.times(2))
        model.wait_for_state(2, "AwaitingApproval")
        return model

    return make


def default_version(pod):
    with closing(Client(f"{pod['status']['podIP']}:8000", "json")) as client:
        return client.infer("m", X).version


def assert_still_awaiting(model, not_on=()):
    """Looks at a pod other than those named in `not_on`."""

    def new_pod():
        return next((p for p in model.ready_pods() if p["metadata"]["name"] not in not_on), None)

    pod = model.wait(new_pod, "a ready pod")
    model.wait(lambda: model.loaded(pod) == [1, 2], "both versions to load")
    model.wait_for_state(2, "AwaitingApproval")
    assert (model.status()["servingVersion"], default_version(pod)) == (1, 1)


def delete_everything(model):
    model.namespace.kubectl("delete", "im/m")
    kinds = "configmaps,deployments,services"
    model.wait(lambda: not model.namespace.items(kinds, "-l=baton.dev/model"), "its objects to go")


def test_neither_another_endpoint_nor_a_lost_plan_promotes_anything(awaiting, namespace, proxy):
    model = awaiting()
    with Load(model, "m") as load:
        old = model.restarts()
        model.patch(source={"endpoint": proxy.url})
        assert_still_awaiting(model, not_on=old)
        model.wait(lambda: len(model.pods()) == 1, "the old pod to stop")

        old = model.restarts()
        with operator.replicas(0):
            namespace.kubectl("delete", "configmaps", "-l=baton.dev/model")
        assert_still_awaiting(model, not_on=old)
    assert list(load.answers) == [1]


def test_an_orphaned_model_is_adopted_with_its_pods(awaiting, namespace, deploy):
    before = awaiting().restarts()
    namespace.kubectl("delete", "im/m", "--cascade=orphan")
    model = deploy("m", rollout=APPROVAL)
    assert_still_awaiting(model)
    assert (model.restarts(), model.condition("Degraded")["reason"]) == (before, "Healthy")
    delete_everything(model)


def test_a_new_resource_resumes_from_the_history_and_fails_closed_without_it(
    awaiting, bucket, deploy
):
    source = bucket.source("m", writeHistory=True)
    delete_everything(awaiting(source=source))
    model = deploy("m", rollout=APPROVAL)
    assert "add `promote: 1` under `rollout`" in model.wait_for_reason("NoVersionPassed")
    assert model.condition("Ready")["status"] == "False"
    model.patch(source=source)
    assert_still_awaiting(model)


@pytest.mark.full
def test_a_named_version_starts_a_model_whose_record_is_lost(awaiting, deploy):
    delete_everything(awaiting())
    assert_still_awaiting(deploy("m", rollout=APPROVAL | {"approve": 1}))


@pytest.mark.full
@pytest.mark.parametrize("restored", ["before", "after", "after, from other pods"])
def test_a_plan_restored_from_a_backup_is_adopted(awaiting, namespace, deploy, restored):
    model = awaiting()
    backup = namespace.get("configmap", model.plan_name())
    backup["metadata"] = {key: backup["metadata"][key] for key in ("name", "labels")}
    delete_everything(model)
    if restored == "before":
        namespace.apply(backup)
    other = {"resources": {"requests": {"memory": "65Mi"}}} if "other" in restored else {}
    model = deploy("m", rollout=APPROVAL, **other)
    if restored != "before":
        model.wait_for_reason("NoVersionPassed")
        namespace.apply(backup)
    assert_still_awaiting(model)


def test_a_rollback_at_zero_replicas_wakes_on_the_version_that_it_names(bucket, deploy):
    for version in (1, 2):
        bucket.push("m", version, models.times(version))
    model = deploy("m")
    model.wait_until_serving(2, replicas=1)
    model.patch(replicas=0)
    model.wait(lambda: not model.pods(), "no pods")
    model.patch(versions={"specific": [1]})
    model.patch(replicas=1)
    (pod,) = model.wait(model.ready_pods, "a ready pod")
    assert {change["version"] for change in model.report(pod)["history"]} == {1}


@pytest.mark.full
def test_a_scale_down_keeps_the_evidence_and_a_deadline_raises_an_alert(namespace, bucket, deploy):
    bucket.push("m", 1, models.times(1))
    canary = {"steps": [50], "minRequests": 100, "maxLatencyRatio": 50}
    model = deploy("m", replicas=2, rollout={"canary": canary, "deadline": "2s"})
    model.wait_until_serving(1, replicas=2)
    bucket.push("m", 2, models.times(2))
    assert "waiting for 100 requests" in model.wait_for_reason("RolloutOverdue")
    assert operator.metric(operator.leader(), "rollout_overdue", namespace=namespace.name) == 1

    def send(pod, to_the_canary):
        with closing(Client(f"{pod['status']['podIP']}:8000", "json")) as client:
            while to_the_canary:
                to_the_canary -= client.infer("m", X).version == 2

    for pod in model.pods():
        send(pod, 40)
    model.wait(lambda: model.version(2)["evidence"].startswith("80 requests"), "80 to be counted")
    model.patch(replicas=1)
    model.wait(lambda: "departed" in json.dumps(model.plan()), "the evidence to be kept")
    send(model.pods()[0], 20)
    model.wait_until_serving(2, replicas=1)
    model.wait_for_reason("Healthy")
    assert not [event for event in model.events() if event["reason"] == "StepRestarted"]
