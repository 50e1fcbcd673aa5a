"""What must hold in a folder, S3, GCS and Azure alike."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Load, baton, eventually, models
from storage.observe import factor, top_label, wait_for_log, wait_for_polls, with_external_data
from storage.stores import MANIFEST, manifest


def test_a_root_a_models_folder_and_a_file_can_each_be_served(serve, store):
    store.put("m/2/model.onnx", models.times(2))
    store.put("m/00000010/net.onnx", models.times(10))
    store.put("m/labels.txt", "first\n")
    store.put("café 100%+/1/model.onnx", models.times(1, megabytes=9))
    store.put("m/latest/model.onnx", models.times(99))
    store.put("notes.txt", "not a model")

    root = serve(store.uri, env=store.env)
    root.wait_for_versions("m", 10)
    root.wait_for_versions("café 100%25+", 1)
    assert (factor(root), top_label(root), factor(root, "café 100%+")) == (10, "first", 1)
    for expected in ("latest/", "notes.txt", "<number>/model.onnx"):
        wait_for_log(root, expected)

    assert factor(serve(f"{store.uri}/m/", env=store.env, settle="0s")) == 10
    assert factor(serve(f"{store.uri}/m/00000010/net.onnx", env=store.env), "net") == 10


def test_a_version_with_a_manifest_takes_no_traffic_until_it_is_whole(serve, store):
    store.publish(1)
    server = serve(store.uri, env=store.env)
    files = with_external_data(2) | {"labels.txt": b"new\n"}
    order = random.Random(store.uri[:2]).sample(sorted(files), len(files))

    with Load(server, "m") as load:
        store.put(f"m/2/{MANIFEST}", manifest(files))
        for name in order:
            store.put(f"m/2/{name}", files[name][:-1] if name == "labels.txt" else files[name])
            wait_for_polls(server)
        wait_for_log(server, "labels.txt has 3 bytes")

        # The right size and the wrong bytes: a model that would load, and answer wrongly.
        store.put("m/2/weights.bin", bytes(len(files["weights.bin"])))
        store.put("m/2/labels.txt", files["labels.txt"])
        wait_for_log(server, "weights.bin does not have the SHA-256")
        assert set(load.answers) == {1}

        store.put("m/2/weights.bin", files["weights.bin"])
        load.wait_for_version(2)
    assert top_label(server) == "new"


def test_without_a_manifest_broken_files_take_no_traffic_and_late_labels_arrive(serve, store):
    store.publish(1)
    server = serve(store.uri, env=store.env)
    files = with_external_data(2)

    with Load(server, "m") as load:
        store.put("m/2/model.onnx", files["model.onnx"][:-20])
        wait_for_log(server, "InvalidModel")
        store.put("m/2/model.onnx", files["model.onnx"])
        wait_for_log(server, "weights.bin")
        assert set(load.answers) == {1}

        store.put("m/2/weights.bin", files["weights.bin"])
        load.wait_for_version(2)
        assert top_label(server) == ""
        read = server.metric("baton_storage_read_bytes_total")
        store.put("m/2/labels.txt", "late\n")
        eventually(lambda: top_label(server) == "late", "the labels to arrive")
    assert server.metric("baton_storage_read_bytes_total") - read == len("late\n")


def test_only_other_bytes_are_rolled_out_and_deleting_goes_back(serve, store):
    store.publish(1)
    store.publish(2)
    server = serve(store.uri, env=store.env)
    server.wait_for_versions("m", 2)
    factors = {1: {1}, 2: {2}}

    def check(x, answer):
        assert answer["y"][0, 0] / x[0, 0] in factors[answer.version]

    with Load(server, "m", check=check) as load:
        loads = server.metric("baton_loads_total")
        store.publish(2)
        wait_for_polls(server, 8)
        assert server.metric("baton_loads_total") == loads > 0

        factors[2].add(8)
        store.put("m/2/model.onnx", models.times(8))
        eventually(lambda: factor(server) == 8, "the new bytes to serve")

        store.delete("m/2/model.onnx")
        load.wait_for_version(1)
        server.wait_for_versions("m", 1)


def test_pushes_at_once_get_different_numbers(serve, store, tmp_path):
    store.publish(7)
    server = serve(store.uri, env=store.env, settle="1h", ready=False)
    # One is large enough to go in several parts.
    exports = {11: 0, 12: 0, 13: 17}
    for number, megabytes in exports.items():
        (tmp_path / f"{number}").mkdir()
        blob = models.times(number, megabytes).SerializeToString()
        (tmp_path / f"{number}/model.onnx").write_bytes(blob)

    def push(number):
        pushed = baton("push", tmp_path / f"{number}", f"{store.uri}/m", "--json", env=store.env)
        assert pushed.returncode == 0, pushed.stderr
        return json.loads(pushed.stdout)["version"]

    with ThreadPoolExecutor() as pool:
        versions = dict(zip(pool.map(push, exports), exports, strict=True))
    assert sorted(versions) == [8, 9, 10]
    for version, number in versions.items():
        files = {"model.onnx": (tmp_path / f"{number}/model.onnx").read_bytes()}
        assert store.get(f"m/{version}/model.onnx") == files["model.onnx"]
        assert json.loads(store.get(f"m/{version}/{MANIFEST}")) == json.loads(manifest(files))

    # A manifest leaves nothing to settle.
    server.wait_for_versions("m", 10)
    assert factor(server) == versions[10]


# The stand-in for GCS answers 403 for a bucket that does not exist.
@pytest.mark.parametrize("store", ["s3", "azure"], indirect=True)
def test_a_missing_bucket_is_named(serve, store):
    uri = store.uri.replace("://", "://no")
    server = serve(uri, env=store.env, ready=False)
    wait_for_log(server, f"cannot list {uri}: the store answered 404")
    assert not server.is_ready()


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_folder_markers_and_hidden_files_are_not_part_of_a_version(serve, store):
    for marker in ("m/", "m/1/", "m/1/warmup/", "m/1_$folder$", "m/2/"):
        store.put(marker, b"")
    store.put("m/1/._model.onnx", "what macOS leaves")
    store.put("m/1/net.onnx", models.times(1))
    server = serve(store.uri, env=store.env)
    assert factor(server) == 1
    assert "WARN" not in server.log()
