"""Swaps under load while things break. No request may fail, and the clients never retry."""

import itertools
import random

import pytest

from harness import Load, models
from storage.stores import manifest
from support import node, operator
from support.bucket import MANIFEST
from support.kubernetes import OPERATOR


class Chaos:
    """Each fault publishes `version`, and strikes before or during its rollout."""

    def __init__(self, model, bucket):
        self.model, self.bucket = model, bucket
        self.random = random.Random(5)

    def calm(self, version):
        self.bucket.push("m", version, models.times(version))

    def truncated_upload(self, version):
        self.bucket.publish("m", version, models.times(version).SerializeToString()[:-9])
        self.model.wait_for_state(version, "Failed")
        self.calm(version)

    def paused_upload(self, version):
        whole = models.times(version).SerializeToString()
        files = {MANIFEST: manifest({"model.onnx": whole})}
        self.bucket.publish("m", version, whole[:-9], files=files)
        self.model.wait_for_state(version, "Uploading")
        self.calm(version)

    def storage_outage(self, version):
        self._begin(version)
        with self.bucket.outage():
            self.model.wait(lambda: "StorageUnavailable" in str(self.model.status()), "the outage")

    def pod_deletion(self, version):
        self.model.wait(lambda: len(self.model.ready_pods()) >= 2, "a pod to spare")
        self._begin(version)
        pod = self.random.choice(self.model.ready_pods())
        self.model.namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")

    def rolling_restart(self, version):
        self.model.namespace.kubectl("rollout", "restart", "deployment/m")
        self.calm(version)

    def scaling(self, version):
        self.model.patch(replicas=self.random.choice([2, 5]))
        self._begin(version)
        self.model.wait(lambda: self.model.status()["servingVersion"] == version, "the swap")
        self.model.patch(replicas=3)

    def operator_kill(self, version):
        leader = operator.leader()
        self._begin(version)
        node.signal(leader, "KILL")
        # A new pod starts sooner than the kubelet restarts one that has been killed before.
        OPERATOR.kubectl("delete", "pod", leader["metadata"]["name"], "--wait=false")

    def _begin(self, version):
        self.calm(version)
        self.model.wait(lambda: self.model.version(version), f"version {version} to be noticed")


FAULTS = [
    Chaos.truncated_upload,
    Chaos.pod_deletion,
    Chaos.storage_outage,
    Chaos.scaling,
    Chaos.paused_upload,
    Chaos.operator_kill,
    Chaos.rolling_restart,
]


@pytest.mark.parametrize(
    "swaps",
    [
        pytest.param(len(FAULTS), marks=pytest.mark.timeout(400)),
        pytest.param(100, marks=[pytest.mark.full, pytest.mark.timeout(3600)]),
    ],
)
def test_no_request_fails(bucket, deploy, swaps):
    bucket.push("m", 1, models.times(1))
    model = deploy("m", replicas=3)
    model.wait_until_serving(1, replicas=3)
    chaos = Chaos(model, bucket)
    # After the first round the order is random, so a fault meets the aftermath of every other.
    later = (chaos.random.choice([*FAULTS, Chaos.calm]) for _ in itertools.count())
    last = swaps + 1

    with Load(model, "m", wires=["json", "binary", "grpc", "grpc"], pause=0.01) as load:
        for version, fault in zip(range(2, last + 1), itertools.chain(FAULTS, later), strict=False):
            print(f"version {version}: {fault.__name__}")
            fault(chaos, version)
            load.wait_for_version(version, timeout=120)
        model.wait_until_serving(last, replicas=3)
        model.wait(lambda: len(model.namespace.items("pods")) == 3, "the old pods to end")
        load.wait_for_answers()

    print(f"{load.answers.total()} answers")
    assert sorted(load.answers) == list(range(1, last + 1))
    assert set(model.restarts().values()) == {0}
