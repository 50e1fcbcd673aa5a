"""One server for all the protocol tests, with a model for each thing that they ask about."""

import numpy as np
import pytest

from harness import Repository, Server, models
from harness.tensors import DTYPES

ANIMALS = "cat\ndog\nfox\n"
UNBATCHED = "max_batch_size: 0"
BATCHED = "max_batch_size: 4"

ADD = """add (float[n, 2] a, float[n, 2] b) => (float[n, 2] s, float[n, 2] d) {
    s = Add(a, b)
    d = Sub(a, b)
}"""
OFFSET = "offset (float[n] x, float[1] offset) => (float[n] y) { y = Add(x, offset) }"


def publish_models(repository):
    def publish(name, model, **files):
        repository.publish(name, 1, model, **files)

    vector, matrix = models.identity(), models.identity(shape=["n", "m"])
    for datatype, dtype in DTYPES.items():
        publish(datatype.lower(), models.identity(dtype))
        publish(f"any_{datatype.lower()}", models.identity(dtype, shape=None))
    publish("scalar", models.identity(shape=[]))
    publish("lab", vector, labels="cat\ndog\n\nb:ird, x\n")
    publish("crlf", vector, labels="cat\r\ndog\r\n")
    publish("fruit", models.identity(np.uint32), labels="banana\npickle\napple\ncherry\n")
    publish("bat", matrix, labels=ANIMALS, config=BATCHED)
    publish("nb2", matrix, labels=ANIMALS, config=UNBATCHED)
    publish("bat3", models.identity(shape=["n", "m", "k"]), config=BATCHED)
    publish("tokens", models.identity(shape=["n", "t", 3]), labels=ANIMALS)
    publish("auto", models.identity(shape=["n", 3]))
    publish("add", models.parse(ADD), config=BATCHED)
    publish("offset", models.parse(OFFSET, offset=np.float32([100])))
    for version in (1, 2, 10):
        repository.publish("ver", version, vector)
        repository.publish("verall", version, vector, config="version_policy { all {} }")


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("protocol") / "models")
    publish_models(repository)
    with Server(repository, poll_interval=0) as server:
        for model in repository.root.iterdir():
            server.wait_for_versions(
                model.name, *{"ver": [10], "verall": [1, 2, 10]}.get(model.name, [1])
            )
        yield server


@pytest.fixture
def client(server, wire):
    client = server.client(wire)
    yield client
    client.close()
