"""A model repository in the sandbox's MinIO."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import boto3
import requests

from harness import eventually
from harness.repository import Content, to_bytes
from storage.stores import manifest
from support.kubernetes import Namespace, kubectl
from support.model import Model

MANIFEST = "baton-manifest.json"
_BUCKET = "models"
_MINIO = Namespace("default")


class Bucket:
    """Everything lies under `prefix`, which keeps tests apart."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.endpoint = os.environ["AWS_ENDPOINT_URL"]
        self.credentials = {
            k: os.environ[k] for k in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        }
        self.s3 = boto3.client("s3", endpoint_url=self.endpoint)

    def source(self, name: str, **changes: Any) -> dict[str, Any]:
        """A resource's `spec.source` for the model's folder."""
        return {
            "uri": f"s3://{_BUCKET}/{self.prefix}/{name}",
            "endpoint": self.endpoint,
            "insecure": True,
            "secretRef": {"name": "s3"},
            **changes,
        }

    @contextmanager
    def namespace(self) -> Iterator[Namespace]:
        """A namespace at the `restricted` Pod Security level, with the Secret `s3`."""
        namespace = Namespace(self.prefix)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": namespace.name, "labels": labels}
        namespace.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        namespace.secret("s3", **self.credentials)
        try:
            yield namespace
        finally:
            kubectl("delete", "namespace", namespace.name, "--wait=false")
            # The namespace's controller waits 5 s, and meanwhile the pods would slow the next test.
            namespace.kubectl("delete", "im", "--all", "--wait=false")

    def deploy(self, namespace: Namespace, name: str, **spec: Any) -> Model:
        """Applies a model for the folder `name`. It asks for little, so that many fit on a node."""
        model = Model(namespace, name)
        resources = {"requests": {"cpu": "10m", "memory": "64Mi"}}
        model.apply(**{"source": self.source(name), "resources": resources, **spec})
        return model

    def publish(
        self,
        name: str,
        version: int,
        model: Content,
        *,
        labels: Content | None = None,
        files: Mapping[str, Content] | None = None,
    ) -> None:
        """Uploads a version folder, the model last."""
        for path, content in {"labels.txt": labels, **(files or {}), "model.onnx": model}.items():
            if content is not None:
                self.write(f"{name}/{version}/{path}", content)

    def push(self, name: str, version: int, model: Content) -> None:
        """Uploads as `baton push` does, the manifest first, so that the version need not settle."""
        self.publish(name, version, model, files={MANIFEST: manifest({"model.onnx": model})})

    def write(self, path: str, content: Content) -> None:
        self.s3.put_object(Bucket=_BUCKET, Key=f"{self.prefix}/{path}", Body=to_bytes(content))

    def remove(self, folder: str) -> None:
        listing = self.s3.list_objects_v2(Bucket=_BUCKET, Prefix=f"{self.prefix}/{folder}/")
        for entry in listing.get("Contents", []):
            self.s3.delete_object(Bucket=_BUCKET, Key=entry["Key"])

    @contextmanager
    def outage(self) -> Iterator[None]:
        """MinIO is gone inside the block, and answers again after it."""
        _MINIO.kubectl("scale", "deployment/minio", "--replicas=0")
        try:
            eventually(lambda: not _MINIO.items("pods", "--selector=app=minio"), "MinIO to stop")
            yield
        finally:
            _MINIO.kubectl("scale", "deployment/minio", "--replicas=1")
            eventually(self._answers, "MinIO to start", timeout=120)

    def _answers(self) -> bool:
        try:
            return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=2).ok
        except requests.RequestException:
            return False
