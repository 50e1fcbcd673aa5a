"""`models.config`, reloading by request, and versions that change under a client."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from harness import baton, eventually, models
from tfserving.client import tensor

CONFIG = """# As TensorFlow Serving's users write it.
model_config_list: {
  config: {
    name: 'café',
    base_path: 'models/m/',
    model_platform: 'tensorflow'
    model_version_policy { specific { versions: 1 versions: 2 } }
    version_labels { key: 'stable' value: %d }
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_models_config_is_followed_and_a_broken_edit_is_not(serve, repository, encoding):
    for version in (1, 2, 3):
        repository.publish("m", version, models.times(version))
    config = repository.root.parent / "models.config"
    config.write_text(CONFIG % 1, encoding, newline="\r\n")
    server = serve(config=config)

    def stable():
        answer = server.post("/v1/models/café/labels/stable:predict", json={"inputs": [[1] * 4]})
        return answer.json()["outputs"][0][0]

    server.wait_for_versions("café", 1, 2)
    assert stable() == 1
    config.write_text(CONFIG % 2, encoding)
    eventually(lambda: stable() == 2, "the label to move")
    config.write_text((CONFIG % 1).replace("base_path", "basepath"), encoding)
    eventually(lambda: "line 5: field 'basepath'" in server.log(), "the mistake to be named")
    assert stable() == 2


def listing(**paths):
    configs = [{"name": name, "base_path": str(path)} for name, path in paths.items()]
    return {"config": {"model_config_list": {"config": configs}}}


def test_a_reload_serves_exactly_what_it_lists_from_permitted_paths(serve, repository, connect):
    repository.publish("a", 1, models.times(1))
    repository.publish("b", 5, models.times(5))
    server = serve(repository, allow_model_control=True)
    rpc, reload = connect(server), "HandleReloadConfigRequest"

    assert rpc(reload, **listing(renamed=repository.root / "b")).status.error_code == 0
    assert server.versions("renamed") == [5]
    eventually(lambda: server.get("/v1/models").json() == {"models": ["renamed"]}, "a and b to go")

    for outside in (repository.root.parent, repository.root / "../elsewhere"):
        assert "outside the sources" in rpc.refusal(reload, **listing(m=outside))
    assert "model_config_list" in rpc.refusal(reload)
    assert server.versions("renamed") == [5]


def test_a_pod_refuses_a_reload(serve, repository, connect, tmp_path):
    plan = {"format": 1, "number": 1, "model": "m", "source": {"uri": str(repository)}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    server = serve(plan=tmp_path / "plan.json", allow_model_control=True, ready=False)
    refusal = connect(server).refusal("HandleReloadConfigRequest", **listing(m=repository))
    assert refusal.startswith("PERMISSION_DENIED")
    assert "InferenceModel" in refusal


def test_a_request_is_read_for_the_version_that_answers_it(serve, repository):
    """Here even the input's type changes at each swap, and an untyped body fits both."""
    repository.publish("m", 1, models.identity(np.float32))
    server, done = serve(repository), Event()

    def ask():
        while not done.is_set():
            assert server.post("/v1/models/m:predict", json={"inputs": [7]}).json() == {
                "outputs": [7]
            }

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            for version, dtype in enumerate([np.int64, np.float64, np.int8], start=2):
                repository.publish("m", version, models.identity(dtype))
                server.wait_for_versions("m", version)
        finally:
            done.set()
        asking.result()


def test_a_token_is_needed_here_too(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    (tmp_path / "tokens").write_text("letmein\n")
    server = serve(repository, token_file=tmp_path / "tokens")
    assert server.get("/v1/models/m").status_code == 401
    assert server.post("/v1/models/m:predict", json={"inputs": [[1] * 4]}).status_code == 401
    assert server.get("/v1/models/m", headers={"Authorization": "Bearer letmein"}).ok


def test_a_saved_model_fails_with_the_command_that_converts_it(serve, repository, connect):
    repository.write("m/1/saved_model.pb", b"graph")
    folder = repository.root / "m/1"
    command = f"python -m tf2onnx.convert --saved-model {folder} --output {folder}/model.onnx"
    assert command in baton("push", folder, repository.root / "other").stderr

    server = serve(repository, ready=False)
    eventually(lambda: command in server.get("/v1/models/m").text, "the command in the status")
    repository.write("m/1/model.onnx", models.times(1))
    server.wait_for_versions("m", 1)
    x = tensor("DT_FLOAT", [1, 4], float_val=[3])
    answer = connect(server)("Predict", model_spec={"name": "m"}, inputs={"x": x})
    assert answer.outputs["y"].float_val == [3] * 4
