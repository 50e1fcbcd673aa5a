"""A model for each common mistake, and what its status should say."""

from dataclasses import dataclass, field
from typing import Any

from harness import models
from harness.repository import Content
from support.bucket import Bucket
from support.kubernetes import Namespace
from support.model import Model

WRONG_PASSWORD = "not-the-sandbox-password"


@dataclass
class Mistake:
    reason: str
    advice: str
    source: dict[str, Any] = field(default_factory=dict)
    spec: dict[str, Any] = field(default_factory=dict)
    upload: Content | None = None

    def make(self, namespace: Namespace, bucket: Bucket) -> Model:
        name = self.reason.lower()
        if self.upload is not None:
            bucket.push(name, 1, self.upload)
        if self.reason == "AccessDenied":
            keys = bucket.credentials | {"AWS_SECRET_ACCESS_KEY": WRONG_PASSWORD}
            namespace.secret("wrong", **keys)
        return bucket.deploy(
            namespace, name, source=bucket.source(name, **self.source), **self.spec
        )


def _from_the_future() -> Content:
    model = models.times(1)
    model.opset_import[0].version = 99
    return model


MISTAKES = [
    Mistake("SourceNotFound", "absent", source={"uri": "s3://absent/m"}),
    Mistake("AccessDenied", "403", source={"secretRef": {"name": "wrong"}}),
    Mistake("SecretNotFound", 'secret "absent"', source={"secretRef": {"name": "absent"}}),
    Mistake("NoVersions", "<number>/model.onnx"),
    Mistake("InvalidModel", "Version 1", upload=b"not a model"),
    Mistake("UnsupportedOpset", "99", upload=_from_the_future()),
    Mistake(
        "InsufficientMemory",
        "limit",
        spec={"resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "64Mi"}}},
        upload=models.times(1, megabytes=40),
    ),
    Mistake("Unschedulable", "selector", spec={"pod": {"nodeSelector": {"pool": "absent"}}}),
    Mistake("ImagePullFailed", "spec.image", spec={"image": "localhost/absent:1"}),
    Mistake("PodsRejected", "absent", spec={"pod": {"serviceAccountName": "absent"}}),
    Mistake("ObjectRejected", "nodeSelector", spec={"pod": {"nodeSelector": {"not a label": ""}}}),
    Mistake(
        "PodCrashing",
        "kubectl logs",
        spec={"pod": {"env": [{"name": "BATON_THREADS", "value": "x"}]}},
    ),
]
