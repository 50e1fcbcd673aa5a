"""Gathers the licence notices of the Rust code inside the binaries: notices.py FOLDER

Run it in the workspace, on the platform that builds them. It copies the crates' own files rather
than standard texts, since those hold the copyright lines and the NOTICE files of Apache-2.0.
"""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

NOTICE = re.compile(r"(^|/)\.?(licen[cs]e|unlicense|copying|copyright|notice)", re.IGNORECASE)
INTRODUCTION = """\
Baton's programs hold the Rust standard library (MIT OR Apache-2.0) and the crates below, unchanged.
Each crate's source is in its repository, and in Cargo's registry under this name and version.
Their licence files follow the list. One that ships none is under the standard text of its licence.
"""


def output(command: str) -> str:
    return subprocess.check_output(command.split(), encoding="utf-8")


def linked_crates() -> list[Any]:
    """Leaves out the workspace's own crates, and those that only build or test it."""
    tree = output("cargo tree --locked --workspace --edges normal,no-proc-macro --prefix none")
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    metadata = output("cargo metadata --locked --format-version 1 --filter-platform host-tuple")
    packages = json.loads(metadata)["packages"]
    return [p for p in packages if p["source"] and (p["name"], p["version"]) in linked]


def notices(crates: list[Any]) -> str:
    """An index of the crates, then each distinct text once, under the files that hold it."""
    parts = [INTRODUCTION]
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for crate in crates:
        name, root = f"{crate['name']} {crate['version']}", Path(crate["manifest_path"]).parent
        facts = [crate["license"], crate["repository"], *crate["authors"]]
        parts.append(f"{name}: {'; '.join(filter(None, facts))}")
        for path in sorted(root.rglob("*")):
            relative = path.relative_to(root).as_posix()
            if NOTICE.search(relative) and path.is_file() and path.suffix != ".rs":
                holders[path.read_text("utf-8", "replace").strip("\n")].append(
                    f"{name}: {relative}"
                )
    for text, files in holders.items():
        parts += ["", "=" * 80, *files, "-" * 80, text]
    return "\n".join(parts) + "\n"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "rust-crates.txt").write_text(notices(linked_crates()), "utf-8")
    sysroot = Path(output("rustc --print sysroot").strip())
    shutil.copyfile(sysroot / "share/doc/rust/COPYRIGHT-library.html", folder / "rust-std.html")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
