"""The hard cases of handing a fleet from one version to the next."""

import json
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

from harness import Load, models
from storage.proxy import empty_listing, error
from storage.stores import manifest
from support import node, operator
from support.bucket import MANIFEST

X = {"x": np.ones((1, 4), np.float32)}


@pytest.fixture
def serving(bucket, deploy):
    """`serving(replicas=2)` is a model `m` with version 1 on every pod."""

    def serving(replicas=2, **spec):
        bucket.push("m", 1, models.times(1))
        model = deploy("m", replicas=replicas, **spec)
        model.wait_until_serving(1, replicas=replicas)
        return model

    return serving


@contextmanager
def stalled(proxy, matches):
    """Storage requests that match get no answer inside the block."""
    released = threading.Event()

    def hold(request):
        if matches(request):
            released.wait()

    proxy.rule = hold
    try:
        yield
    finally:
        released.set()


def name_of(pod):
    return pod["metadata"]["name"]


def test_one_pod_loads_first_and_a_stalled_one_holds_traffic_back(bucket, serving, proxy):
    model = serving(source=bucket.source("m", endpoint=proxy.url))
    first, last = sorted(model.pods(), key=name_of)

    def by(pod):
        return lambda r: r.peer == pod["status"]["podIP"] and r.path.endswith("2/model.onnx")

    with Load(model, "m") as load:
        with stalled(proxy, by(last)):
            bucket.push("m", 2, models.times(2))
            model.wait(lambda: name_of(last) in model.condition("Progressing")["message"], "a name")
            reads = proxy.reads("2/model.onnx")
            assert by(first)(reads[0])
            assert (model.loaded(first), model.loaded(last)) == ([1, 2], [1])

            model.patch(replicas=3)
            model.wait(lambda: model.version(2)["loaded"] == 2, "a new pod to catch up")
            assert (model.version(2)["traffic"], list(load.answers)) == (0, [1])
        load.wait_for_version(2)
        model.wait_until_serving(2, replicas=3)

    for pod in model.pods():
        model.wait(lambda pod=pod: model.loaded(pod) == [2], "version 1 to unload")
    (version,) = model.status()["versions"]
    assert (version["traffic"], version["loaded"], version["desired"]) == (100, 3, 3)
    assert len(version["digest"]) == 64


def test_a_breaking_signature_waits_until_the_version_is_named(bucket, serving):
    model = serving(replicas=1)
    bucket.push("m", 2, models.identity(np.float32, ("n", 4), names=("x", "z")))
    assert 'output "y" is gone' in model.wait_for_reason("BreakingSignature")
    assert (model.version(2)["state"], model.status()["servingVersion"]) == ("Blocked", 1)

    model.patch(versions={"specific": [2], "labels": {"stable": 1}})
    model.wait_until_serving(2)
    with closing(model.client()) as client:
        assert list(client.infer("m", X).outputs) == ["z"]
        assert client.infer("m", X, version="stable").version == 1


@pytest.mark.full
def test_a_new_source_or_secret_replaces_the_pods(namespace, bucket, serving):
    model = serving()
    namespace.secret("renewed", **bucket.credentials)
    bucket.push("elsewhere", 7, models.times(7))

    with Load(model, "m") as load:
        old = model.restarts()
        model.patch(source={"uri": bucket.source("mistyped")["uri"]})
        model.wait_for_reason("NoVersions")
        assert (model.condition("Ready")["status"], model.status()["servingVersion"]) == ("True", 1)
        assert old.items() <= model.restarts().items()

        for source, version in [
            (bucket.source("m", secretRef={"name": "renewed"}), 1),
            (bucket.source("elsewhere"), 7),
        ]:
            old = model.restarts()
            model.patch(source=source)
            model.wait_until_serving(version, replicas=2)
            namespace.kubectl("wait", "--for=delete", "pod", *old, "--timeout=90s")
            load.wait_for_version(version)
    model.wait(lambda: len(namespace.items("configmaps", "-l=baton.dev/model")) == 1, "one plan")


