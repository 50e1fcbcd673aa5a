"""Signing in. Every server here has keys or a token, and an endpoint on loopback."""

import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from azure.storage.blob import generate_container_sas

from harness import Load
from storage.observe import factor, wait_for_failure, wait_for_log
from storage.proxy import Proxy, Reply, error

ROLE = "arn:aws:iam::123456789012:role/models"


def mount_secret(folder, values):
    """Replaces every file at once, with the links that the kubelet uses."""
    data = folder / f"..{len(list(folder.glob('..*')))}"
    data.mkdir(parents=True)
    for name, value in values.items():
        (data / name).write_text(f"{value}\n")
    (folder / "..next").symlink_to(data.name)
    (folder / "..next").replace(folder / "..data")
    for name in values:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    return folder


def temporary_keys(minio):
    granted = minio.aws_client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")
    return granted["Credentials"]


@pytest.fixture
def private_ca(tmp_path):
    """The file of a new CA, and a server context that it vouches for."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem", context


def test_a_rotated_secret_is_used_with_no_restart(serve, s3, minio, proxy, tmp_path):
    s3.publish(1)
    secret = mount_secret(tmp_path / "secret", s3.keys)
    server = serve(s3.uri, credentials_dir=secret, endpoint=proxy.url, insecure=True)
    with Load(server, "m") as load:
        refuse = error(403, "InvalidAccessKeyId")
        proxy.rule = lambda r: refuse(r) if minio.account in r.headers["Authorization"] else None
        wait_for_failure(server, "AccessDenied")
        s3.publish(2)

        keys = temporary_keys(minio)
        rotated = {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }
        mount_secret(secret, rotated)
        load.wait_for_version(2)
    shown = server.log() + server.get_admin("/report").text + server.get_admin("/listing").text
    assert not [value for value in (minio.key, *rotated.values()) if value in shown]


def test_web_identity_is_exchanged_for_keys(serve, s3, minio, proxy, private_ca, tmp_path):
    s3.publish(1)
    (tmp_path / "token").write_text("projected-token")

    def exchange(request):
        query = parse_qs(urlsplit(request.path).query)
        if (query["WebIdentityToken"], query["RoleArn"]) != (["projected-token"], [ROLE]):
            return error(400, "InvalidIdentityToken")(request)
        keys = temporary_keys(minio)
        keys["Expiration"] = keys["Expiration"].isoformat()
        body = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        for element in ("Credentials", "AssumeRoleWithWebIdentityResult", "Response"):
            body = f"<{element}>{body}</{element}>"
        return Reply(200, body.encode())

    with Proxy(minio.address, tls=private_ca[1]) as sts:
        sts.rule = exchange
        env = {
            "AWS_ROLE_ARN": ROLE,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
            "AWS_ENDPOINT_URL_STS": sts.url,
            "AWS_CA_BUNDLE": str(private_ca[0]),
        }
        assert factor(serve(s3.uri, env=env, endpoint=proxy.url, insecure=True)) == 1
        assert len(sts.requests) == 1

        (tmp_path / "token").write_text("another-token")
        refused = serve(s3.uri, env=env, endpoint=proxy.url, insecure=True, ready=False)
        wait_for_log(refused, "InvalidIdentityToken")
        assert "another-token" not in refused.log()


def test_a_private_ca_is_trusted_only_once_it_is_given(serve, s3, minio, private_ca, tmp_path):
    s3.publish(1)
    secret = mount_secret(tmp_path / "secret", s3.keys)
    with Proxy(minio.address, tls=private_ca[1]) as secure:
        server = serve(s3.uri, credentials_dir=secret, endpoint=secure.url, ready=False)
        wait_for_log(server, "ca.crt")
        assert not secure.requests
        mount_secret(secret, s3.keys | {"ca.crt": private_ca[0].read_text()})
        server.wait_for_versions("m", 1)


def test_the_region_signs_requests(serve, s3, proxy):
    s3.publish(1)
    serve(s3.uri, env=s3.env | {"AWS_REGION": "us-west-1"}, region="eu-north-1")
    assert all("/eu-north-1/s3/" in r.headers["Authorization"] for r in proxy.requests)


def test_anonymous_sends_no_credentials_even_when_there_are_some(serve, s3, proxy):
    s3.publish(1)
    s3.make_public()
    assert factor(serve(s3.uri, env=s3.env, auth="anonymous")) == 1
    assert not [request for request in proxy.requests if "Authorization" in request.headers]


def test_plain_http_must_be_allowed(serve, s3, proxy):
    server = serve(s3.uri, env=s3.keys, endpoint=proxy.url, ready=False)
    wait_for_log(server, "--insecure")
    assert not proxy.requests


def test_a_wrong_key_is_reported_as_such(serve, s3):
    server = serve(s3.uri, env=s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}, ready=False)
    wait_for_failure(server, "AccessDenied")
    wait_for_log(server, "SignatureDoesNotMatch")


def test_a_google_key_file_can_be_a_secrets_key(serve, gcs, proxy, tmp_path):
    gcs.publish(1)
    key = {"GOOGLE_APPLICATION_CREDENTIALS": gcs.keys["GOOGLE_SERVICE_ACCOUNT_KEY"]}
    secret = mount_secret(tmp_path / "secret", key)
    assert factor(serve(gcs.uri, credentials_dir=secret, endpoint=proxy.url, insecure=True)) == 1


def test_an_azure_sas_token_works_and_is_never_shown(serve, azure):
    azure.publish(1)
    env = dict(azure.env)
    account, key = env["AZURE_STORAGE_ACCOUNT_NAME"], env.pop("AZURE_STORAGE_ACCOUNT_KEY")
    expiry = datetime.now(UTC) + timedelta(days=1)

    def signed(permission):
        name = azure.container.container_name
        token = generate_container_sas(account, name, key, permission=permission, expiry=expiry)
        return env | {"AZURE_STORAGE_SAS_TOKEN": token}

    assert factor(serve(azure.uri, env=signed("rl"))) == 1
    refused = serve(azure.uri, env=signed("r"), ready=False)
    wait_for_log(refused, "403")
    assert "sig=" not in refused.log()
