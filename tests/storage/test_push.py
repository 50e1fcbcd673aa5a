"""`baton push`. Pushing to every kind of store, at once, is in test_every_store.py."""

import json
import os
import signal
import subprocess
import threading

import pytest

from harness import Load, baton, models
from harness.programs import BATON, environment
from storage import proxy as faults
from storage.observe import top_label, wait_for_polls, with_external_data
from storage.stores import MANIFEST


def export(folder, version):
    for name, content in (with_external_data(version) | {"labels.txt": "pushed\n"}).items():
        folder.put(f"export/{name}", content)
    return folder.root / "export"


def test_a_server_never_sees_half_of_a_push(serve, s3, proxy, folder):
    s3.publish(1)
    server = serve(s3.uri, env=s3.env)
    served_before_each_write = []

    def pause(request):
        if request.method == "PUT":
            wait_for_polls(server)
            served_before_each_write.append(server.versions("m"))

    with Load(server, "m") as load:
        proxy.rule = pause
        pushed = baton("push", export(folder, 2), f"{s3.uri}/m", env=s3.env)
        assert f"{s3.uri}/m/2" in pushed.stdout
        load.wait_for_version(2)
    assert served_before_each_write == [[1]] * 4
    assert top_label(server) == "pushed"
    assert server.metric("baton_loads_total") == 2


def test_a_push_that_fails_leaves_nothing(s3, proxy, folder):
    refuse = faults.error(403, "AccessDenied")
    proxy.rule = lambda request: refuse(request) if request.path.endswith("weights.bin") else None
    pushed = baton("push", export(folder, 1), f"{s3.uri}/m", env=s3.env)
    assert pushed.returncode == 1
    assert "weights.bin: the store answered 403" in pushed.stderr
    assert "Contents" not in s3.client.list_objects_v2(Bucket=s3.bucket)


def test_a_model_that_does_not_load_is_not_published(folder, tmp_path):
    (export(folder, 1) / "weights.bin").unlink()
    pushed = baton("push", folder.root / "export", tmp_path / "target")
    assert pushed.returncode == 1
    assert "weights.bin" in pushed.stderr
    assert not (tmp_path / "target").exists()


def test_an_older_version_is_not_published_in_place_of_an_unfinished_one(folder, tmp_path):
    folder.publish(1)
    folder.put("m/2/labels.txt", "a\n")
    pushed = baton("push", folder.root / "m", tmp_path / "target")
    assert pushed.returncode == 1
    assert "version 2, the newest, is unfinished" in pushed.stderr
    assert not (tmp_path / "target").exists()
    assert baton("push", folder.root / "m/1", tmp_path / "target").returncode == 0


def test_the_destination_is_not_blamed_for_a_broken_model(folder):
    folder.put("net.onnx", models.parse("g (float[n] x) => (float[n] y) { y = Frob(x) }"))
    folder.put("target/labels.txt", "a\n")
    pushed = baton("push", folder.root / "net.onnx", folder.root / "target")
    assert pushed.returncode == 1
    assert "Frob" in pushed.stderr
    assert "target" not in pushed.stderr


def test_a_huge_label_file_at_the_destination_is_refused_unread(folder):
    folder.put("net.onnx", models.times(1))
    folder.put("target/labels.txt", "a\n")
    os.truncate(folder.root / "target/labels.txt", 2**40)
    pushed = baton("push", folder.root / "net.onnx", folder.root / "target")
    assert pushed.returncode == 1
    assert "target/labels.txt is larger than" in pushed.stderr


def test_a_file_goes_with_its_companions_only(folder, tmp_path):
    folder.put("net.onnx", models.times(1))
    folder.put("labels.txt", "a\n")
    folder.put("diary.txt", "private")
    assert baton("push", folder.root / "net.onnx", tmp_path / "new/m").returncode == 0
    written = tmp_path / "new/m/1"
    assert sorted(file.name for file in written.iterdir()) == [MANIFEST, "labels.txt", "net.onnx"]
    assert sorted(json.loads((written / MANIFEST).read_text())["files"]) == [
        "labels.txt",
        "net.onnx",
    ]


def test_only_what_a_load_uses_is_published(serve, folder, tmp_path):
    source = export(folder, 1)
    folder.put("export/train.csv", "private")
    folder.put("export/warmup/notes.txt", "private")
    folder.put("export/classes.txt", "a\n")
    config = 'output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] label_filename: "classes.txt" }'
    folder.put("export/config.pbtxt", config)
    pushed = json.loads(baton("push", source, tmp_path / "m", "--json").stdout)

    used = ["classes.txt", "config.pbtxt", "labels.txt", "model.onnx", "weights.bin"]
    assert pushed["files"] == used
    assert sorted(file.name for file in (tmp_path / "m/1").iterdir()) == [MANIFEST, *used]
    assert serve(tmp_path / "m").report()["models"]["m"]["entries"][0]["digest"] == pushed["digest"]


def test_a_versions_folder_is_not_taken_for_a_models(folder):
    folder.publish(1)
    for version in (1, 9):
        pushed = baton("push", folder.root / "m/1", folder.root / f"m/{version}")
        assert pushed.returncode == 1
        assert f"give {folder.root}/m," in pushed.stderr
    assert [file.name for file in folder.root.glob("m/*/*")] == ["model.onnx"]


