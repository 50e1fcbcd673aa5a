"""Versions and models that come and go under a root folder."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import Load, Refused, baton, eventually, models
from harness.config import status, wait_for_state

ONES = {"x": np.ones((1, 4), np.float32)}


def sample(name, datatype, shape, data, key="inputs"):
    return json.dumps({key: [{"name": name, "datatype": datatype, "shape": shape, "data": data}]})


def test_each_swap_drops_no_request_and_leaves_a_history(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    with Load(server, "m") as load:
        for version in range(2, 6):
            repository.publish("m", version, models.times(version))
            load.wait_for_version(version)
    eventually(lambda: server.metric("baton_unloads_total") == 4, "the old versions to be freed")
    history = server.report()["models"]["m"]["history"]
    states = [step["state"] for step in history if step["version"] == 2]
    assert states == ["Fetching", "Fetched", "Loading", "Loaded", "Unloading", "Unloaded"]
    assert server.metric("baton_loads_total", outcome="ok") == 5
    assert {s.labels["version"] for s in server.metrics() if "version" in s.labels} == {"5"}


def test_a_request_in_flight_finishes_on_the_old_version(serve, repository):
    repository.publish("m", 1, models.slow())
    server = serve(repository)
    inputs = {"x": np.ones(1, np.float32), "steps": np.array([15_000])}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.client().infer, "m", inputs)
        eventually(lambda: server.metric("baton_in_flight_bytes"), "the request to arrive")
        repository.publish("m", 2, models.times(2))
        server.wait_for_versions("m", 2)
        assert running.result().version == 1
    eventually(lambda: server.metric("baton_unloads_total") == 1, "version 1 to be freed")


def test_a_broken_version_leaves_the_old_one_serving_also_on_a_cold_start(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    with Load(server, "m") as load:
        repository.publish("m", 2, b"not a model")
        assert wait_for_state(server, 2, "Failed")["reason"] == "InvalidModel"
        load.wait_for_answers()
    assert server.metric("baton_loads_total", outcome="failed") == 1
    assert server.metric("baton_model_problem", reason="InvalidModel") == 1
    assert serve(repository).versions("m") == [1]


def test_models_come_and_go_and_a_broken_one_stops_no_other(serve, repository):
    repository.publish("m", 1, models.times(1))
    repository.publish("broken", 1, b"not a model")
    server = serve(repository)
    with Load(server, "m"):
        with pytest.raises(Refused, match=r"503.*not ready: version 1"):
            server.client().infer("broken", ONES)
        repository.publish("added", 3, models.times(3))
        server.wait_for_versions("added", 3)
        repository.remove("added")
        server.wait_for_versions("added")
        with pytest.raises(Refused, match="404"):
            server.client().infer("added", ONES)
    assert not [s for s in server.metrics() if s.name == "baton_model_ready" and "added" in str(s)]


def test_a_root_that_looks_empty_unloads_nothing(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    with Load(server, "m") as load:
        repository.remove("m")
        polls = lambda: server.metric("baton_storage_operations_total", operation="list")  # noqa: E731
        start = polls()
        eventually(lambda: polls() > start + 5, "more listings")
        assert status(server)["problems"][0]["reason"] == "SourceChanged"
        load.wait_for_answers()


def test_a_breaking_signature_is_served_with_a_warning(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    repository.publish("m", 2, models.identity(names=("renamed", "y")))
    server.wait_for_versions("m", 2)
    assert 'Version 2 may break callers: input "x" is gone' in server.log()


def test_a_server_with_only_broken_models_is_not_ready(serve, repository):
    repository.publish("m", 1, b"not a model")
    server = serve(repository, ready=False)
    eventually(lambda: "m" in server.report()["models"], "the model to be found")
    wait_for_state(server, 1, "Failed")
    assert not server.is_ready()


def test_a_mistyped_path_ends_the_server(tmp_path):
    ports = [f"--{port}-port=0" for port in ("http", "grpc", "admin")]
    result = baton("serve", tmp_path / "absent", f"--cache-dir={tmp_path / 'cache'}", *ports)
    assert result.returncode != 0
    assert "absent" in result.stderr


def test_static_mode_loads_once_and_looks_again_only_when_told(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository, poll_interval="0", allow_model_control=True)
    listings = server.metric("baton_storage_operations_total", operation="list")
    repository.publish("m", 2, models.times(2))
    with Load(server, "m") as load:
        load.wait_for_answers(200)
    assert set(load.answers) == {1}
    assert server.metric("baton_storage_operations_total", operation="list") == listings
    assert server.post("/v2/repository/models/m/load").ok
    assert server.versions("m") == [2]


def test_samples_and_golden_requests_gate_a_version(serve, repository):
    request = sample("x", "FP32", [1, 4], [1, 1, 1, 1])
    golden = {
        "warmup/ones.json": request,
        "warmup/ones.expected.json": sample("y", "FP32", [1, 4], [4, 4, 4, 4], "outputs"),
    }
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    with Load(server, "m") as load:
        wrong_name = {"warmup/a.json": sample("z", "FP32", [1, 4], [1, 1, 1, 1])}
        repository.publish("m", 2, models.times(2), files=wrong_name)
        assert wait_for_state(server, 2, "Failed")["reason"] == "WarmupFailed"
        repository.publish("m", 3, models.times(3), files=golden)
        assert wait_for_state(server, 3, "Failed")["reason"] == "GoldenRequestFailed"
        repository.publish("m", 4, models.times(4), files=golden)
        load.wait_for_version(4)
    assert set(load.answers) == {1, 4}


def test_a_model_that_rejects_made_up_inputs_still_loads(serve, repository):
    only_from_100 = models.parse(
        """g (int64[n] x) => (float[n] y) {
            index = Sub(x, offset)
            y = Gather(table, index)
        }""",
        offset=np.array(100),
        table=np.array([7], np.float32),
    )
    repository.publish("m", 1, only_from_100)
    assert serve(repository).client().infer("m", {"x": np.array([100])})["y"] == [7]
