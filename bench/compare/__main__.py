"""Measures Baton beside its peers, and prints Markdown tables. Progress goes to standard error."""

import argparse
import os
import resource
import sys
from fnmatch import fnmatch
from pathlib import Path

from compare import report, results
from compare.cases import MAIN, WIDE, Case
from compare.exchange import BadAnswer
from compare.measure import Options, measure
from harness import ROOT


def cases_matching(patterns: str) -> list[Case]:
    chosen: list[Case] = []
    for pattern in patterns.split(","):
        group = {"main": MAIN, "wide": WIDE}.get(pattern)
        if not (found := group or [case for case in MAIN + WIDE if fnmatch(case.name, pattern)]):
            names = " ".join(case.name for case in MAIN + WIDE)
            raise argparse.ArgumentTypeError(f"no case matches {pattern!r}; there are: {names}")
        chosen += [case for case in found if case not in chosen]
    return chosen


def peer_names(names: str) -> list[str]:
    if unknown := set(names.split(",")) - report.PEERS.keys():
        raise argparse.ArgumentTypeError(f"{unknown} is not among {', '.join(report.PEERS)}")
    return names.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--cases", type=cases_matching, default="main", help="main, wide, or names with wildcards")
    add("--peers", type=peer_names, default=",".join(report.PEERS), help="the servers to run")
    add("--rounds", type=int, default=5, help="rounds for each server and case")
    add("--seconds", type=float, default=1, help="the length of a round")
    add("--latency-seconds", type=float, default=5, help="time at a fixed rate; 0 skips it")
    add("--triton", type=Path, help="a tritonserver that has the ONNX Runtime backend")
    add("--service", action="store_true", help="go through a Service; use with e2e/sandbox exec")
    add("--out", type=Path, default=ROOT / "target/bench", help="a folder for the results")
    add("--append", action="store_true", help="keep the other cases of the last run in --out")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the server and the load need a core each")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    options = Options(
        peers=arguments.peers,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        latency_seconds=arguments.latency_seconds,
        triton=arguments.triton,
        through_service=arguments.service,
        cpus=sorted(os.sched_getaffinity(0)),
    )
    os.sched_setaffinity(0, options.cpus[-1:])
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

    arguments.out.mkdir(parents=True, exist_ok=True)
    stored = arguments.out / "results.json"
    measured = results.load(stored) if arguments.append else {}
    for case in arguments.cases:
        name = f"{case.name}-service" if arguments.service else case.name
        try:
            measured[name] = measure(case, options)
        except BadAnswer as error:
            sys.exit(f"{name}: Baton failed: {error}")
        print(f"{name}: {report.summary(measured[name])}", file=sys.stderr)
        results.save(measured, stored)

    tables = report.tables(measured)
    (arguments.out / "results.md").write_text(tables)
    print(tables)
    if sum("baton" in measured.get(case.name, {}) for case in MAIN) > 1:
        report.plot(measured, arguments.out / "results.png")
        print(f"The plot is {arguments.out / 'results.png'}", file=sys.stderr)


if __name__ == "__main__":
    main()
