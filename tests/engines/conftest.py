import pytest

from harness import Repository, Server, models
from harness.config import Config
from harness.processor import HAS_BF16

OPENVINO = {"engine": "OpenVino"}
RUNTIMES = {"onnxruntime": {}, "openvino": OPENVINO}
if HAS_BF16:
    RUNTIMES["openvino-bf16"] = OPENVINO | {"precision": "BF16"}


@pytest.fixture(scope="session", autouse=True)
def _openvino_is_downloaded(tmp_path_factory):
    """The server fetches it, as for a user. That may take longer than tests wait for a start."""
    repository = Repository(tmp_path_factory.mktemp("download") / "models")
    repository.publish("m", 1, models.times(1))
    config = Config(repository)
    with Server(config=config.set()) as server:
        config.set(m={"runtime": OPENVINO})
        server.wait_for_versions("m", 1, timeout=300)


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    """Runs the test once for each engine and precision that this processor has."""
    return RUNTIMES[request.param]


@pytest.fixture
def config(repository):
    return Config(repository)


@pytest.fixture
def start(serve, repository, config):
    """`start(runtime, m=model)` publishes each model as version 1, and serves them that way."""

    def started(runtime, flags=None, **published):
        for name, model in published.items():
            repository.publish(name, 1, model)
        path = config.set(**{name: {"runtime": runtime} for name in published})
        return serve(config=path, **(flags or {}))

    return started
