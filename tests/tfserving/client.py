"""A gRPC client built from the server's reflection, so that the default tests need no TensorFlow.

test_stock_client.py shows that those schemas agree with TensorFlow Serving's own.
"""

from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

SERVICES = ("PredictionService", "ModelService", "SessionService")


class Rpc:
    """`rpc("Predict", model_spec={"name": "m"}, ...)` takes the request's fields as dicts."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel
        self.pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        services = [self.pool.FindServiceByName(f"tensorflow.serving.{name}") for name in SERVICES]
        self._methods = {m.name: m for service in services for m in service.methods}

    def __call__(self, name: str, /, **fields: Any) -> Any:
        method = self._methods[name]
        request = GetMessageClass(method.input_type)(**fields)
        call = self._channel.unary_unary(f"/{method.containing_service.full_name}/{name}")
        answer = call(request.SerializeToString(), timeout=60)
        return GetMessageClass(method.output_type).FromString(answer)

    def refusal(self, name: str, /, **fields: Any) -> str:
        """`CODE: message`, from a call that must fail."""
        try:
            answer = self(name, **fields)
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"
        raise AssertionError(f"{name} was answered: {answer}")


def tensor(dtype: str, shape: list[int], **values: Any) -> dict[str, Any]:
    return {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}


def example(**features: list[Any]) -> dict[str, Any]:
    kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    listed = {
        name: {kinds[type(values[0])]: {"value": values}} for name, values in features.items()
    }
    return {"features": {"feature": listed}}
