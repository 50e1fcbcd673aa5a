"""The OpenAPI document is valid, and the server does what it says."""

import json

import jsonschema
import openapi_spec_validator
import pytest
import requests

from harness import ROOT

DOCUMENT = json.loads((ROOT / "server/src/api/openapi.json").read_text())
OPERATIONS = [
    (method, path)
    for path, item in DOCUMENT["paths"].items()
    for method in item.keys() - {"parameters"}
]
REQUEST = {
    "id": "r",
    "inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [[1, 2]]}],
    "outputs": [{"name": "y", "parameters": {"classification": 1, "classification_axis": -1}}],
    "parameters": {"timeout": 60_000_000, "priority": 1, "routing_key": "k"},
}


def assert_described(value, described):
    """`described` is a request body or a response of the document, or a reference to one."""
    if "$ref" in described:
        *_, kind, name = described["$ref"].split("/")
        described = DOCUMENT["components"][kind][name]
    if "content" in described:
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(json.loads(value), {**schema, "components": DOCUMENT["components"]})


def test_the_server_gives_a_valid_document(server):
    assert server.get("/v2/openapi.json").json() == DOCUMENT
    openapi_spec_validator.validate(DOCUMENT)


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_each_operation_answers_as_described(server, method, path):
    operation = DOCUMENT["paths"][path][method]
    body = None
    if "requestBody" in operation:
        body = json.dumps(REQUEST if path.endswith("infer") else {"ready": True})
        assert_described(body, operation["requestBody"])

    for model in ("bat", "nope"):
        url = f"http://{server.http}" + path.format(model=model, version=1)
        response = requests.request(method, url, data=body)
        assert response.ok == ("nope" not in url and not path.endswith("load"))
        assert_described(response.text, operation["responses"]["200" if response.ok else "default"])
