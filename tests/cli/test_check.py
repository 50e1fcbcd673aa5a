"""`baton check`."""

import json

import numpy as np
import pytest
import yaml

from harness import ROOT, baton, models

MIXES_ROWS = models.parse("g (float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }")


def check(*args, status=0):
    result = baton("check", *args, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)["models"]


def tensors(key, name, data):
    return json.dumps({key: [{"name": name, "datatype": "FP32", "shape": [1, 4], "data": data}]})


def test_it_describes_the_example():
    result = baton("check", ROOT / "examples/models")
    assert (result.returncode, result.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[:2] == ["digits version 1 can be served", "Input pixels FP32 [-1, 64]"]
    assert "Labels 10 for probabilities: zero, one, two, three, four, ..." in lines
    assert "Batching yes, up to 256 rows" in lines
    assert {"Output", "Memory", "Speed"} < {line.split()[0] for line in lines}


@pytest.mark.parametrize(
    ("path", "name", "version", "labels"),
    [
        ("", "m", 10, ["shared"]),
        ("m", "m", 10, ["shared"]),
        ("m/2", "m", 2, ["shared"]),
        ("m/2/model.onnx", "model", 1, None),
    ],
)
def test_each_kind_of_path(repository, path, name, version, labels):
    repository.publish("m", 2, models.times(2))
    repository.publish("m", 10, models.times(10))
    repository.write("m/labels.txt", "shared\n")
    [model] = check(repository.root / path)
    assert (model["name"], model["version"], model["servable"]) == (name, version, True)
    assert [it["first"] for it in model["labels"]] == ([labels] if labels else [])


def test_a_model_outside_a_version_folder(repository):
    repository.write("m/model.onnx", models.times(1))
    assert "m/1/model.onnx, not m/model.onnx" in check(repository, status=1)[0]["message"]


def test_it_takes_the_version_that_the_config_names(repository):
    repository.publish("m", 1, models.times(1), config="version_policy {specific {versions: 1}}")
    repository.publish("m", 2, b"not served")
    assert check(repository)[0]["version"] == 1


def test_it_passes_over_an_unfinished_upload_as_a_server_does(repository):
    repository.publish("m", 1, models.times(1))
    repository.write("m/2/labels.txt", "a\n")
    result = baton("check", repository)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "m version 1 can be served")
    assert "passing over version 2" in result.stderr
    assert check(repository.root / "m/2", status=1)[0]["reason"] == "IncompleteUpload"


def test_a_model_may_be_named_with_a_number(repository):
    repository.publish("2024", 3, models.times(1))
    [model] = check(repository.root / "2024")
    assert (model["name"], model["version"]) == ("2024", 3)


def test_runtime_flags_take_any_case_and_only_pairs_that_exist(repository):
    repository.publish("m", 1, models.times(1))
    assert check(repository, "--engine", "onnxruntime", "--precision", "fp32")[0]["servable"]
    refused = baton("check", repository, "--precision", "BF16")
    assert refused.returncode == 2
    assert "OpenVino" in refused.stderr


def test_an_opset_that_is_too_new_is_named_plainly(repository):
    model = models.times(1)
    model.opset_import[0].version = 99
    repository.publish("m", 1, model)
    message = check(repository, status=1)[0]["message"]
    assert "opset 99 is too new" in message
    assert "::" not in message


def test_memory_follows_the_weights(repository):
    repository.publish("large", 1, models.times(1, megabytes=48))
    repository.publish("small", 1, models.times(1))
    large, small = (model["memoryBytes"] / 2**20 for model in check(repository))
    assert 48 <= large < 96
    assert small < 16


def test_it_says_why_a_model_does_not_batch(repository):
    repository.publish("m", 1, MIXES_ROWS)
    batching = check(repository)[0]["batching"]
    assert not batching["enabled"]
    assert "row" in batching["whyNot"]


def test_it_gives_the_servers_verdict_on_each_model(serve, repository):
    repository.publish("corrupt", 1, b"\x08\x07 no model")
    repository.publish("good", 1, models.times(1))
    repository.publish("misfit", 1, models.times(1), config='input {name: "absent"}')
    golden = {
        "warmup/a.json": tensors("inputs", "x", [1, 1, 1, 1]),
        "warmup/a.expected.json": tensors("outputs", "y", [2, 2, 2, 2]),
    }
    repository.publish("wrong", 1, models.times(3), files=golden)
    checked = {model["name"]: model for model in check(repository, status=1)}
    assert {name: model.get("reason") for name, model in checked.items()} == {
        "corrupt": "InvalidModel",
        "good": None,
        "misfit": "InvalidConfig",
        "wrong": "GoldenRequestFailed",
    }
    server = serve(repository)
    for name in ("corrupt", "misfit", "wrong"):
        assert checked[name]["message"] in server.wait_for_failure(name)


