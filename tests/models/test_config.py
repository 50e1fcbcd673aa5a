"""Triton's config.pbtxt: each setting is honoured, ignored aloud, or refused by name."""

import numpy as np
import pytest

from harness import Refused, Repository, eventually, models

ROWS = models.times(2)
X = {"x": np.ones((2, 4), np.float32)}
SIGNATURE = """
input [{ name: "x", data_type: TYPE_FP32, dims: [4] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [4] }]
"""


def test_a_config_as_written_for_triton(server, repository):
    config = f"""
        name: "tuned"
        platform: "onnxruntime_onnx"
        max_batch_size: 8
        {SIGNATURE}
        dynamic_batching {{ preferred_batch_size: [4, 8] max_queue_delay_microseconds: 100 }}
        instance_group [{{ count: 2, kind: KIND_CPU }}]
        optimization {{ graph {{ level: 1 }} input_pinned_memory {{ enable: true }} }}
        parameters {{ key: "intra_op_thread_count" value: {{ string_value: "1" }} }}
        response_cache {{ enable: true }}
    """
    repository.publish("tuned", 1, ROWS, config=config)
    server.wait_for_versions("tuned", 1)
    assert server.client().infer("tuned", X)["y"].tolist() == [[2] * 4] * 2
    with pytest.raises(Refused, match=r"400.*8"):
        server.client().infer("tuned", {"x": np.ones((9, 4), np.float32)})

    shown = server.get("/v2/models/tuned/config").json()
    assert shown["max_batch_size"] == 8
    assert shown["dynamic_batching"]["max_queue_delay_microseconds"] == 100
    assert shown["instance_group"][0]["count"] == 2
    [line] = [line for line in server.log().splitlines() if "response_cache" in line]
    assert "optimization" in line


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("latest { num_versions: 2 }", [2, 3]),
        ("all {}", [1, 2, 3]),
        ("specific { versions: [1, 3] }", [1, 3]),
    ],
)
def test_version_policy(server, repository, policy, versions):
    name = policy.split()[0]
    repository.write(f"{name}/config.pbtxt", f"version_policy: {{ {policy} }}")
    for version in (1, 2, 3):
        repository.publish(name, version, models.times(version))
    server.wait_for_versions(name, *versions)
    for version in versions:
        assert server.client().infer(name, X, version=version)["y"][0, 0] == version


def test_default_model_filename(server, served):
    files = {"chosen.onnx": models.times(5)}
    name = served(ROWS, files=files, config='default_model_filename: "chosen.onnx"')
    assert server.client().infer(name, X)["y"][0, 0] == 5


def test_a_default_model_filename_that_is_missing_is_waited_for_aloud(server, repository):
    repository.publish("waiting", 1, ROWS, config='default_model_filename: "absent.onnx"')
    eventually(lambda: "absent.onnx" in server.log(), "the log to name the file")
    assert server.versions("waiting") == []


def test_reshape(server, served, wire):
    config = """
        max_batch_size: 4
        input { name: "x" data_type: TYPE_FP32 dims: [2, 2] reshape { shape: [4] } }
        output { name: "y" data_type: TYPE_FP32 dims: [4, 1] reshape { shape: [4] } }
    """
    name = served(ROWS, config=config)
    assert server.get(f"/v2/models/{name}").json()["inputs"][0]["shape"] == [-1, 2, 2]
    x = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    assert np.array_equal(server.client(wire).infer(name, {"x": x})["y"], 2 * x.reshape(3, 4, 1))


def test_reshape_to_one_scalar_a_row(server, served):
    tensor = "data_type: TYPE_FP32 dims: [1] reshape { shape: [] }"
    config = f'max_batch_size: 4 input {{ name: "x" {tensor} }} output {{ name: "y" {tensor} }}'
    x = np.float32([[1], [2]])
    assert np.array_equal(
        server.client().infer(served(models.identity(), config=config), {"x": x})["y"], x
    )


def test_dims_narrow_what_the_graph_accepts(server, served):
    config = 'max_batch_size: 0 input { name: "x" data_type: TYPE_FP32 dims: [3] }'
    name = served(models.identity(), config=config)
    assert server.client().infer(name, {"x": np.float32([1, 2, 3])})["y"].size == 3
    with pytest.raises(Refused, match="400"):
        server.client().infer(name, {"x": np.float32([1, 2])})


LOOKUP = models.parse(
    "g (int64[1] x) => (float[1] y) { y = Gather(table, x) }", table=np.float32([1, 2, 3])
)


def warmup(data):
    return f"""model_warmup {{
        name: "first"
        inputs {{ key: "x" value {{ data_type: TYPE_INT64 dims: [1] {data} }} }}
    }}"""


def test_model_warmup_is_run(served, refused):
    served(LOOKUP, config=warmup("zero_data: true"))
    from_file = warmup('input_data_file: "index"')
    served(LOOKUP, config=from_file, files={"warmup/index": np.int64(2).tobytes()})
    past_the_end = {"warmup/index": np.int64(3).tobytes()}
    assert "first" in refused(LOOKUP, config=from_file, files=past_the_end)


REFUSED = {
    "sequence_batching": "sequence_batching {}",
    "decoupled": "model_transaction_policy { decoupled: true }",
    "batch_input": 'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" }',
    "allow_ragged_batch": 'input { name: "x" allow_ragged_batch: true }',
    "ensemble": 'platform: "ensemble"',
    "python": 'backend: "python"',
    "tensorrt_plan": 'platform: "tensorrt_plan"',
    "max_batch_sise": "max_batch_sise: 4",
    "config.pbtxt": "input {",
    "pixels": 'input { name: "pixels" data_type: TYPE_FP32 dims: [-1, 4] }',
    "INT32": 'max_batch_size: 2 input { name: "x" data_type: TYPE_INT32 dims: [4] }',
    "5": 'max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: [5] }',
}


@pytest.mark.parametrize("named", REFUSED)
def test_what_cannot_be_honoured_fails_the_load_by_name(refused, named):
    assert named in refused(ROWS, config=REFUSED[named])


def test_max_batch_size_needs_a_batch_dimension(refused):
    assert "max_batch_size" in refused(models.identity(shape=[3]), config="max_batch_size: 4")


def test_another_backends_folder_does_not_stop_the_rest(serve, tmp_path):
    mixed = Repository(tmp_path / "mixed")
    mixed.publish("script", 1, None, config='backend: "python"', files={"model.py": ""})
    mixed.publish("m", 1, ROWS)
    server = serve(mixed)
    assert server.client().infer("m", X).version == 1
    assert "python" in server.wait_for_failure("script")
