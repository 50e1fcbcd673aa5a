"""Calls the model `bat` with each of KServe's clients and prints what they saw."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def request(binary):
    x = InferInput("x", [2, 3], "FP32")
    x.set_data_from_numpy(np.float32([[1, 3, 2], [6, 5, 4]]), binary_data=binary)
    return InferRequest("bat", [x], parameters={"binary_data_output": binary})


async def call(client, *address, binary, **model):
    ready = [
        await client.is_server_live(*address),
        await client.is_server_ready(*address),
        await client.is_model_ready(*address, "bat"),
    ]
    response = await client.infer(*address, request(binary), **model)
    await client.close()
    return {"ready": ready, "y": response.outputs[0].as_numpy().tolist()}


async def main(http, grpc):
    seen = {"grpc": await call(InferenceGRPCClient(grpc), binary=True)}
    for wire in ("json", "binary"):
        rest = InferenceRESTClient(RESTConfig(protocol="v2"))
        seen[wire] = await call(rest, f"http://{http}", binary=wire == "binary", model_name="bat")
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
