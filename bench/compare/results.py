"""Figures by case and peer, kept in a file so that a run can be made in slices."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Figures:
    settings: str
    cpu_us: float
    # The range of the rounds' CPU figures, as a share of their median.
    spread: float
    rate: float
    paced_rate: float
    p50_us: float | None
    p99_us: float | None
    idle_mib: float
    loaded_mib: float
    ready_ms: float


Results = dict[str, dict[str, Figures]]


def load(path: Path) -> Results:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {case: {p: Figures(**f) for p, f in peers.items()} for case, peers in stored.items()}


def save(results: Results, path: Path) -> None:
    path.write_text(json.dumps(results, default=asdict, indent=1))
