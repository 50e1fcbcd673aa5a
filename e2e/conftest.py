"""Each test gets a namespace and a folder in the bucket."""

import os
import secrets
from collections.abc import Callable, Generator, Iterator
from functools import partial

import pytest

from storage.proxy import Proxy
from support import Bucket, Model, Namespace, node
from support.kubernetes import OPERATOR


@pytest.fixture(scope="session", autouse=True)
def _only_in_the_sandbox() -> None:
    if "BATON_IN_SANDBOX" not in os.environ:
        pytest.exit("these tests change the cluster; run them with e2e/run or e2e/sandbox exec", 2)


@pytest.fixture
def bucket() -> Bucket:
    return Bucket(f"test-{secrets.token_hex(4)}")


@pytest.fixture
def namespace(bucket: Bucket) -> Iterator[Namespace]:
    """Enforces the `restricted` Pod Security level, and holds the Secret `s3`."""
    with bucket.namespace() as namespace:
        yield namespace


@pytest.fixture
def proxy(bucket: Bucket) -> Iterator[Proxy]:
    """Stands between pods and MinIO when a source has `endpoint=proxy.url`."""
    with node.proxy(bucket) as proxy:
        yield proxy


@pytest.fixture
def deploy(namespace: Namespace, bucket: Bucket) -> Callable[..., Model]:
    """`deploy("m", replicas=2)` applies a model that reads the bucket's folder of that name."""
    return partial(bucket.deploy, namespace)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    """Prints the cluster's side of a failure before the namespace goes."""
    try:
        return (yield)
    except BaseException:
        if isinstance(namespace := item.funcargs.get("namespace"), Namespace):
            _describe(namespace)
        raise


def _describe(namespace: Namespace) -> None:
    logs = ("logs", "--selector=app.kubernetes.io/name=baton", "--prefix", "--tail=30")
    for where, command in [
        (namespace, ("get", "im", "--output=yaml")),
        (namespace, ("get", "pods,events")),
        (namespace, logs),
        (OPERATOR, logs),
    ]:
        try:
            print(where.kubectl(*command))
        except Exception as error:
            print(error)