def test_a_root_is_not_taken_for_a_models_folder(folder, tmp_path):
    folder.publish(1)
    pushed = baton("push", folder.root / "m/1", folder.uri)
    assert pushed.returncode == 1
    assert f"{folder.uri}/NAME" in pushed.stderr


def test_a_mistyped_bucket_is_not_taken_for_a_folder(folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pushed = baton("push", export(folder, 1), "s3:/models/m")
    assert pushed.returncode == 1
    assert "must start with s3://" in pushed.stderr
    assert not (tmp_path / "s3:").exists()


def test_the_destinations_config_and_labels_are_part_of_the_check(s3, folder):
    folder.put("net.onnx", models.times(1))

    def push():
        return baton("push", folder.root / "net.onnx", f"{s3.uri}/m", "--json", env=s3.env)

    s3.put("m/config.pbtxt", 'input { name: "absent" }')
    assert json.loads(push().stdout)["reason"] == "InvalidConfig"
    assert s3.client.list_objects_v2(Bucket=s3.bucket)["KeyCount"] == 1

    pinned = "version_policy { specific { versions: 7 } }"
    s3.put("m/config.pbtxt", pinned + ' output { name: "y" label_filename: "classes.txt" }')
    s3.put("m/classes.txt", "a\n")
    pushed = push()
    assert "version 1 will not serve" in pushed.stderr
    [checked] = json.loads(baton("check", f"{s3.uri}/m/1", "--json", env=s3.env).stdout)["models"]
    assert (checked["name"], checked["digest"]) == ("m", json.loads(pushed.stdout)["digest"])


def test_a_version_in_a_bucket_brings_its_models_labels(s3, tmp_path):
    s3.publish(1)
    s3.publish(2)
    s3.put("m/labels.txt", "shared\n")
    assert baton("push", f"{s3.uri}/m/1", tmp_path / "copy", env=s3.env).returncode == 0
    assert (tmp_path / "copy/1/labels.txt").read_text() == "shared\n"
    assert (tmp_path / "copy/1/model.onnx").read_bytes() == s3.get("m/1/model.onnx")


@pytest.mark.parametrize(
    ("stop", "megabytes"), [(signal.SIGINT, 2), (signal.SIGINT, 40), (signal.SIGTERM, 100)]
)
def test_an_interrupted_push_leaves_nothing_here_or_there(
    s3, proxy, folder, tmp_path, stop, megabytes
):
    folder.put("large.onnx", models.times(1, megabytes=megabytes))
    uploading, signalled = threading.Event(), threading.Event()

    def hold_the_parts(request):
        if "partNumber" in request.path:
            uploading.set()
            signalled.wait(30)

    proxy.rule = hold_the_parts
    (tmp_path / "private").mkdir()
    settings = environment(s3.env | {"TMPDIR": str(tmp_path / "private")})
    command = [BATON, "push", folder.root / "large.onnx", f"{s3.uri}/m"]
    with subprocess.Popen(command, env=settings) as push:
        assert uploading.wait(60)
        push.send_signal(stop)
        ended = push.wait(60)
        signalled.set()
    assert ended == -stop
    assert not list((tmp_path / "private").iterdir())
    assert "Contents" not in s3.client.list_objects_v2(Bucket=s3.bucket)
    assert any(sent.method == "DELETE" and "uploadId" in sent.path for sent in proxy.requests)


FOUR_CLASSES = {
    "labels.txt": "a\nb\nc\nd\n",
    "config.json": json.dumps({"id2label": dict(enumerate("abcd"))}),
}


def push_bare(folder, tmp_path, *flags):
    (tmp_path / "net.onnx").write_bytes(models.times(2).SerializeToString())
    return baton("push", tmp_path / "net.onnx", folder.root / "m", *flags)


@pytest.mark.parametrize("name", FOUR_CLASSES)
def test_a_bare_file_keeps_the_labels_of_the_version_before(serve, folder, tmp_path, name):
    folder.publish(1)
    folder.put(f"m/1/{name}", FOUR_CLASSES[name])
    assert "has those of version 1" in push_bare(folder, tmp_path).stdout
    pushed = json.loads(push_bare(folder, tmp_path, "--json").stdout)
    assert (pushed["labelsFrom"], pushed["files"]) == (2, [name, "net.onnx"])
    server = serve(folder.uri)
    assert (server.versions("m"), top_label(server)) == ([3], "a")
    assert server.report()["models"]["m"]["entries"][0]["digest"] == pushed["digest"]


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"labels.txt": "a\nb\n"}, "no output has 2 classes"),
        (
            {"config.pbtxt": 'output { name: "y" label_filename: "y.txt" }', "y.txt": "a\n"},
            "they belong to its config.pbtxt",
        ),
    ],
)
def test_labels_that_cannot_be_kept_are_dropped_only_on_request(folder, tmp_path, files, why):
    folder.publish(1)
    for name, content in files.items():
        folder.put(f"m/1/{name}", content)
    refused = push_bare(folder, tmp_path)
    assert (refused.returncode, why in refused.stderr) == (1, True), refused.stderr
    assert not (folder.root / "m/2").exists()
    assert push_bare(folder, tmp_path, "--no-labels").returncode == 0
    assert sorted(os.listdir(folder.root / "m/2")) == [MANIFEST, "net.onnx"]
