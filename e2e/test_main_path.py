"""From `kubectl apply` to a classified photograph, and on to the next version."""

from contextlib import closing

import numpy as np
import tritonclient.grpc
import tritonclient.http

from harness import Load, models, resnet
from support import Model


def top_class(model, api, photograph):
    """The best label, through the stock client `api`."""
    address = model.grpc if api is tritonclient.grpc else model.http
    image = api.InferInput("image", [1, 3, 224, 224], "FP32")
    image.set_data_from_numpy(resnet.photograph(photograph))
    with api.InferenceServerClient(address) as client:
        top5 = api.InferRequestedOutput("logits", class_count=5)
        classes = client.infer(model.name, [image], outputs=[top5]).as_numpy("logits")
    assert classes.shape == (1, 5)
    return classes[0, 0].decode().split(":", 2)[2]


def test_classifies_photographs_through_the_service(namespace, bucket):
    bucket.publish("resnet", 1, resnet.resnet18(), labels=resnet.imagenet_labels())
    model = Model(namespace, "resnet")
    model.apply(source=bucket.source("resnet"), replicas=2)

    namespace.kubectl("wait", "--for=condition=Ready", "im/resnet", "--timeout=120s")
    model.wait_until_serving(1, replicas=2)

    for api in (tritonclient.http, tritonclient.grpc):
        assert top_class(model, api, "chelsea") == "Egyptian cat"
        assert top_class(model, api, "coffee") == "espresso"

    # The next version has its classes in reverse, so its labels must swap in with its weights.
    restarts = model.restarts()
    reversed_labels = "\n".join(reversed(resnet.imagenet_labels().splitlines()))
    cat = {"image": resnet.photograph("chelsea")}
    with closing(model.client("binary")) as client:

        def answering_version():
            answer = client.infer("resnet", cat, outputs={"logits": {"classification": 1}})
            index = {1: 285, 2: 999 - 285}[answer.version]
            assert answer["logits"][0, 0].decode().endswith(f":{index}:Egyptian cat")
            return answer.version

        bucket.publish("resnet", 2, with_classes_reversed(), labels=reversed_labels)
        model.wait(lambda: answering_version() == 2, "version 2 to answer")
    model.wait_until_serving(2, replicas=2)
    assert model.restarts() == restarts


def with_classes_reversed():
    model = resnet.resnet18()
    for weight in model.graph.initializer:
        if weight.name.startswith("fc_"):
            weight.raw_data = np.frombuffer(weight.raw_data, "f4").reshape(1000, -1)[::-1].tobytes()
    return model


def test_swaps_versions_under_load_without_a_failed_request(namespace, bucket, deploy):
    bucket.publish("m", 1, models.times(1))
    model = deploy("m", replicas=2)
    model.wait_until_serving(1, replicas=2)
    restarts = model.restarts()

    with Load(model, "m") as load:
        for version in (2, 3):
            bucket.publish("m", version, models.times(version))
            load.wait_for_version(version, timeout=90)
            model.wait_until_serving(version, replicas=2)
        load.wait_for_answers()

    assert sorted(load.answers) == [1, 2, 3]
    assert model.restarts() == restarts
    assert set(restarts.values()) == {0}
    heading, row = (line.split() for line in namespace.kubectl("get", "im").splitlines())
    assert dict(zip(heading, row, strict=False))["VERSION"] == "3"
