"""Who may call, seen through Triton's own clients on both protocols."""

import os
import ssl
import subprocess
from http.client import HTTPException

import gevent.ssl
import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc
import tritonclient.http
import trustme
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from harness import Refused, baton, eventually, models

X = np.float32([[1, 2, 3, 4]])


class Authority:
    """A certificate authority and one identity that it signed, as files."""

    def __init__(self, folder):
        folder.mkdir()
        self.ca, self.cert, self.key = (str(folder / name) for name in ("ca", "cert", "key"))
        authority = trustme.CA()
        identity = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.ca)
        identity.cert_chain_pems[0].write_to_path(self.cert)
        identity.private_key_pem.write_to_path(self.key)


class Mount:
    """Files that change together by the swap of one link, as a mounted Secret's do."""

    def __init__(self, path, authority):
        self.path = path
        self.ca, self.cert, self.key = (path / name for name in ("ca", "cert", "key"))
        self.show(authority)

    def show(self, authority):
        staged = self.path.with_suffix(".new")
        staged.symlink_to(os.path.dirname(authority.ca))
        staged.rename(self.path)


@pytest.fixture(autouse=True)
def model(repository):
    repository.publish("m", 1, models.times(1))


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path / "theirs")


def http_client(server, trust, identity):
    if not trust:
        return tritonclient.http.InferenceServerClient(server.http)
    context = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(trust.ca)
    if identity:
        context.load_cert_chain(identity.cert, identity.key)
    return tritonclient.http.InferenceServerClient(
        server.http, ssl=True, ssl_context_factory=lambda **_: context
    )


def grpc_client(server, trust, identity):
    return tritonclient.grpc.InferenceServerClient(
        server.grpc,
        ssl=bool(trust),
        root_certificates=trust and trust.ca,
        private_key=identity and identity.key,
        certificate_chain=identity and identity.cert,
        channel_args=[("grpc.use_local_subchannel_pool", 1)],
    )


@pytest.fixture(params=["http", "grpc"])
def admitted(request):
    """Whether an inference on a new connection is answered."""
    api = getattr(tritonclient, request.param)
    connect = {"http": http_client, "grpc": grpc_client}[request.param]

    def admitted(server, trust=None, identity=None, token=None):
        headers = {} if token is None else {"authorization": f"Bearer {token}"}
        x = api.InferInput("x", [1, 4], "FP32").set_data_from_numpy(X)
        with connect(server, trust, identity) as triton:
            try:
                answer = triton.infer("m", [x], headers=headers)
            except (InferenceServerException, OSError, HTTPException):
                return False
        assert np.array_equal(answer.as_numpy("y"), X)
        return True

    return admitted


def test_tls(serve, repository, admitted, ours, theirs):
    server = serve(repository, tls_cert=ours.cert, tls_key=ours.key)
    assert not admitted(server)
    assert not admitted(server, trust=theirs)
    assert admitted(server, trust=ours)


def test_mutual_tls(serve, repository, admitted, ours, theirs):
    server = serve(repository, tls_cert=ours.cert, tls_key=ours.key, tls_client_ca=ours.ca)
    assert not admitted(server, trust=ours)
    assert not admitted(server, trust=ours, identity=theirs)
    assert admitted(server, trust=ours, identity=ours)


def test_certificates_and_the_client_authority_rotate(
    serve, repository, admitted, ours, theirs, tmp_path
):
    secret = Mount(tmp_path / "secret", ours)
    server = serve(repository, tls_cert=secret.cert, tls_key=secret.key, tls_client_ca=secret.ca)
    assert admitted(server, trust=ours, identity=ours)

    secret.show(theirs)
    eventually(lambda: admitted(server, trust=theirs, identity=theirs), "the new certificate")
    assert not admitted(server, trust=theirs, identity=ours)


def test_a_broken_rotation_keeps_the_last_certificate(serve, repository, admitted, ours, theirs):
    server = serve(repository, tls_cert=ours.cert, tls_key=ours.key)
    os.replace(theirs.key, ours.key)
    eventually(lambda: "ERROR" in server.log(), "an error in the log")
    assert admitted(server, trust=ours)


def test_a_tls_client_that_prefers_http2_is_served(serve, repository, ours):
    server = serve(repository, tls_cert=ours.cert, tls_key=ours.key)
    url = f"https://{server.http}/v2/models/m"
    shown = subprocess.check_output(["curl", "-fsS", "--cacert", ours.ca, url], text=True)
    assert shown == requests.get(url, verify=ours.ca).text


def test_tokens(serve, repository, admitted):
    tokens = repository.write("../tokens", "\ufefffirst-secret\r\n\r\nsecond-secret")
    server = serve(repository, token_file=tokens)
    for wrong in (None, "", "first", "first-secret2", "FIRST-SECRET"):
        assert not admitted(server, token=wrong)
    assert admitted(server, token="first-secret")
    assert admitted(server, token="second-secret")
    shown = [server.log(), *(server.get_admin(path).text for path in ("/metrics", "/report"))]
    assert "-secret" not in "".join(shown)


def test_a_revoked_token_stops_working_on_open_connections(serve, repository, wire):
    server = serve(repository, token_file=repository.write("../tokens", "old\n"))
    client = server.client(wire)

    def status(token):
        try:
            client.infer("m", {"x": X}, headers={"Authorization": f"Bearer {token}"})
        except Refused as refused:
            return refused.status
        return 200

    assert (status("old"), status("new")) == (200, 401)
    repository.write("../tokens", "new\n")
    eventually(lambda: status("new") == 200, "the new token")
    assert status("old") == 401


def test_an_emptied_token_file_never_opens_the_server(serve, repository, admitted):
    server = serve(repository, token_file=repository.write("../tokens", "secret\n"))
    repository.write("../tokens", "")
    eventually(lambda: "ERROR" in server.log(), "an error in the log")
    assert not admitted(server)
    assert not admitted(server, token="")


def test_only_health_needs_no_token(serve, repository):
    server = serve(repository, token_file=repository.write("../tokens", "secret\n"))
    assert server.get("/v2/health/live").ok
    assert server.get("/v2/health/ready").ok
    for path in (
        "/v2",
        "/v2/models/m",
        "/v2/models/nope/ready",
        "/v2/models/stats",
        "/v1/models/m",
    ):
        response = server.get(path)
        assert response.status_code == 401
        assert response.headers["WWW-Authenticate"].startswith("Bearer")
    assert server.post("/v2/repository/index").status_code == 401

    stub = server.client("grpc").stub
    assert stub.ServerLive(service_pb2.ServerLiveRequest()).live
    for call in (
        lambda: stub.RepositoryIndex(service_pb2.RepositoryIndexRequest()),
        lambda: next(stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest()]))),
    ):
        with pytest.raises(grpc.RpcError) as refused:
            call()
        assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_unusable_credentials_stop_the_start(repository, ours, theirs, tmp_path):
    empty = repository.write("../empty", "\n")
    for flags, named in [
        (["--tls-cert", ours.cert], "--tls-key"),
        (["--tls-client-ca", ours.ca], "--tls-cert"),
        (["--tls-cert", ours.cert, "--tls-key", theirs.key], "key"),
        (["--tls-cert", empty, "--tls-key", ours.key], "--tls-cert"),
        (["--token-file", tmp_path / "absent"], "absent"),
        (["--token-file", empty], "--token-file"),
    ]:
        ports = ["--http-port=0", "--grpc-port=0", "--admin-port=0"]
        result = baton("serve", repository, *ports, "--cache-dir", tmp_path / "cache", *flags)
        assert result.returncode != 0
        assert named in result.stderr
