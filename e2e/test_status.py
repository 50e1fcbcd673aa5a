"""Each mistake has its own reason, a message to act on, and an Event."""

import secrets

import pytest

from harness import models
from support import Bucket
from support.kubernetes import OPERATOR
from support.mistakes import MISTAKES, WRONG_PASSWORD


@pytest.fixture(scope="module")
def bucket():
    return Bucket(f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope="module")
def namespace(bucket):
    with bucket.namespace() as namespace:
        yield namespace


@pytest.fixture(scope="module")
def broken(namespace, bucket):
    return {mistake.reason: mistake.make(namespace, bucket) for mistake in MISTAKES}


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.reason)
def test_is_explained(broken, mistake):
    model = broken[mistake.reason]
    assert mistake.advice in model.wait_for_reason(mistake.reason)
    ready = model.condition("Ready")
    assert (ready["status"], ready["observedGeneration"]) == ("False", 1)
    assert model.wait_for_event(mistake.reason)["type"] == "Warning"


def test_no_credential_is_shown(namespace, bucket, broken):
    broken["AccessDenied"].wait_for_reason("AccessDenied")
    logs = ("logs", "--tail=-1")
    shown = [
        namespace.kubectl("get", "im,events,configmaps,deployments,pods", "--output=yaml"),
        namespace.kubectl(*logs, "--selector=baton.dev/model in (accessdenied,noversions)"),
        OPERATOR.kubectl(*logs, "--selector=app.kubernetes.io/name=baton"),
    ]
    for text in shown:
        assert text
        assert WRONG_PASSWORD not in text
        assert bucket.credentials["AWS_SECRET_ACCESS_KEY"] not in text


def test_mending_the_cause_is_enough(namespace, bucket, broken):
    for reason in ("NoVersions", "InvalidModel", "AccessDenied"):
        broken[reason].wait_for_reason(reason)
        bucket.push(reason.lower(), 1, models.times(1))
    namespace.secret("wrong", **bucket.credentials)
    (pod,) = broken["AccessDenied"].pods()

    for reason in ("NoVersions", "InvalidModel", "AccessDenied"):
        broken["AccessDenied"].refresh_volumes()
        broken[reason].wait_until_serving(1)
        broken[reason].wait_for_reason("Healthy")
        broken[reason].wait_for_event("Recovered")
    assert broken["AccessDenied"].restarts() == {pod["metadata"]["name"]: 0}
