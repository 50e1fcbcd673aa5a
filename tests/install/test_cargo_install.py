"""`cargo install`, away from the checkout, gives a program that serves a model.

Both installs are debug builds in one folder, which is CARGO_TARGET_DIR if that is set.
"""

import os
import re
import shutil
import subprocess
import tarfile

import pytest

from harness import ROOT

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

LIBRARIES = ("baton-proto", "baton-rollout")


def run(*command, cwd, env=None):
    subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), check=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The tracked files as they are now, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("source")
    for name in subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0"):
        if name and os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "--all"], [*author, "commit", "-qm", "Snapshot"]):
        run("git", *command, cwd=folder, env={"GIT_CONFIG_GLOBAL": os.devnull})
    return folder


@pytest.fixture(scope="module")
def crates(source, tmp_path_factory):
    """Each packaged crate, unpacked, by name."""
    folder = tmp_path_factory.mktemp("crates")
    package = ["cargo", "package", "--workspace", "--locked", "--no-verify"]
    run(*package, "--target-dir", folder / "target", cwd=source)
    for archive in folder.glob("target/package/*.crate"):
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
    return {path.name.rsplit("-", 1)[0]: path for path in folder.glob("baton-*")}


@pytest.fixture(scope="module")
def build_settings(tmp_path_factory):
    target = os.environ.get("CARGO_TARGET_DIR") or tmp_path_factory.mktemp("target")
    return {"CARGO_TARGET_DIR": os.path.abspath(target), "CARGO_PROFILE_DEV_DEBUG": "false"}


@pytest.fixture
def install_and_serve(build_settings, serve, tmp_path, monkeypatch):
    """The server starts with an empty cache and no ONNX Runtime, as on a new machine."""

    def install(*what):
        flags = ["--locked", "--debug", "--root", tmp_path]
        run("cargo", "install", *flags, *what, cwd=tmp_path, env=build_settings)
        monkeypatch.setattr("harness.server.BATON", tmp_path / "bin/baton")
        monkeypatch.chdir(tmp_path)
        fresh = {"ORT_DYLIB_PATH": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        server = serve(ROOT / "examples/models", env=fresh)
        request = (ROOT / "examples/digits/request.json").read_bytes()
        answer = server.post("/v2/models/digits/infer", data=request).json()
        assert answer["outputs"][0]["data"][0].endswith(":7:seven")
        assert server.process.args[0] == str(tmp_path / "bin/baton")
        assert "downloading ONNX Runtime" in server.log()

    return install


def test_each_crate_is_packaged_with_its_licence(crates):
    assert sorted(crates) == ["baton", "baton-operator", *LIBRARIES]
    for folder in crates.values():
        assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_from_a_git_url(source, install_and_serve):
    install_and_serve("--git", source.as_uri(), "baton")


def test_from_the_packaged_crates(crates, install_and_serve):
    # The two libraries are in no registry, so the lock file is pointed at their packages.
    lock = crates["baton"] / "Cargo.lock"
    registered = r'(name = "baton-\w+"\nversion = .*\n)source = .*\nchecksum = .*\n'
    lock.write_text(re.sub(registered, r"\1", lock.read_text()))
    patches = [f"--config=patch.crates-io.{name}.path='{crates[name]}'" for name in LIBRARIES]
    install_and_serve("--path", crates["baton"], *patches)
