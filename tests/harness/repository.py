"""A model repository in a local folder."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx

Content = onnx.ModelProto | bytes | str


def to_bytes(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    return content if isinstance(content, bytes) else content.SerializeToString()


class Repository:
    """Each change appears at once, by a rename. Usable wherever a path is."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def __fspath__(self) -> str:
        return str(self.root)

    __str__ = __fspath__

    def publish(
        self,
        name: str,
        version: int | str,
        model: Content,
        *,
        labels: Content | None = None,
        config: Content | None = None,
        files: Mapping[str, Content] | None = None,
    ) -> Path:
        """Adds a version folder and returns it. `files` are relative to that folder."""
        contents = {"model.onnx": model, "labels.txt": labels, **(files or {})}
        if config is not None:
            self.write(f"{name}/config.pbtxt", config)
        staged = Path(tempfile.mkdtemp(dir=self.root.parent))
        for path, content in contents.items():
            if content is not None:
                (staged / path).parent.mkdir(parents=True, exist_ok=True)
                (staged / path).write_bytes(to_bytes(content))
        return self._move_in(staged, f"{name}/{version}")

    def write(self, path: str, content: Content) -> Path:
        """Adds or replaces one file, given relative to the root."""
        with tempfile.NamedTemporaryFile(dir=self.root.parent, delete=False) as staged:
            staged.write(to_bytes(content))
        return self._move_in(Path(staged.name), path)

    def remove(self, path: str) -> None:
        """Deletes a model's or a version's folder, given relative to the root."""
        trash = tempfile.mkdtemp(dir=self.root.parent)
        (self.root / path).rename(trash)
        shutil.rmtree(trash)

    def _move_in(self, staged: Path, path: str) -> Path:
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        return staged.rename(target)
