"""What `baton serve` prints once it is ready."""

import json
import os
import subprocess

import numpy as np
import pytest
import trustme

from harness import ROOT, eventually, models


def summary(server):
    eventually(lambda: "Baton is ready" in server.log(), "the summary")
    return "Baton is ready" + server.log().split("Baton is ready")[1]


def run_curl_line(server, **variables):
    line = next(line for line in summary(server).splitlines() if "curl " in line)
    env = {"PATH": os.environ["PATH"], **variables}
    return json.loads(subprocess.check_output(["sh", "-c", line], env=env))


def test_the_example(serve):
    server = serve(ROOT / "examples/models")
    assert "digits version 1: pixels FP32 [-1, 64] -> label INT64" in summary(server)
    assert run_curl_line(server)["outputs"][0]["shape"] == [1, 3]


@pytest.mark.parametrize(
    "model",
    [
        models.identity(np.float16, ("n", 3, 32, 32)),
        models.identity(object, ("n", 2)),
        models.identity(object, (100,)),
        models.identity(bool, ()),
        models.identity(np.int64, None, names=("it's $(é)", "y")),
        models.slow(),
        models.parse(
            "g (int64[n, m] types) => (float[n, m] y) { y = Gather(table, types) }",
            table=np.float32([1, 2]),
        ),
    ],
    ids=["large", "strings", "many strings", "scalar", "odd name", "loop", "token types"],
)
def test_the_curl_line_gets_an_answer(serve, repository, model):
    repository.publish("a 'model' $x?", 1, model)
    server = serve(repository)
    summary(server)
    assert server.metric("baton_requests_total") == 0
    assert run_curl_line(server)["outputs"][0]["name"] == "y"


def test_a_model_that_rejects_made_up_inputs_is_asked_for_its_metadata(serve, repository):
    graph = "g (float[n] x) => (float[3] y) { y = Reshape(x, three) }"
    repository.publish("m", 1, models.parse(graph, three=np.int64([3])))
    assert run_curl_line(serve(repository))["inputs"][0]["name"] == "x"


def test_with_tls_and_tokens(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(2))
    ca, pem, tokens = (tmp_path / name for name in ("ca", "pem", "tokens"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tokens.write_text("sesame\n")
    server = serve(repository, tls_cert=pem, tls_key=pem, token_file=tokens)
    answer = run_curl_line(server, BATON_TOKEN="sesame", CURL_CA_BUNDLE=str(ca))
    assert answer["outputs"][0]["data"] == [1, 1, 1, 1]
    assert "sesame" not in server.log()


def test_it_stays_short_with_many_models(serve, repository):
    for number in range(30):
        repository.publish(f"m{number}", 1, models.times(1) if number else b"\x08\x07 no model")
    text = summary(serve(repository))
    assert len(text.splitlines()) <= 16
    assert "and 21 more" in text
    assert "1 not serving; `baton status`" in text


def test_json_logs_hold_nothing_else(serve):
    server = serve(ROOT / "examples/models", log_format="json")
    assert server.stop() == 0
    assert all("level" in json.loads(line) for line in server.log().splitlines())