@pytest.mark.full
def test_storage_faults_unload_nothing_and_one_pod_lists(bucket, serving, proxy):
    model = serving(replicas=3, source=bucket.source("m", endpoint=proxy.url))
    proxy.requests.clear()
    model.wait(lambda: proxy.listings() >= 5, "five listings")
    (lister,) = {request.peer for request in proxy.requests}

    with Load(model, "m") as load:
        with stalled(proxy, lambda request: request.peer == lister and request.is_listing):
            model.wait(lambda: proxy.requests[-1].peer != lister, "another pod to list")
        for rule, reason in [
            (error(403, "AccessDenied"), "AccessDenied"),
            (error(500, "InternalError"), "StorageUnavailable"),
            (empty_listing, "SourceChanged"),
        ]:
            proxy.rule = rule
            model.wait_for_reason(reason)
            load.wait_for_version(1)
        bucket.push("m", 2, models.times(2))
        proxy.rule = lambda _: None
        load.wait_for_version(2)


@pytest.mark.full
def test_an_upload_takes_traffic_only_when_whole(bucket, serving):
    model = serving()
    whole = models.times(2).SerializeToString()
    with Load(model, "m") as load:
        bucket.publish("m", 2, whole[:-9], files={MANIFEST: manifest({"model.onnx": whole})})
        assert "model.onnx" in model.wait_for_state(2, "Uploading")["message"]
        bucket.publish("m", 3, whole[:-9])
        model.wait_for_state(3, "Failed")
        assert list(load.answers) == [1]

        bucket.publish("m", 2, whole)
        load.wait_for_version(2)
        bucket.publish("m", 3, models.times(3))
        load.wait_for_version(3)


@pytest.mark.full
def test_overwritten_bytes_are_never_substituted(namespace, bucket, serving):
    model = serving(replicas=1)
    digest = model.version(1)["digest"]

    def refused():
        started = (
            p for p in model.pods() if p["status"].get("containerStatuses", [{}])[0].get("started")
        )
        entries = (entry for pod in started for entry in model.report(pod)["entries"])
        return any(e.get("failure", {}).get("reason") == "SourceChanged" for e in entries)

    with Load(model, "m") as load:
        bucket.push("m", 1, b"not a model")
        model.wait_for_reason("SourceChanged")
        model.patch(replicas=2)
        model.wait(refused, "the new pod to refuse the bytes")
        load.wait_for_answers()
        assert (len(model.ready_pods()), model.version(1)["digest"]) == (1, digest)

    # With no ready pod left, the plan is made afresh from what storage holds.
    model.patch(replicas=0)
    model.wait(lambda: not model.pods(), "no pods")
    bucket.push("m", 1, models.times(5))
    model.patch(replicas=1)
    model.wait_until_serving(1, replicas=1)
    with closing(model.client()) as client:
        assert client.infer("m", X)["y"][0, 0] == 5


def slow_to_warm_up():
    """A model, and a sample that keeps its load going for many minutes."""
    model = models.slow()
    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]},
        {"name": "steps", "datatype": "INT64", "shape": [1], "data": [10**7]},
    ]
    return model, {"warmup/long.json": json.dumps({"inputs": inputs})}


@pytest.mark.full
def test_a_version_that_crashes_its_loader_twice_is_quarantined(bucket, serving):
    model = serving()
    loader, other = sorted(model.pods(), key=name_of)
    crasher, files = slow_to_warm_up()

    def is_loading(crashes):
        pod = model.namespace.get("pod", name_of(loader))
        server = pod["status"]["containerStatuses"][0]
        if server["restartCount"] == crashes and server["ready"]:
            entries = model.report(pod)["entries"]
            return any((e["version"], e["state"]) == (2, "Loading") for e in entries) and pod

    class OtherPod:
        http, grpc = (f"{other['status']['podIP']}:{port}" for port in (8000, 8001))

    with Load(OtherPod, "m") as load:
        bucket.publish("m", 2, crasher, files=files)
        for crashes in (0, 1):
            node.signal(model.wait(lambda n=crashes: is_loading(n), "the load"), "KILL")
        digest = model.wait_for_state(2, "Quarantined")["digest"]
        model.wait_for_event("Quarantined")
        model.wait_until_serving(1, replicas=2)

        bucket.publish("m", 3, crasher, files=files)
        model.wait(lambda: model.version(3).get("digest") == digest, "the same bytes to be known")
        model.wait_for_state(3, "Quarantined")
    assert list(load.answers) == [1]
    assert model.restarts()[name_of(other)] == 0


