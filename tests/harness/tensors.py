"""The protocol's datatypes and binary layout, written from its specification."""

import struct
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}


def datatype(tensor: Tensor) -> str:
    return next(name for name, dtype in DTYPES.items() if dtype == tensor.dtype)


def to_json(tensor: Tensor) -> list[Any]:
    return [v.decode() if isinstance(v, bytes) else v for v in tensor.ravel().tolist()]


def from_json(data: list[Any], datatype: str, shape: Sequence[int]) -> Tensor:
    values = [v.encode() if isinstance(v, str) else v for v in data]
    return np.array(values, DTYPES[datatype]).reshape(shape)


def to_binary(tensor: Tensor) -> bytes:
    if tensor.dtype != object:
        return tensor.tobytes()
    elements = (v.encode() if isinstance(v, str) else v for v in tensor.flat)
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


def from_binary(data: bytes, datatype: str, shape: Sequence[int]) -> Tensor:
    if datatype != "BYTES":
        return np.frombuffer(data, DTYPES[datatype]).reshape(shape)
    elements, end = [], 0
    while end < len(data):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        elements.append(data[start:end])
    assert end == len(data), "the last BYTES element is cut short"
    return np.array(elements, object).reshape(shape)
