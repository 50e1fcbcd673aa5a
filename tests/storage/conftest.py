from collections.abc import Iterator
from pathlib import Path

import pytest

from storage import services
from storage.proxy import Proxy
from storage.services import Service
from storage.stores import S3, Azure, Folder, Gcs, Store


@pytest.fixture(scope="package")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Service]:
    with services.minio(tmp_path_factory.mktemp("minio")) as service:
        yield service


@pytest.fixture(scope="package")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Service]:
    with services.azurite(tmp_path_factory.mktemp("azurite")) as service:
        yield service


@pytest.fixture
def proxy(minio: Service) -> Iterator[Proxy]:
    with Proxy(minio.address) as proxy:
        yield proxy


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path / "models")


@pytest.fixture
def s3(minio: Service, proxy: Proxy) -> S3:
    """A new bucket, which servers reach through `proxy`."""
    return S3(minio, proxy.url)


@pytest.fixture
def gcs(minio: Service, proxy: Proxy) -> Gcs:
    return Gcs(minio, proxy)


@pytest.fixture
def azure(azurite: Service) -> Azure:
    return Azure(azurite)


@pytest.fixture(params=["folder", "s3", "gcs", "azure"])
def store(request: pytest.FixtureRequest) -> Store:
    """Runs the test once for each kind of store."""
    store: Store = request.getfixturevalue(request.param)
    return store
