"""The README's first commands give the answer that it shows."""

import json
import re
import shlex
import subprocess

import pytest

from harness import ROOT


def scores_and_rest(answer):
    """The last digit of a score depends on the processor."""
    [output] = answer["outputs"]
    scores, output["data"] = zip(*(entry.split(":", 1) for entry in output["data"]), strict=True)
    return list(map(float, scores)), answer


def test_the_first_run_fetches_onnx_runtime_and_classifies_a_digit(serve, tmp_path, monkeypatch):
    run, curl, shown = re.findall(r"```\w+\n(.*?)\n```", (ROOT / "README.md").read_text(), re.S)[:3]
    arguments = shlex.split(run.removeprefix("cargo run --bin baton -- serve "))

    monkeypatch.chdir(ROOT)
    fresh_user = ["env", "-u", "ORT_DYLIB_PATH", f"XDG_CACHE_HOME={tmp_path}"]
    defaults = {"cache_dir": None, "poll_interval": None, "settle": None}
    server = serve(*arguments, prefix=fresh_user, **defaults)
    assert list(tmp_path.rglob("libonnxruntime.so*"))

    answer = subprocess.check_output(shlex.split(curl.replace("localhost:8000", server.http)))
    scores, rest = scores_and_rest(json.loads(answer))
    shown_scores, shown_rest = scores_and_rest(json.loads(shown))
    assert (scores, rest) == (pytest.approx(shown_scores, rel=1e-4), shown_rest)
