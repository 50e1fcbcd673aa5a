"""A real Keras model, converted as Baton says to, and TensorFlow Serving's own client."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import eventually, python_in


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_converted_keras_model_gives_tensorflows_own_results(serve, repository):
    python, script = python_in("tensorflow"), Path(__file__).with_name("stock_client.py")
    folder = repository.root / "iris"
    subprocess.run([python, script, "export", folder], check=True)

    server = serve(repository, allow_model_control=True, ready=False)
    advised = eventually(lambda: re.search(r"python (-m tf2onnx.*?model\.onnx)", server.log()))
    subprocess.run([python, *shlex.split(advised[1])], check=True)
    server.wait_for_versions("iris", 1)

    subprocess.run([python, script, "call", folder, server.http, server.grpc], check=True)
