"""A version that loads but answers wrongly never takes the traffic."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from harness import Client, Load, models
from support import operator
from support.digits import IMAGES, trained

X = {"x": np.ones((1, 4), np.float32)}
ROLLOUT = {
    "shadow": {"percent": 100, "minRequests": 200, "minAgreement": 0.95},
    "canary": {"steps": [20, 50], "minRequests": 100},
}


class Digits:
    """The model `digits`, and callers who check each answer against the version that gave it."""

    def __init__(self, bucket, deploy):
        self.bucket, self.published = bucket, {}
        self.publish(1, trained(on=1600))
        self.model = deploy("digits", replicas=2, rollout=ROLLOUT)
        self.model.wait_until_serving(1, replicas=2)

    def publish(self, version, classifier):
        self.published[version] = classifier
        self.bucket.push("digits", version, classifier.to_onnx())

    def load(self):
        def draw(random):
            return IMAGES[random.integers(len(IMAGES), size=1)]

        def check(pixels, answer):
            expected = self.published[answer.version].classify(pixels)
            np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-4)

        return Load(self.model, "digits", input_name="pixels", draw=draw, check=check, pause=0.01)

    def wait_for_withdrawal(self, version):
        message = self.model.wait_for_state(version, "Withdrawn")["message"]
        assert self.model.wait_for_event("Withdrawn", message)["type"] == "Warning"
        return message


@pytest.fixture
def digits(bucket, deploy):
    return Digits(bucket, deploy)


def shuffled(classifier):
    order = np.roll(np.arange(10), 1)
    return replace(classifier, weights=classifier.weights[:, order], bias=classifier.bias[order])


def test_only_a_sound_version_is_promoted(digits):
    retrained = trained(on=1797)
    with digits.load() as load:
        digits.publish(2, shuffled(retrained))
        assert "top class agreed on" in digits.wait_for_withdrawal(2)
        digits.publish(3, replace(retrained, bias=retrained.bias * np.float32("nan")))
        assert "NaN" in digits.wait_for_withdrawal(3)
        assert list(load.answers) == [1]

        digits.publish(4, replace(retrained, effort=5))
        assert "times as long" in digits.wait_for_withdrawal(4)

        digits.publish(5, retrained)
        digits.model.wait_until_serving(5)
    assert "agreed on" in digits.model.wait_for_event("CanaryStarted", "5 takes 20%")["message"]
    assert "requests" in digits.model.wait_for_event("Promoted", "Version 5")["message"]
    assert operator.metric(operator.leader(), "decisions_total", decision="Withdrawn") >= 3


@pytest.mark.full
def test_a_withdrawal_outlasts_the_operator_and_the_pods(digits):
    model = digits.model
    digits.publish(2, shuffled(trained(on=1797)))
    assert "waiting for 200" in model.wait_for_state(2, "Shadow")["message"]
    with digits.load() as load:
        digits.wait_for_withdrawal(2)
        with operator.replicas(0):
            model.patch(rollout=None, resources={"requests": {"memory": "65Mi"}})
        model.wait_until_serving(1, replicas=2)
        digits.publish(3, digits.published[2])
        model.wait_for_state(3, "Withdrawn")
    assert list(load.answers) == [1]


@pytest.mark.full
def test_users_approve_force_and_go_back(digits):
    model = digits.model
    model.patch(rollout={"requireApproval": True, "canary": None})
    with digits.load() as load:
        digits.publish(2, trained(on=1797))
        model.wait_for_state(2, "AwaitingApproval")
        assert list(load.answers) == [1]
        model.patch(rollout={"approve": 2})
        model.wait_until_serving(2)

        digits.publish(3, shuffled(trained(on=1797)))
        digits.wait_for_withdrawal(3)
        model.patch(rollout={"promote": 3})
        model.wait_until_serving(3)

        model.patch(versions={"specific": [2]})
        model.wait_until_serving(2)
        load.wait_for_version(2)


@pytest.mark.full
def test_a_canary_that_nobody_judges_gets_no_requests(bucket, deploy):
    bucket.push("m", 1, models.times(1))
    model = deploy("m", rollout={"canary": {"steps": [50], "minRequests": 10**9}})
    model.wait_until_serving(1, replicas=1)
    bucket.push("m", 2, models.times(2))

    with closing(model.client()) as client:

        def wait_for_answers_from(*versions):
            def answering():
                return {client.infer("m", X).version for _ in range(50)}

            model.wait(lambda: answering() == set(versions), f"answers from {versions}")

        wait_for_answers_from(1, 2)
        for freeze, thaw in [
            ({"suspend": True}, {"suspend": False}),
            ({"image": "localhost/absent:1"}, {"image": None}),
        ]:
            model.patch(**freeze)
            wait_for_answers_from(1)
            model.patch(**thaw)
            wait_for_answers_from(1, 2)


def test_a_split_holds_on_one_connection_and_for_a_key_on_every_pod(bucket, deploy):
    for version in (1, 2):
        bucket.push("m", version, models.times(version))
    traffic = [{"version": 1, "percent": 90}, {"version": 2, "percent": 10}]
    model = deploy("m", replicas=2, traffic=traffic)
    model.wait_until_serving(1, replicas=2)
    assert [version["traffic"] for version in model.status()["versions"]] == [10, 90]

    with closing(model.client("grpc")) as client:
        answers = Counter(client.infer("m", X).version for _ in range(20_000))
        assert 1800 <= answers[2] <= 2200
        assert {client.infer("m", X, version=2).version for _ in range(50)} == {2}

    def sides(pod):
        with closing(Client(f"{pod['status']['podIP']}:8000", "json")) as client:
            keys = ({"Baton-Routing-Key": f"user-{number}"} for number in range(200))
            return [client.infer("m", X, headers=key).version for key in keys]

    first, second = map(sides, model.pods())
    assert first == second
    assert set(first) == {1, 2}
