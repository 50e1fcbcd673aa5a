"""KServe's Python server for one ONNX file: kserve_server.py FILE THREADS [KServe's flags]."""

import sys
from typing import Any

import onnxruntime as ort
from kserve import InferOutput, InferResponse, Model, ModelServer
from kserve.utils.numpy_codec import from_np_dtype


class OnnxModel(Model):  # type: ignore[misc]
    def __init__(self, path: str, threads: int) -> None:
        super().__init__("m")
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = ort.InferenceSession(path, options)
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.ready = True

    async def predict(self, payload: Any, headers: Any = None, response_headers: Any = None) -> Any:
        results = self.session.run(None, {i.name: i.as_numpy() for i in payload.inputs})
        binary = payload.from_grpc or payload.use_binary_outputs
        outputs = []
        for name, result in zip(self.outputs, results, strict=True):
            outputs.append(InferOutput(name, list(result.shape), from_np_dtype(result.dtype)))
            outputs[-1].set_data_from_numpy(result, binary_data=binary)
        return InferResponse(
            payload.id or "0", self.name, outputs, model_version="1", use_binary_outputs=binary
        )


if __name__ == "__main__":
    model = OnnxModel(sys.argv[1], int(sys.argv[2]))
    ModelServer(enable_latency_logging=False).start([model])
