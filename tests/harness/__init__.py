"""What the tests share: a real server process, small models, clients for each wire, and load."""

import os

# ONNX Runtime reads this once, when it loads, so it must be set before anything imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from harness import models
from harness.load import Load
from harness.programs import ROOT, baton, program, python_in
from harness.repository import Repository
from harness.server import Server
from harness.waiting import eventually
from harness.wires import WIRES, Answer, Client, Refused

__all__ = [
    "ROOT",
    "WIRES",
    "Answer",
    "Client",
    "Load",
    "Refused",
    "Repository",
    "Server",
    "baton",
    "eventually",
    "models",
    "program",
    "python_in",
]
