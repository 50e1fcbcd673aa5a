from collections.abc import Callable, Iterator
from contextlib import ExitStack

import grpc
import pytest

from harness import Repository, Server, models
from harness.tensors import DTYPES
from tfserving.client import Rpc

# Two inputs and three outputs, to tell a classification from a regression.
PRICED = """priced (float[n, 3] x, int32[n] bonus) => (float[n, 3] scores, float[n, 1] total,
                                                      int32[n] same) {
    extra = Cast<to = 1>(bonus)
    last = Constant<value_ints = [1]>()
    column = Unsqueeze(extra, last)
    scores = Add(x, column)
    total = ReduceSum(scores, last)
    same = Identity(bonus)
}"""

SIGNATURE = 'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "price" } }'


@pytest.fixture(scope="package")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Shared by the tests that change nothing. `m` has versions 1 and 2, and 3 is broken."""
    repository = Repository(tmp_path_factory.mktemp("tfserving") / "models")
    for version in (1, 2):
        repository.publish("m", version, models.times(version))
    repository.publish("m", 3, b"not a model")
    repository.publish("priced", 1, models.parse(PRICED), labels="cat\ndog\n", config=SIGNATURE)
    renamed = models.identity(shape=["n", 1], names=("serving_default_input:0", "Identity:0"))
    repository.publish("renamed", 1, renamed)
    repository.publish("blob", 1, models.identity(object, None, ("image_bytes", "same_bytes")))
    for name, dtype in DTYPES.items():
        repository.publish(name, 1, models.identity(dtype, None))

    extra = {"m": 'model_version_policy { all {} } version_labels { key: "old" value: 1 }'}
    entries = [
        f'config {{ name: "{folder.name}" base_path: "{folder}" {extra.get(folder.name, "")} }}'
        for folder in repository.root.iterdir()
    ]
    config = repository.root.parent / "models.config"
    config.write_text(f"model_config_list {{ {' '.join(entries)} }}")
    with Server(config=config, max_body_size="4MiB") as server:
        server.wait_for_versions("m", 1, 2)
        yield server


@pytest.fixture
def connect() -> Iterator[Callable[[Server], Rpc]]:
    with ExitStack() as channels:
        yield lambda server: Rpc(channels.enter_context(grpc.insecure_channel(server.grpc)))


@pytest.fixture
def rpc(server: Server, connect: Callable[[Server], Rpc]) -> Rpc:
    return connect(server)
