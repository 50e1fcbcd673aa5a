"""The store or the disk fails, and serving goes on."""

import subprocess
from urllib.parse import unquote

import pytest

from harness import Load, models
from storage import proxy as faults
from storage.observe import factor, wait_for_log, wait_for_polls
from storage.proxy import Reply


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("403", "403 Forbidden"), ("500", "500 Internal"), ("silence", "timed out"), ("empty", "no ")],
)
@pytest.mark.parametrize("path", ["", "/m"], ids=["root", "model"])
def test_an_outage_unloads_nothing_and_hides_nothing(serve, s3, proxy, path, fault, cause):
    s3.publish(1)
    server = serve(s3.uri + path, env=s3.env, storage_timeout="1s")
    with Load(server, "m") as load:
        before = len(server.log())
        proxy.rule = {
            "403": faults.error(403, "AccessDenied"),
            "500": faults.error(500, "InternalError"),
            "silence": proxy.stay_silent,
            "empty": faults.empty_listing,
        }[fault]
        wait_for_polls(server, 2)
        s3.publish(2)
        wait_for_log(server, cause, start=before)
        load.wait_for_answers()
        assert server.is_ready()
        assert set(load.answers) == {1}

        proxy.rule = lambda _: None
        load.wait_for_version(2)


def test_a_download_that_fails_halfway_is_tried_again(serve, s3, proxy):
    s3.publish(1)
    server = serve(s3.uri, env=s3.env)
    refuse = faults.error(403, "AccessDenied")
    with Load(server, "m") as load:
        proxy.rule = lambda r: refuse(r) if "bytes=8" in r.headers.get("Range", "") else None
        s3.publish(2, megabytes=10)
        wait_for_log(server, f"cannot fetch {s3.uri}/m/2/model.onnx")
        proxy.rule = lambda _: None
        load.wait_for_version(2)
    assert len(list(server.folder.glob("cache/*/versions/*"))) == 2


def test_a_file_replaced_during_its_download_is_never_spliced(serve, s3, proxy):
    s3.publish(1)
    server = serve(s3.uri, env=s3.env)
    replaced = []

    def replace_after_the_first_part(request):
        if request.headers.get("Range", "").startswith("bytes=8") and not replaced:
            replaced.append(True)
            s3.publish(2, megabytes=9)

    with Load(server, "m") as load:
        proxy.rule = replace_after_the_first_part
        s3.put("m/2/model.onnx", models.times(666, megabytes=9))
        load.wait_for_version(2)
    assert server.metric("baton_storage_operations_total", outcome="SourceChanged") >= 1


def test_a_key_cannot_write_outside_the_cache(serve, s3, proxy, tmp_path):
    s3.publish(1)
    server = serve(s3.uri, env=s3.env, cache_dir=tmp_path / "cache")

    # MinIO refuses such keys, and S3 does not.
    def climb(request):
        if not request.is_listing:
            return Reply(200, b"escaped") if "escaped" in unquote(request.path) else None
        reply = proxy.forward(request)
        reply.body = reply.body.replace(b"m/2/data.bin", b"m/2/../../../../../escaped.bin")
        return reply

    with Load(server, "m") as load:
        proxy.rule = climb
        s3.put("m/2/data.bin", "escaped")
        s3.publish(2)
        wait_for_log(server, "../escaped.bin")
        s3.delete("m/2/data.bin")
        load.wait_for_version(2)
    assert not list(tmp_path.rglob("escaped*"))


def test_a_full_disk_fails_only_that_load(serve, folder, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=5m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, disk]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    folder.publish(1)
    server = serve(folder.uri, cache_dir=disk, prefix=prefix)
    with Load(server, "m") as load:
        folder.publish(2, megabytes=8)
        wait_for_log(server, "DiskFull")
        assert server.metric("baton_storage_read_bytes_total") < 2**20
        folder.publish(1, model="other")
        server.wait_for_versions("other", 1)
        assert set(load.answers) == {1}
        # Each needs the room of the one before last.
        for version in (3, 4, 5):
            folder.publish(version, megabytes=2)
            server.wait_for_versions("m", version)
    assert factor(server) == 5


def test_a_folder_that_cannot_be_opened_is_not_taken_for_deleted(serve, folder):
    # In a user namespace that maps nobody, even root is bound by permissions.
    prefix = ["unshare", "--user"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("giving up root's powers needs a user namespace")
    folder.publish(1)
    folder.publish(2)
    (folder.root / "lost+found").mkdir(0)
    (folder.root / "m/loop").symlink_to("..")
    server = serve(folder.uri, prefix=prefix)
    server.wait_for_versions("m", 2)
    with Load(server, "m") as load:
        for closed in (folder.root / "m/2", folder.root / "m"):
            closed.chmod(0)
            wait_for_log(server, f"cannot open {closed};")
            wait_for_polls(server)
            closed.chmod(0o755)
    assert set(load.answers) == {2}