def test_a_model_that_rejects_made_up_inputs_is_timed_on_a_sample(repository, tmp_path):
    picky = models.parse(
        "g (float[n] x) => (float[3] y) { y = Reshape(x, three) }", three=np.int64([3])
    )
    repository.publish("m", 1, picky)
    assert check(repository)[0]["speed"] is None
    np.save(tmp_path / "x.npy", np.ones(3))
    assert check(repository, "--sample", tmp_path / "x.npy")[0]["speed"]["runs"] > 0

    np.save(tmp_path / "x.npy", np.ones(2))
    refused = baton("check", repository, "--sample", tmp_path / "x.npy")
    assert refused.returncode == 1
    assert "x.npy: " in refused.stderr


def test_it_leaves_no_copy_behind(repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    (tmp_path / "private").mkdir()
    folders = dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), str(tmp_path / "private"))
    assert baton("check", repository, env=folders).returncode == 0
    assert not list((tmp_path / "private").iterdir())


def test_labels_cannot_drive_the_terminal(repository):
    repository.publish("m", 1, models.times(1), labels="\x1b[2Jcat\n")
    assert "\\u{1b}[2Jcat" in baton("check", repository).stdout


class TestCompare:
    @pytest.fixture
    def samples(self, repository, tmp_path):
        """Models that no two engines answer alike, though their top class is beyond doubt."""
        for name, output in (("classifier", "logits"), ("embedder", "vector")):
            graph = f"""g (float[n, 64] x) => (float[n, 64] {output}) {{
                noise = RandomUniformLike<high = 0.02>(x)
                {output} = Add(x, noise)
            }}"""
            repository.publish(name, 1, models.parse(graph))
        for index in range(3):
            np.save(tmp_path / f"{index}.npy", np.eye(64)[index])
        return ["--compare", "--sample", *tmp_path.glob("*.npy")]

    @pytest.mark.parametrize(
        ("name", "flags", "agreed", "by_top_class"),
        [
            ("classifier", [], 3, True),
            ("embedder", [], 0, False),
            ("embedder", ["--tolerance", 0.05], 3, False),
        ],
    )
    def test_agreement(self, repository, samples, name, flags, agreed, by_top_class):
        comparison = check(repository.root / name, *flags, *samples)[0]["comparison"]
        assert [(it["engine"], it["precision"]) for it in comparison["runtimes"]] == [
            ("OnnxRuntime", "FP32"),
            ("OpenVino", "FP32"),
            ("OpenVino", "BF16"),
        ]
        other = comparison["runtimes"][1]
        assert (other["agreed"], other["byTopClass"]) == (agreed, by_top_class)
        assert 0.001 < other["largestDifference"] < 0.021
        assert agreed or comparison["recommended"]["engine"] == "OnnxRuntime"

    def test_the_printed_block_serves(self, serve, repository, samples, tmp_path):
        folder = repository.root / "classifier"
        printed = baton("check", folder, *samples).stdout
        assert "3 of 3 by top class" in printed
        block = yaml.safe_load(printed[printed.index("runtime:\n") :].split("\n\n")[0])
        entry = {"name": "m", "source": {"uri": str(folder)}, **block}
        (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": [entry]}))
        assert serve(config=tmp_path / "models.yaml").versions("m") == [1]

    def test_it_points_to_the_tolerance_where_that_would_help(self, repository, samples):
        assert "--tolerance" in baton("check", repository.root / "embedder", *samples).stdout
        assert "--tolerance" not in baton("check", repository.root / "classifier", *samples).stdout

    def test_a_missing_engine_is_a_row_and_no_failure(self, repository, samples, tmp_path):
        absent = {"OPENVINO_DYLIB_PATH": str(tmp_path / "absent.so")}
        result = baton("check", repository.root / "embedder", *samples, env=absent)
        assert result.returncode == 0
        assert "absent.so" in result.stdout
        assert "engine: OnnxRuntime" in result.stdout

    @pytest.mark.usefixtures("samples")
    def test_it_needs_samples_and_one_model(self, repository):
        result = baton("check", repository.root / "embedder", "--compare")
        assert result.returncode == 2
        assert "--sample" in result.stderr
        assert "name one" in baton("check", repository, "--compare").stderr
