"""A case's request as bytes on the wire, and the check of its answer."""

import gzip
import http.client
import json
import struct
from contextlib import closing
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from compare.cases import Case
from compare.workloads import Workload
from harness import Answer, tensors
from harness.wires import HEADER_LENGTH, read_grpc_answer, read_http_answer

_TYPED_FIELDS = {"FP32": "fp32_contents", "INT64": "int64_contents"}
_STREAM_LENGTH = 32


class BadAnswer(Exception):
    """The server refused the request or answered it wrongly."""


class Exchange:
    """One HTTP request that holds `inferences` inference requests: several only on a stream."""

    def __init__(self, case: Case, workload: Workload) -> None:
        self._case, self._workload = case, workload
        self.is_grpc = case.wire in ("grpc", "typed", "stream")
        self.inferences = _STREAM_LENGTH if case.wire == "stream" else 1
        self.headers: dict[str, str] = {}
        self.body = self._encode_grpc() if self.is_grpc else self._encode_http()

    def check(self, address: str) -> int:
        """Sends the request once, checks the answer, and returns the size of its body."""
        try:
            answers, size = self._send_grpc(address) if self.is_grpc else self._send_http(address)
        except (grpc.RpcError, http.client.HTTPException, OSError) as error:
            raise BadAnswer(str(error)) from error
        if len(answers) != self.inferences:
            raise BadAnswer(f"{len(answers)} answers to {self.inferences} requests")
        for answer in answers:
            for name, expected in self._workload.expected.items():
                if not self._matches(answer[name], expected):
                    raise BadAnswer(f"output {name} is {answer[name]}")
        return size

    def _matches(self, actual: tensors.Tensor, expected: tensors.Tensor) -> bool:
        if self._case.top:
            indices = [int(entry.split(b":")[1]) for entry in actual.flat]
            return indices == list(np.argsort(-expected[0])[: self._case.top])
        if self._workload.echoes and expected.dtype != np.float64:
            return np.array_equal(actual, expected)
        # Triton does not keep the last digit of a double in JSON.
        error = 1e-14 if self._workload.echoes else self._workload.tolerance
        return actual.shape == expected.shape and np.allclose(actual, expected, error, error)

    def _described_inputs(self) -> list[tuple[dict[str, Any], tensors.Tensor]]:
        return [
            ({"name": name, "datatype": tensors.datatype(tensor), "shape": tensor.shape}, tensor)
            for name, tensor in self._workload.inputs.items()
        ]

    def _encode_http(self) -> bytes:
        self.path = "/v2/models/m/infer"
        request: dict[str, Any] = {"inputs": []}
        blobs = []
        for described, tensor in self._described_inputs():
            if self._case.wire == "binary":
                blobs.append(tensors.to_binary(tensor))
                described["parameters"] = {"binary_data_size": len(blobs[-1])}
                request["parameters"] = {"binary_data_output": True}
            else:
                nested = self._case.wire == "nested"
                described["data"] = tensor.tolist() if nested else tensors.to_json(tensor)
            request["inputs"].append(described)
        if self._case.top:
            request["outputs"] = [{"name": "y", "parameters": {"classification": self._case.top}}]
        head = json.dumps(request, separators=(",", ":")).encode()
        self.headers["Content-Type"] = "application/octet-stream" if blobs else "application/json"
        if blobs:
            self.headers[HEADER_LENGTH] = str(len(head))
        body = b"".join([head, *blobs])
        if not self._case.gzip:
            return body
        self.headers |= {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
        return gzip.compress(body)

    def _encode_grpc(self) -> bytes:
        method = "ModelStreamInfer" if self._case.wire == "stream" else "ModelInfer"
        self.path = f"/inference.GRPCInferenceService/{method}"
        self.headers = {"content-type": "application/grpc", "te": "trailers"}
        request = service_pb2.ModelInferRequest(model_name="m")
        for described, tensor in self._described_inputs():
            if self._case.wire == "typed":
                described["contents"] = {_TYPED_FIELDS[described["datatype"]]: tensor.ravel()}
            else:
                request.raw_input_contents.append(tensors.to_binary(tensor))
            request.inputs.add(**described)
        self._message: bytes = request.SerializeToString()
        message = self._message
        if self._case.gzip:
            self.headers["grpc-encoding"] = "gzip"
            message = gzip.compress(message)
        prefix = struct.pack(">?I", self._case.gzip, len(message))
        return b"".join([prefix, message] * self.inferences)

    def _send_http(self, address: str) -> tuple[list[Answer], int]:
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request("POST", self.path, self.body, self.headers)
            response = connection.getresponse()
            received = response.read()
        body = gzip.decompress(received) if response.getheader("Content-Encoding") else received
        if response.status != 200:
            raise BadAnswer(f"{response.status}: {body[:200]!r}")
        head_length = int(response.getheader(HEADER_LENGTH, len(body)))
        return [read_http_answer(body, head_length)], len(received)

    def _send_grpc(self, address: str) -> tuple[list[Answer], int]:
        compression = grpc.Compression.Gzip if self._case.gzip else None
        options = [("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(address, options, compression) as channel:
            call = channel.stream_stream(self.path)
            messages = list(call(iter([self._message] * self.inferences), timeout=60))
        if self._case.wire == "stream":
            parse = service_pb2.ModelStreamInferResponse.FromString
            responses = [parse(message).infer_response for message in messages]
        else:
            responses = list(map(service_pb2.ModelInferResponse.FromString, messages))
        if not all(response.outputs for response in responses):
            raise BadAnswer(f"an answer has no outputs: {messages[0][:200]!r}")
        return list(map(read_grpc_answer, responses)), sum(5 + len(m) for m in messages)
