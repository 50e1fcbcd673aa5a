"""Help, completions, and the mistakes of a first-time user."""

import json
import socket
import subprocess

import pytest

from harness import ROOT, baton, models
from harness.programs import BATON, environment

COMMANDS = ["serve", "check", "push", "infer", "status", "completions"]


@pytest.fixture
def serve_to_the_end(tmp_path):
    ports = {f"BATON_{name}_PORT": "0" for name in ("HTTP", "GRPC", "ADMIN")}
    return lambda *args: baton("serve", *args, env=ports | {"BATON_CACHE_DIR": str(tmp_path / "c")})


@pytest.fixture
def taken_port():
    """A port that is ours, and that refuses connections until the test listens on it."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken


def url(taken):
    return f"127.0.0.1:{taken.getsockname()[1]}"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_examples_and_a_section_in_the_manual(command):
    assert f"\n  {command} " in baton("--help").stdout
    assert f"baton {command}" in baton(command, "--help").stdout.split("Examples:")[1]
    assert f"## `baton {command}`" in (ROOT / "docs/cli.md").read_text()


def test_unusable_arguments_exit_with_2():
    for arguments in ([], ["serv"], ["serve"], ["check"], ["status", "--url", "ftp://localhost"]):
        assert baton(*arguments).returncode == 2, arguments
    assert "OpenVino" in baton("check", ".", "--engine", "other").stderr


@pytest.mark.parametrize(("value", "status"), [("1", 0), ("no", 0), ("maybe", 2)])
def test_a_switch_takes_the_usual_words_from_its_variable(value, status):
    result = baton("check", ROOT / "examples/models", env={"BATON_INSECURE": value})
    assert result.returncode == status


def test_bash_completes_a_flag():
    script = baton("completions", "bash").stdout
    script += "COMP_WORDS=(baton check --comp) COMP_CWORD=2; _baton baton --comp check\n"
    completed = subprocess.check_output(["bash"], input=script + 'echo "$COMPREPLY"', text=True)
    assert completed == "--compare\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "does not exist"),
        ("absent.onnx", "does not exist"),
        ("empty", "<model>/<number>/model.onnx"),
        ("weights.pt", "an .onnx file"),
        ("text.onnx", "not an ONNX model"),
    ],
)
def test_a_wrong_path(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "weights.pt").write_bytes(b"PK\x03\x04")
    (tmp_path / "text.onnx").write_text("<html>Not found</html>")
    result = baton("check", tmp_path / name)
    assert result.returncode == 1
    assert message in result.stdout + result.stderr
    assert name in result.stdout + result.stderr
    assert message in json.dumps(json.loads(baton("check", tmp_path / name, "--json").stdout))


def test_serving_a_wrong_path(serve_to_the_end, tmp_path):
    result = serve_to_the_end(tmp_path / "absent")
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert "absent" in result.stderr
    logged = serve_to_the_end(tmp_path / "absent", "--log-format", "json").stderr
    assert json.loads(logged)["level"] == "ERROR"


def test_a_port_in_use(serve_to_the_end, taken_port):
    taken_port.listen()
    result = serve_to_the_end(ROOT / "examples/models", "--http-port", taken_port.getsockname()[1])
    assert result.returncode == 1
    assert "--http-port" in result.stderr


@pytest.mark.parametrize("command", [["status"], ["infer", "m", "[1]"]], ids=["status", "infer"])
def test_no_server(taken_port, command):
    result = baton(*command, "--url", f"http://me:hunter2@{url(taken_port)}", "--json")
    assert result.returncode == 3
    assert "baton serve" in json.loads(result.stdout)["error"]
    assert "hunter2" not in result.stdout + result.stderr

    taken_port.listen()
    silent = baton(*command, "--url", url(taken_port), "--timeout", "100ms")
    assert silent.returncode == 3
    assert "--timeout" in silent.stderr


def test_the_wrong_port(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    for address in (server.http, server.grpc):
        assert "admin port" in baton("status", "--url", address).stderr
    for address in (server.admin, server.grpc):
        assert "HTTP port" in baton("infer", "m", "[1, 2, 3, 4]", "--url", address).stderr


def test_a_local_server_needs_no_proxy_and_no_authorities(serve, taken_port, tmp_path):
    server = serve(ROOT / "examples/models")
    absent = str(tmp_path / "absent")
    settings = {"http_proxy": f"http://{url(taken_port)}", "no_proxy": "", "NO_PROXY": ""}
    settings |= {"SSL_CERT_FILE": absent, "SSL_CERT_DIR": absent}
    assert baton("status", "--url", server.admin, env=settings).returncode == 0


def test_a_reader_that_stops_early_is_no_error():
    command = [BATON, "completions", "zsh"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
