"""Each kind of store, behind one interface. Files are written with the cloud's own client."""

import base64
import hashlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from azure.storage.blob import BlobServiceClient
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness import models
from harness.repository import Content, to_bytes
from storage.proxy import Proxy, Reply, Request, error
from storage.services import Service

MANIFEST = "baton-manifest.json"


def manifest(files: Mapping[str, Content]) -> str:
    blobs = {name: to_bytes(content) for name, content in files.items()}
    listed = {
        n: {"size": len(b), "sha256": hashlib.sha256(b).hexdigest()} for n, b in blobs.items()
    }
    return json.dumps({"format": 1, "files": listed})


class Store(ABC):
    """`baton serve uri` reaches it with `env`."""

    uri: str
    env: dict[str, str]

    @abstractmethod
    def put(self, key: str, content: Content) -> None: ...

    @abstractmethod
    def get(self, key: str) -> bytes: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def publish(self, version: int, megabytes: int = 0, model: str = "m") -> None:
        """Uploads a model that multiplies by its version's number."""
        self.put(f"{model}/{version}/model.onnx", models.times(version, megabytes))


class Folder(Store):
    """Writes in place, as `cp` does."""

    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root, self.uri, self.env = root, str(root), {}

    def put(self, key: str, content: Content) -> None:
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        (self.root / key).write_bytes(to_bytes(content))

    def get(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def delete(self, key: str) -> None:
        (self.root / key).unlink()


class S3(Store):
    def __init__(self, minio: Service, endpoint: str) -> None:
        self.client, self.bucket = minio.aws_client(), f"b{secrets.token_hex(8)}"
        self.client.create_bucket(Bucket=self.bucket)
        self.uri = f"s3://{self.bucket}/team"
        self.keys = {"AWS_ACCESS_KEY_ID": minio.account, "AWS_SECRET_ACCESS_KEY": minio.key}
        self.env = self.keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}

    def put(self, key: str, content: Content) -> None:
        self.client.put_object(Bucket=self.bucket, Key=f"team/{key}", Body=to_bytes(content))

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.bucket, Key=f"team/{key}")["Body"].read())

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.bucket, Key=f"team/{key}")

    def make_public(self) -> None:
        arn = f"arn:aws:s3:::{self.bucket}"
        grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:*"}
        policy = {"Version": "2012-10-17", "Statement": [grant | {"Resource": [arn, f"{arn}/*"]}]}
        self.client.put_bucket_policy(Bucket=self.bucket, Policy=json.dumps(policy))


@cache
def _google_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Gcs(S3):
    """A stand-in: GCS's XML API is close to S3's, so MinIO holds the objects, and the proxy in
    front of it checks the service account's signed token."""

    def __init__(self, minio: Service, proxy: Proxy) -> None:
        super().__init__(minio, proxy.url)
        self.make_public()
        proxy.rule = self._translate
        pem = _google_key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account: dict[str, Any] = {"type": "service_account", "private_key": pem.decode()}
        account |= {"private_key_id": "1", "client_email": "tester@example.test"}
        self.uri = f"gs://{self.bucket}/team"
        self.keys = {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account, indent=2)}
        self.env = self.keys | {"GOOGLE_BASE_URL": proxy.url, "GOOGLE_ALLOW_HTTP": "true"}

    @staticmethod
    def _translate(request: Request) -> Reply | None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        signed, _, signature = token.rpartition(".")
        try:
            raw = base64.urlsafe_b64decode(signature + "==")
            _google_key().public_key().verify(
                raw, signed.encode(), padding.PKCS1v15(), hashes.SHA256()
            )
        except (InvalidSignature, ValueError):
            return error(401, "AuthenticationRequired")(request)
        del request.headers["Authorization"]
        if request.headers.get("x-goog-if-generation-match") == "0":
            request.headers["If-None-Match"] = "*"
        return None


class Azure(Store):
    def __init__(self, azurite: Service) -> None:
        endpoint, name = f"{azurite.url}/{azurite.account}", f"c{secrets.token_hex(8)}"
        key = {"account_name": azurite.account, "account_key": azurite.key}
        self.container = BlobServiceClient(endpoint, key).create_container(name)
        self.uri = f"az://{name}/team"
        self.env = {
            "AZURE_STORAGE_ACCOUNT_NAME": azurite.account,
            "AZURE_STORAGE_ACCOUNT_KEY": azurite.key,
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_ALLOW_HTTP": "true",
        }

    def put(self, key: str, content: Content) -> None:
        self.container.upload_blob(f"team/{key}", to_bytes(content), overwrite=True)

    def get(self, key: str) -> bytes:
        return self.container.download_blob(f"team/{key}").readall()

    def delete(self, key: str) -> None:
        self.container.delete_blob(f"team/{key}")
