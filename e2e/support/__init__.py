"""What the cluster tests share, beside the clients, load and models in tests/harness."""

from support.bucket import Bucket
from support.kubernetes import RELEASE, CommandFailed, Namespace, helm, kubectl, upgraded
from support.model import Model

__all__ = [
    "RELEASE",
    "Bucket",
    "CommandFailed",
    "Model",
    "Namespace",
    "helm",
    "kubectl",
    "upgraded",
]
