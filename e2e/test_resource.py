"""What the API server does with the resource, before the operator sees it."""

import json

import pytest
import yaml

from harness import ROOT
from support import CommandFailed, kubectl

URI = "s3://models/m"
SPLIT = [{"version": 1, "percent": 90}, {"version": 2, "percent": 10}]


def dry_run(name="m", **spec):
    spec = {"source": {"uri": URI}, **spec}
    kind = {"apiVersion": "baton.dev/v1alpha1", "kind": "InferenceModel"}
    manifest = json.dumps({**kind, "metadata": {"name": name}, "spec": spec})
    created = kubectl("create", "--dry-run=server", "--filename=-", "--output=json", stdin=manifest)
    return json.loads(created)["spec"]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ({"name": "resnet.v2"}, "lower-case letters"),
        ({"name": "18resnet"}, "starting with a letter"),
        ({"name": "m" * 64}, "at most 63"),
        ({"source": {"uri": "/models/m"}}, "write s3://bucket/path"),
        ({"source": {"uri": "s3://key:secret@models/m"}}, "set secretRef"),
        ({"source": {"uri": "az://models/m?sig=secret"}}, "set secretRef"),
        ({"source": {"uri": "pvc://claim/../m"}}, "without '..'"),
        ({"source": {"uri": "pvc://claim/m", "region": "x"}}, "remove them"),
        ({"source": {"uri": URI, "endpoint": "http://minio"}}, "set insecure: true"),
        ({"source": {"uri": URI, "endpoint": "https://a:b@minio"}}, "no credentials"),
        ({"source": {"uri": URI, "endpoint": "https://minio", "auth": "Instance"}}, "remove one"),
        ({"source": {"uri": URI, "interval": "10ms"}}, "1s or more"),
        ({"versions": {"latest": 2, "all": True}}, "only one of"),
        ({"versions": {"labels": {"3": 3}}}, "with a letter"),
        ({"traffic": SPLIT[:1]}, "add up to 100"),
        ({"traffic": [{"version": 1, "percent": 50}] * 2}, "each version once"),
        ({"traffic": SPLIT, "rollout": {}}, "remove one"),
        ({"swap": "ResourcePreserving", "rollout": {}}, "use swap: AvailabilityPreserving"),
        ({"rollout": {"canary": {"steps": [50, 10]}}}, "rising order"),
        ({"rollout": {"canary": {"steps": [10, 10]}}}, "rising order"),
        ({"rollout": {"deadline": "0s"}}, "more than 0s"),
        ({"versions": {"digests": {"v7": "9f2c41d0"}}}, "version numbers as the keys"),
        ({"versions": {"digests": {"7": "9f2c"}}}, "should match"),
        ({"runtime": {"precision": "BF16"}}, "BF16 needs engine: OpenVino"),
        ({"replicas": -1}, "greater than or equal to 0"),
    ],
)
def test_a_mistake_is_refused_with_advice(mistake, advice):
    with pytest.raises(CommandFailed, match=advice):
        dry_run(**mistake)


def test_only_the_uri_is_required():
    spec = dry_run(name="m" * 63)
    assert (spec["replicas"], spec["swap"]) == (1, "AvailabilityPreserving")
    defaults = {"auth": "Environment", "insecure": False, "interval": "1s", "settle": "2s"}
    assert spec["source"] == {"uri": URI, **defaults}


def test_the_stored_format_is_accepted():
    stored = yaml.safe_load((ROOT / "operator/tests/v1alpha1.yaml").read_text())["spec"]
    assert dry_run(**stored)["rollout"]["approve"] == 4


def test_the_examples_are_accepted():
    examples = ROOT / "examples/kubernetes"
    accepted = kubectl("apply", "--dry-run=server", "--filename", examples)
    assert len(accepted.splitlines()) >= len(list(examples.glob("*.yaml"))) > 0


def test_kubectl_explains_fields():
    assert "pvc://claim/path" in kubectl("explain", "im.spec.source.uri")


def test_a_spec_that_cannot_be_read_stops_no_other_model(deploy):
    unreadable = deploy("unreadable", replicas=0, runtime={"maxBatchSize": 2**40})
    assert "cannot be read" in unreadable.wait_for_reason("InvalidSpec")
    deploy("other", replicas=0).wait_for_reason("Healthy")
    unreadable.patch(runtime=None)
    unreadable.wait_for_reason("Healthy")
