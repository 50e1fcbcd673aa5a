"""The private copies on disk."""

import os
import pty
from contextlib import closing

from harness import Load, eventually, models
from storage import proxy as faults
from storage.observe import factor, top_label, wait_for_log, wait_for_polls


def cached_models(cache):
    return list(cache.glob("*/versions/*/files/model.onnx"))


def test_polling_reads_no_file_twice(serve, s3, proxy):
    s3.put("m/config.pbtxt", "max_batch_size: 4")
    s3.publish(1, megabytes=1)
    s3.publish(2, megabytes=9)
    server = serve(s3.uri, env=s3.env, settle="0s")
    reads = len([request for request in proxy.requests if not request.is_listing])
    wait_for_polls(server, 5)
    assert len([request for request in proxy.requests if not request.is_listing]) == reads
    assert not proxy.reads("1/model.onnx")
    assert len({read.headers["Range"] for read in proxy.reads("2/model.onnx")}) == 2


def test_a_restart_serves_from_the_cache_with_the_store_down(serve, s3, proxy, tmp_path):
    s3.put("m/labels.txt", "kept\n")
    for version in (1, 2):
        s3.publish(version)
    first = serve(s3.uri, env=s3.env, cache_dir=tmp_path, settle="0s")
    # The cache now holds a newer version than the one that should come back.
    s3.delete("m/2/model.onnx")
    first.wait_for_versions("m", 1)
    first.process.kill()
    first.process.wait()

    proxy.rule = faults.error(503, "SlowDown")
    second = serve(s3.uri, env=s3.env, cache_dir=tmp_path)
    assert (factor(second), top_label(second)) == (1, "kept")

    s3.publish(3)
    proxy.rule = lambda _: None
    second.wait_for_versions("m", 3)


def test_another_stores_copies_never_stand_in(serve, s3, minio, proxy, tmp_path):
    s3.publish(1)
    staging = s3.env | {"AWS_ENDPOINT_URL": minio.url}
    assert serve(s3.uri, env=staging, cache_dir=tmp_path).stop() == 0

    proxy.rule = faults.error(503, "SlowDown")
    production = serve(s3.uri, env=s3.env, cache_dir=tmp_path, ready=False)
    wait_for_polls(production, 3)
    assert not production.is_ready()


def test_a_restart_downloads_only_what_was_damaged(serve, s3, proxy, tmp_path):
    s3.publish(1)
    for _ in range(2):
        assert serve(s3.uri, env=s3.env, cache_dir=tmp_path).stop() == 0
    assert len(proxy.reads("model.onnx")) == 1

    [copy] = cached_models(tmp_path)
    copy.write_bytes(models.times(666).SerializeToString())
    assert factor(serve(s3.uri, env=s3.env, cache_dir=tmp_path)) == 1
    assert len(cached_models(tmp_path)) == 1


def test_the_quota_evicts_spares_and_refuses_what_cannot_fit(serve, folder, tmp_path):
    folder.publish(1, megabytes=2)
    server = serve(folder.uri, cache_dir=tmp_path / "cache", cache_size="5MiB")
    with Load(server, "m") as load:
        for version in (2, 3, 4):
            folder.publish(version, megabytes=2)
            server.wait_for_versions("m", version)
        on_disk = sum(copy.stat().st_size for copy in cached_models(tmp_path / "cache"))
        assert server.metric("baton_cache_bytes") == on_disk < 5 * 2**20

        folder.publish(5, megabytes=4)
        wait_for_log(server, "raise --cache-size")
        load.wait_for_version(4)


def test_two_servers_can_share_a_cache_folder(serve, folder, tmp_path):
    folder.publish(1)
    servers = [serve(folder.uri, cache_dir=tmp_path / "cache") for _ in range(2)]
    folder.publish(2)
    for server in servers:
        server.wait_for_versions("m", 2)
    assert len(cached_models(tmp_path / "cache")) == 4


def test_a_download_shows_progress_on_a_terminal(serve, folder):
    folder.publish(1, megabytes=9)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    with closing(os.fdopen(screen, "rb", 0)) as output, closing(os.fdopen(terminal)):
        prefix = ["sh", "-c", 'exec "$@" 2>"$0"', os.ttyname(terminal)]
        serve(folder.uri, prefix=prefix, env={"TERM": "xterm"}, ready=False)
        drawn = bytearray()
        eventually(lambda: drawn.extend(output.read(4096) or b"") or b"/9.00 MiB" in drawn, "a bar")
