"""Prints the rate of heavy models on each of Baton's engines, beside Triton at FP32, over gRPC."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from compare import peers
from compare.cases import Case
from compare.exchange import Exchange
from compare.measure import Contender, Options
from compare.workloads import Workload
from engines.samples import SUBJECTS, Inputs, Subject
from harness import Client
from harness.processor import HAS_BF16
from harness.tensors import Tensor

RUNTIMES = {
    "ONNX Runtime FP32": {},
    "OpenVINO FP32": {"engine": "OpenVino"},
    "OpenVINO BF16": {"engine": "OpenVino", "precision": "BF16"},
}
# Only catches a broken answer under load. The agreement column says how close the answers are.
BF16_TOLERANCE = 0.5


def baton(setup: peers.Setup, runtime: dict[str, str]) -> peers.Setup:
    entry = {"name": "m", "source": {"uri": str(setup.folder / "m")}, "runtime": runtime}
    config = setup.folder.with_suffix(".yaml")
    config.write_text(json.dumps({"models": [entry]}))
    (setup,) = peers.baton(lambda _: setup)
    setup.command[setup.command.index(setup.folder)] = f"--config={config}"
    return setup


def answers(contender: Contender, samples: list[Inputs]) -> Tensor:
    with closing(Client(f"{contender.setup.host}:{contender.setup.grpc_port}", "grpc")) as client:
        outputs = (client.infer("m", sample).outputs for sample in samples)
        return np.concatenate([next(iter(output.values())) for output in outputs])


def rows(name: str, subject: Subject, options: Options) -> Iterator[list[str]]:
    samples = subject.samples()
    workload = Workload(subject.model(), samples[0])
    case = Case(name, lambda: workload, "grpc", clients=subject.clients)
    with tempfile.TemporaryDirectory(prefix="baton-bench-") as root, ExitStack() as stack:

        def new(peer: str, settings: str) -> peers.Setup:
            return peers.Setup.holding(workload.model, peer, settings, Path(root), "127.0.0.1")

        def join(setup: peers.Setup, workload: Workload = workload) -> Contender:
            return Contender(setup, case, Exchange(case, workload), options, stack)

        setups = peers.triton(lambda how: new("triton", how), case, workload.model, options.triton)
        tritons, batons = list(map(join, setups)), []
        for title, runtime in RUNTIMES.items():
            if "precision" not in runtime:
                batons.append(join(baton(new("baton", title), runtime)))
            elif HAS_BF16:
                loose = replace(workload, tolerance=BF16_TOLERANCE)
                batons.append(join(baton(new("baton", title), runtime), loose))
        for turn in range(options.rounds):
            for contender in [*tritons, *batons][:: -1 if turn % 2 else 1]:
                contender.run_round()

        triton = max(tritons, key=lambda contender: contender.rate)
        wanted = answers(triton, samples)
        yield [name, f"Triton, ONNX Runtime FP32, {triton.setup.settings}", f"{triton.rate:.1f}"]
        for contender in batons:
            found = answers(contender, samples)
            yield [
                *(name, f"Baton, {contender.setup.settings}", f"{contender.rate:.1f}"),
                *(f"{contender.rate / triton.rate:.2f}x", subject.agreement(wanted, found)),
                f"{np.abs(found - wanted).max():.1g}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser("bench/run-engines", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), help="default: all")
    add("--rounds", type=int, default=15, help="rounds for each server and model (15)")
    add("--seconds", type=float, default=1, help="the length of a round (1)")
    add("--triton", type=Path, help="a tritonserver that has the ONNX Runtime backend")
    arguments = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if len(cpus) < 2:
        parser.error("the server and the load need a core each")
    options = Options([], arguments.rounds, arguments.seconds, 0, arguments.triton, False, cpus)
    os.sched_setaffinity(0, cpus[-1:])

    headings = ["Model", "Server", "Requests/s", "÷ Triton", "Agreement", "Largest difference"]
    table = [headings, ["---", "---", "--:", "--:", "---", "--:"]]
    for name in arguments.models:
        print(f"measuring {name}", file=sys.stderr)
        table += rows(name, SUBJECTS[name], options)
    for row in table:
        print(f"| {' | '.join(row + [''] * (len(headings) - len(row)))} |")
    if HAS_BF16:
        print("\nThe BF16 rows compare two precisions: Triton computes in FP32. Their goal is 2x.")
    else:
        print("\nBF16 was not measured: this processor has no BF16 instructions.")


if __name__ == "__main__":
    main()
