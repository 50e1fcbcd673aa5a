"""TLS, mutual TLS and tokens, set on the resource."""

import grpc
import numpy as np
import requests
import tritonclient.grpc
import trustme
from tritonclient.utils import InferenceServerException

from harness import models


class Credentials:
    """An authority, the certificates that it signed for a model and a caller, and a token."""

    def __init__(self, host, folder):
        folder.mkdir()
        authority = trustme.CA()
        self.token, self._server = f"token-{folder.name}", authority.issue_cert(host)
        self._authority = authority.cert_pem.bytes().decode()
        self.ca, self.cert, self.key = (str(folder / name) for name in ("ca", "cert", "key"))
        caller = authority.issue_cert("caller")
        authority.cert_pem.write_to_path(self.ca)
        caller.cert_chain_pems[0].write_to_path(self.cert)
        caller.private_key_pem.write_to_path(self.key)

    def store(self, namespace):
        cert, key = self._server.cert_chain_pems[0], self._server.private_key_pem
        namespace.secret(
            "tls", **{"tls.crt": cert.bytes().decode(), "tls.key": key.bytes().decode()}
        )
        namespace.secret("callers", **{"ca.crt": self._authority})
        namespace.secret("tokens", tokens=f"{self.token}\n")


def over_http(status, trust, identity, token):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
    try:
        return requests.post(
            f"{status['url']}/infer".replace(".svc:", ".svc.cluster.local:"),
            json=body,
            verify=trust.ca,
            cert=identity and (identity.cert, identity.key),
            headers={"authorization": f"Bearer {token}"},
            timeout=30,
        ).ok
    except requests.ConnectionError:
        return False


def over_grpc(status, trust, identity, token):
    x = tritonclient.grpc.InferInput("x", [1, 4], "FP32")
    x.set_data_from_numpy(np.ones((1, 4), np.float32))
    with tritonclient.grpc.InferenceServerClient(
        status["grpcAddress"].replace(".svc:", ".svc.cluster.local:"),
        ssl=True,
        root_certificates=trust.ca,
        private_key=identity and identity.key,
        certificate_chain=identity and identity.cert,
        channel_args=[("grpc.use_local_subchannel_pool", 1)],
    ) as client:
        try:
            client.infer("m", [x], headers={"authorization": f"Bearer {token}"})
        except (InferenceServerException, grpc.RpcError):
            return False
    return True


def test_callers_need_a_certificate_and_a_token_and_both_rotate(
    namespace, bucket, deploy, tmp_path
):
    host = f"m.{namespace.name}.svc.cluster.local"
    old, new = Credentials(host, tmp_path / "old"), Credentials(host, tmp_path / "new")
    old.store(namespace)
    bucket.push("m", 1, models.times(1))
    tls = {"secretRef": {"name": "tls"}, "clientCaSecretRef": {"name": "callers"}}
    model = deploy("m", tls=tls, tokens={"secretRef": {"name": "tokens"}})
    model.wait_until_serving(1, replicas=1)
    status, restarts = model.status(), model.restarts()

    for admitted in (over_http, over_grpc):
        assert admitted(status, old, old, old.token)
        assert not admitted(status, old, None, old.token)
        assert not admitted(status, old, new, old.token)
        assert not admitted(status, old, old, new.token)

    def rotated():
        model.refresh_volumes()
        return over_http(status, new, new, new.token)

    new.store(namespace)
    model.wait(rotated, "the new Secrets")
    assert over_grpc(status, new, new, new.token)
    assert not over_http(status, new, new, old.token)
    assert not over_http(status, new, old, new.token)
    assert model.restarts() == restarts
