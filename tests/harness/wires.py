"""One way to infer over each wire: JSON over HTTP, binary tensors over HTTP, and gRPC."""

import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import tensors
from harness.tensors import Tensor

WIRES = ("json", "binary", "grpc")
HEADER_LENGTH = "Inference-Header-Content-Length"

Parameters = Mapping[str, bool | int | str]

_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "OUT_OF_RANGE": 413,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


@dataclass
class Answer:
    """`answer["y"]` is an output. BYTES elements are `bytes` on every wire."""

    version: int
    outputs: dict[str, Tensor]

    def __getitem__(self, name: str) -> Tensor:
        return self.outputs[name]


class Refused(Exception):
    """An error answer. `status` is HTTP's, or the HTTP equivalent of a gRPC code."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Client:
    """One connection, for one thread. It never retries, so a dropped request shows."""

    def __init__(self, address: str, wire: str, timeout: float = 60) -> None:
        self.wire = wire
        self._timeout = timeout
        self._connection: Any
        if wire == "grpc":
            options = [
                ("grpc.max_receive_message_length", -1),
                ("grpc.use_local_subchannel_pool", 1),
            ]
            self._connection = grpc.insecure_channel(address, options)
            self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self._connection)
        else:
            self._connection = http.client.HTTPConnection(address, timeout=timeout)

    def close(self) -> None:
        self._connection.close()

    def infer(
        self,
        model: str,
        inputs: Mapping[str, Tensor],
        *,
        version: int | str = "",
        outputs: Mapping[str, Parameters] | None = None,
        parameters: Parameters | None = None,
        headers: Mapping[str, str] | None = None,
        id: str = "",
    ) -> Answer:
        """`version` may be a label. `outputs` maps each wanted output to its parameters."""
        request: dict[str, Any] = {
            "inputs": [
                {"name": name, "datatype": tensors.datatype(tensor), "shape": tensor.shape}
                for name, tensor in inputs.items()
            ],
            "outputs": [{"name": n, "parameters": p} for n, p in (outputs or {}).items()],
            "parameters": dict(parameters or {}),
            **({"id": id} if id else {}),
        }
        send = self._over_grpc if self.wire == "grpc" else self._over_http
        return send(model, str(version), request, list(inputs.values()), dict(headers or {}))

    def _over_http(
        self, model: str, version: str, request: Any, data: list[Tensor], headers: dict[str, str]
    ) -> Answer:
        blobs = []
        for described, tensor in zip(request["inputs"], data, strict=True):
            if self.wire == "json":
                described["data"] = tensors.to_json(tensor)
            else:
                blobs.append(tensors.to_binary(tensor))
                described["parameters"] = {"binary_data_size": len(blobs[-1])}
        if self.wire == "binary":
            request["parameters"]["binary_data_output"] = True
        head = json.dumps(request).encode()
        if self.wire == "binary":
            headers[HEADER_LENGTH] = str(len(head))

        route = quote(model, safe="") + (f"/versions/{version}" if version else "")
        try:
            body = b"".join([head, *blobs])
            self._connection.request("POST", f"/v2/models/{route}/infer", body, headers)
            response = self._connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException):
            self.close()
            raise
        if response.status != 200:
            raise Refused(response.status, json.loads(body)["error"])
        return read_http_answer(body, int(response.getheader(HEADER_LENGTH, len(body))))

    def _over_grpc(
        self, model: str, version: str, request: Any, data: list[Tensor], headers: dict[str, str]
    ) -> Answer:
        for holder in [request, *request["outputs"]]:
            holder["parameters"] = {k: _grpc_parameter(v) for k, v in holder["parameters"].items()}
        message = service_pb2.ModelInferRequest(
            model_name=model,
            model_version=version,
            raw_input_contents=map(tensors.to_binary, data),
            **request,
        )
        metadata = [(name.lower(), value) for name, value in headers.items()]
        try:
            return read_grpc_answer(self.stub.ModelInfer(message, self._timeout, metadata))
        except grpc.RpcError as error:
            raise Refused(_HTTP_STATUS.get(error.code().name, 500), error.details()) from None


def read_http_answer(body: bytes, header_length: int) -> Answer:
    head, outputs, end = json.loads(body[:header_length]), {}, header_length
    for output in head["outputs"]:
        form = output["datatype"], output["shape"]
        if "data" in output:
            outputs[output["name"]] = tensors.from_json(output["data"], *form)
        else:
            start, end = end, end + output["parameters"]["binary_data_size"]
            outputs[output["name"]] = tensors.from_binary(body[start:end], *form)
    assert end == len(body), "the outputs' sizes do not add up to the body's"
    return Answer(int(head["model_version"]), outputs)


def read_grpc_answer(response: Any) -> Answer:
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    outputs = {o.name: tensors.from_binary(raw, o.datatype, o.shape) for o, raw in pairs}
    return Answer(int(response.model_version), outputs)


def _grpc_parameter(value: bool | int | str) -> dict[str, bool | int | str]:
    return {{bool: "bool_param", int: "int64_param", str: "string_param"}[type(value)]: value}