def greedy(factor, megabytes):
    """`models.times`, in a small file whose weights are computed at load, past any estimate."""
    return models.parse(
        """greedy (float[n, 4] x) => (float[n, 4] y) {
            factors = Expand(factor, size)
            zero = Sub(x, x)
            first = Cast<to = 7>(zero)
            picked = Gather(factors, first)
            y = Mul(x, picked)
        }""",
        size=np.array([megabytes * 2**18]),
        factor=np.array(factor, np.float32),
    )


@pytest.mark.full
def test_an_oom_kill_is_retried_when_resources_change(bucket, serving):
    model = serving(resources={"requests": {"cpu": "10m"}, "limits": {"memory": "128Mi"}})
    bucket.push("m", 2, greedy(2, megabytes=200))
    model.wait(lambda: model.version(2).get("reason") == "InsufficientMemory", "the OOM kill")
    model.wait_until_serving(1, replicas=2)
    assert sorted(model.restarts().values()) == [0, 1]

    model.patch(resources={"limits": {"memory": "1Gi"}})
    model.wait_until_serving(2, replicas=2)


@pytest.mark.full
def test_resource_preserving_swaps_one_pod_at_a_time(bucket, serving):
    model = serving(swap="ResourcePreserving")
    pods, restarts, left = model.pods(), model.restarts(), set()

    def swapped():
        assert all(len(model.loaded(pod)) <= 1 for pod in pods)
        unready = set(restarts) - set(map(name_of, model.ready_pods()))
        assert len(unready) <= 1
        left.update(unready)
        return model.status()["servingVersion"] == 2

    with Load(model, "m", wires=["json", "grpc"] * 3) as load:
        bucket.push("m", 2, models.times(2))
        model.wait(swapped, "the swap")
        assert (left, model.restarts()) == (set(restarts), restarts)

        model.patch(replicas=1)
        model.wait(lambda: "will wait" in model.condition("Ready")["message"], "a warning")
        bucket.push("m", 3, models.times(3))
        load.wait_for_version(3)


@pytest.mark.full
def test_a_restarted_operator_resumes_a_swap_and_suspend_freezes_one(bucket, serving, proxy):
    model = serving(source=bucket.source("m", endpoint=proxy.url))
    with Load(model, "m") as load:
        with stalled(proxy, lambda request: request.path.endswith("2/model.onnx")):
            bucket.push("m", 2, models.times(2))
            model.wait_for_state(2, "Loading")
            node.signal(operator.leader(), "KILL")
        load.wait_for_version(2, timeout=90)

        model.patch(suspend=True)
        model.wait(lambda: model.condition("Progressing")["reason"] == "Suspended", "suspension")
        plan = model.plan()
        bucket.push("m", 3, models.times(3))
        model.patch(replicas=3)
        model.wait_until_serving(2, replicas=3)
        assert model.plan() == plan
        model.patch(suspend=False)
        load.wait_for_version(3)


@pytest.mark.full
def test_a_claim_is_a_source(namespace, deploy):
    folder = f"/var/lib/{namespace.name}"
    size = {"storage": "1Gi"}
    common = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    volume = {"capacity": size, "hostPath": {"path": folder}, **common}
    claim = {"resources": {"requests": size}, "volumeName": namespace.name, **common}
    namespace.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": namespace.name},
            "spec": volume,
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "store"},
            "spec": claim,
        },
    )
    model = deploy("m", source={"uri": "pvc://store/m"}, replicas=0)
    for version in (1, 2):
        node.write(f"{folder}/m/{version}/model.onnx", models.times(version))
        model.patch(replicas=1)
        model.wait_until_serving(version, replicas=1)
        with closing(model.client()) as client:
            assert client.infer("m", X)["y"][0, 0] == version
    namespace.kubectl("delete", "pv", namespace.name, "--wait=false")
