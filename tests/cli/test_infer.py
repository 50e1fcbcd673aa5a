"""`baton infer`."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import trustme

from harness import ROOT, Repository, Server, baton, models
from harness.programs import BATON, environment

DTYPES = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "float32", "float64"]
REQUEST = ROOT / "examples/digits/request.json"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("infer") / "models")
    for dtype in [*DTYPES, "object"]:
        repository.publish(dtype, 1, models.identity(dtype, ("a", "b", "c")))
    add = "g (float[n, 2] a, int64[n, 2] inputs) => (float[n, 2] y, int64[n, 2] z) {"
    add += " b = Cast<to = 1>(inputs) y = Add(a, b) z = Identity(inputs) }"
    repository.publish("add", 1, models.parse(add))
    for version in (1, 2):
        repository.publish("m 100%", version, models.times(version), labels="a\nb:c\n\x1b[2J\n")
    repository.write("m 100%/config.pbtxt", "version_policy { all {} }")
    fixed = "g (float[n, 3] x) => (float[n, 3] y, float[1] k) { y = Identity(x) k = Identity(one) }"
    repository.publish("unbatched", 1, models.parse(fixed, one=np.float32([1])), labels="a\nb\nc")
    shutil.copytree(ROOT / "examples/models/digits", repository.root / "digits")
    with Server(repository) as server:
        yield server


@pytest.fixture
def infer(server):
    return lambda *args: baton("infer", *args, "--url", server.http)


@pytest.fixture
def saved(tmp_path):
    def save(array):
        np.save(tmp_path / "x.npy", array)
        return tmp_path / "x.npy"

    return save


def output(result):
    assert result.returncode == 0, result.stderr
    first = json.loads(result.stdout)["outputs"][0]
    return np.reshape(np.array(first["data"], object), first["shape"]).tolist()


def words(result):
    assert result.returncode == 0, result.stderr
    return [line.split() for line in result.stdout.splitlines() if line]


def test_a_whole_request_gets_the_answer_that_curl_gets(server, infer):
    direct = server.post("/v2/models/digits/infer", data=REQUEST.read_bytes())
    assert infer("digits", REQUEST, "--json").stdout == direct.text + "\n"
    lines = words(infer("digits", REQUEST))
    assert lines[:3] == [["digits", "version", "1"], ["probabilities"], ["SCORE", "INDEX", "LABEL"]]
    assert [line[1:] for line in lines[3:]] == [["7", "seven"], ["9", "nine"]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_in_each_layout_and_byte_order(infer, saved, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for stored in (array, np.asfortranarray(array), array.astype(array.dtype.newbyteorder(">"))):
        assert output(infer(dtype, saved(stored), "--json")) == array.tolist()


def test_npy_strings(infer, saved):
    text = [[["café", ""], ["a b", "日本語"]]]
    for stored in (np.array(text), np.char.encode(text, "utf-8")):
        assert output(infer("object", saved(stored), "--json")) == text


def test_an_array_takes_the_models_type_only_if_its_values_fit(infer, saved):
    assert output(infer("float16", saved([[0.5, -np.inf]]), "--json")) == [[[0.5, -np.inf]]]
    assert output(infer("int8", saved([[-128, 127]]), "--json")) == [[[-128, 127]]]
    for model, value in (("int8", 300), ("int64", 1.5), ("float32", 1e300), ("float32", "a")):
        result = infer(model, saved([[value]]))
        assert result.returncode == 2
        assert "do not fit input 'x'" in result.stderr


def test_each_way_to_give_json(server, infer, saved, tmp_path):
    both = '{"a": [[1, 2]], "inputs": [[10, 20]]}'
    (tmp_path / "lr=1.json").write_text(both + "\r\n", encoding="utf-16")
    for arguments in (
        [both],
        [tmp_path / "lr=1.json"],
        ["a=[1, 2]", "inputs=[[10, 20]]"],
        [f"inputs={saved([10, 20])}", '{"a": [1, 2]}'],
    ):
        assert output(infer("add", *arguments, "--json")) == [[11, 22]]
    piped = subprocess.run(
        [BATON, "infer", "add", "-", "--output", "z"],
        env=environment({"BATON_URL": server.http, "BATON_JSON": "1"}),
        input=both,
        capture_output=True,
        text=True,
    )
    assert output(piped) == [[10, 20]]


def test_versions_and_top_classes(infer):
    assert words(infer("m 100%", "[1, 2, 3, 4]", "--model-version", 1)) == [
        ["m", "100%", "version", "1"],
        ["y", "FP32", "[1,", "4]"],
        ["1.0", "2.0", "3.0", "4.0"],
    ]
    assert words(infer("m 100%", "[[1, 4, 3, 2], [2, 0, 0, 5]]", "--top", 2))[2:] == [
        ["ROW", "SCORE", "INDEX", "LABEL"],
        ["0", "8", "1", "b:c"],
        ["0", "6", "2", "\\u{1b}[2J"],
        ["1", "10", "3"],
        ["1", "4", "0", "a"],
    ]


def test_each_row_is_ranked_even_if_the_model_is_not_batched(infer):
    ranked = infer("unbatched", "[[1, 3, 2], [6, 5, 4]]", "--top", 1, "--output", "y", "--json")
    assert output(ranked) == [["3:1:b"], ["6:0:a"]]


def test_a_large_output_is_cut_short_and_says_so(infer, saved):
    printed = infer("int32", saved(np.zeros((9, 9, 99), int))).stdout
    assert len(printed) < 2000
    assert "--json" in printed


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent", "[1]"], 1, "`baton status`"),
        (["add", "[1, 2]"], 2, "NAME=VALUE; the model takes 'a', 'inputs'"),
        (["add", "c=[1, 2]"], 2, "no input 'c'"),
        (["add", "a=[1, 2]"], 1, "'inputs' is missing"),
        (["digits", "[[1, 2], [3]]"], 2, "ragged"),
        (["digits", "[[1, 2]]"], 1, "the model takes [-1, 64]"),
        (["digits", "absent.npy"], 2, "absent.npy: No such file"),
        (["digits", ROOT / "examples/models/digits/1/model.onnx"], 2, "neither JSON nor .npy"),
        (["digits", REQUEST, "[1]"], 2, "must be the only input"),
        (["digits", REQUEST, "--model-version", 9], 1, "it serves [1]"),
        (["int8", "[[1]]", "--top", 1], 2, "--output"),
    ],
)
def test_mistakes(infer, arguments, status, message):
    result = infer(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_npy_files_that_cannot_be_sent(infer, saved):
    for array in (np.array([{}]), np.complex64([1]), np.zeros(1, "i4,i4")):
        assert "astype" in infer("float32", saved(array)).stderr
    path = saved(np.ones((1, 2, 3)))
    whole = path.read_bytes()
    for length, message in ((-1, "cut short"), (40, "damaged")):
        path.write_bytes(whole[:length])
        result = infer("float32", path)
        assert result.returncode == 2
        assert message in result.stderr


def test_tls_and_tokens_with_advice_at_each_step(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(2))
    ca, cert, key, tokens = (tmp_path / name for name in ("ca", "cert", "key", "tokens"))
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca)
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    tokens.write_text("sesame\n")
    server = serve(repository, tls_cert=cert, tls_key=key, tls_client_ca=ca, token_file=tokens)

    settings = {"BATON_URL": server.http}
    for status, advice, remedy in [
        (3, "https://", {"BATON_URL": f"https://{server.http}"}),
        (3, "--ca-cert", {"BATON_CA_CERT": str(ca)}),
        (3, "--client-cert", {"BATON_CLIENT_CERT": str(cert), "BATON_CLIENT_KEY": str(key)}),
        (1, "BATON_TOKEN", {"BATON_TOKEN": "wrong"}),
        (1, "BATON_TOKEN", {"BATON_TOKEN": "sesame"}),
    ]:
        result = baton("infer", "m", "[1, 2, 3, 4]", env=settings)
        assert result.returncode == status, result.stderr
        assert advice in result.stderr
        settings |= remedy
    assert output(baton("infer", "m", "[1, 2, 3, 4]", "--json", env=settings)) == [[2, 4, 6, 8]]
    assert "sesame" not in baton("infer", "--help", env=settings).stdout
