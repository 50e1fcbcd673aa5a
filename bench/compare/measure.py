"""Runs one case on every peer, in alternating rounds."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from compare import peers, service
from compare.cases import Case
from compare.exchange import BadAnswer, Exchange
from compare.h2load import H2load
from compare.process import started
from compare.results import Figures
from compare.workloads import Workload

# h2load paces evenly up to this rate, and in bursts above it.
_MAX_PACED_RATE = 100


@dataclass
class Options:
    peers: list[str]
    rounds: int
    seconds: float
    latency_seconds: float
    triton: Path | None
    through_service: bool
    cpus: list[int]


class Contender:
    """One setup of one peer, running and warm, and what has been measured of it."""

    def __init__(
        self, setup: peers.Setup, case: Case, exchange: Exchange, options: Options, stack: ExitStack
    ) -> None:
        self.setup, self._case, self._exchange = setup, case, exchange
        self._process = stack.enter_context(started(setup, options.cpus[: case.cores]))
        self._idle_mib = self._process.resident_mib()
        port = setup.grpc_port if exchange.is_grpc else setup.http_port
        self._address = f"{setup.host}:{port}"
        if options.through_service:
            self._address = stack.enter_context(service.service_for(setup.host, port))
        size = exchange.check(self._address)
        self._load = H2load(exchange, self._address, size, options.cpus[-1], setup.folder.parent)
        self._cpu: list[float] = []
        self._rates: list[float] = []
        self._latencies: list[int] = []
        self._count = self._warm_up(options.seconds)

    def _saturate(self, count: int) -> float:
        return self._load.saturate(count, self._case.clients, self._case.streams)

    def _warm_up(self, seconds: float) -> int:
        """Returns how many requests fill a round, and checks an answer given under load."""
        # With very many clients, each must send enough that connecting is not what is measured.
        each = 10 if self._case.clients > 100 else 2
        count = least = each * self._case.clients * self._case.streams
        while (elapsed := self._saturate(count)) < seconds / 10:
            count *= 3
        with ThreadPoolExecutor() as background:
            load = background.submit(self._saturate, count)
            while not load.done():
                self._exchange.check(self._address)
            load.result()
        return max(least, round(count * seconds / elapsed))

    def run_round(self) -> None:
        inferences, before = self._count * self._exchange.inferences, self._process.cpu_seconds()
        self._rates.append(inferences / self._saturate(self._count))
        self._cpu.append((self._process.cpu_seconds() - before) / inferences * 1e6)

    def run_paced_round(self, rate: float, seconds: float) -> None:
        self._latencies += self._load.latencies(max(2, round(rate * seconds)), rate)

    @property
    def cpu_us(self) -> float:
        return median(self._cpu)

    @property
    def rate(self) -> float:
        return median(self._rates)

    def figures(self, paced_rate: float) -> Figures:
        self._exchange.check(self._address)
        p50, p99 = np.percentile(self._latencies, [50, 99]) if self._latencies else (None, None)
        return Figures(
            settings=self.setup.settings,
            cpu_us=self.cpu_us,
            spread=(max(self._cpu) - min(self._cpu)) / self.cpu_us,
            rate=self.rate,
            paced_rate=paced_rate,
            p50_us=p50,
            p99_us=p99,
            idle_mib=self._idle_mib,
            loaded_mib=self._process.resident_mib(),
            ready_ms=self._process.seconds_to_ready * 1000,
        )


def measure(case: Case, options: Options) -> dict[str, Figures]:
    """Each peer's figures at its best setup. A peer that cannot do the case is left out."""
    workload = case.workload()
    exchange = Exchange(case, workload)
    with tempfile.TemporaryDirectory(prefix="baton-bench-") as folder, ExitStack() as stack:
        running: list[Contender] = []

        def join(setup: peers.Setup) -> None:
            running.append(Contender(setup, case, exchange, options, stack))

        def each(step: Callable[[Contender], None], rounds: int) -> None:
            for turn in range(rounds):
                for contender in running[:: -1 if turn % 2 else 1]:
                    if not _attempt(contender.setup, partial(step, contender)):
                        running.remove(contender)

        for setup in _setups(case, workload, options, Path(folder)):
            _attempt(setup, partial(join, setup))
        each(Contender.run_round, options.rounds)

        best = {c.setup.peer: c for c in sorted(running, key=lambda c: -c.cpu_us)}
        running[:] = best.values()
        rate = min([_MAX_PACED_RATE, *(c.rate / exchange.inferences / 2 for c in running)])
        if options.latency_seconds:
            seconds = options.latency_seconds / options.rounds
            each(lambda contender: contender.run_paced_round(rate, seconds), options.rounds)
        return {contender.setup.peer: contender.figures(rate) for contender in running}


def _attempt(setup: peers.Setup, step: Callable[[], None]) -> bool:
    """Another peer's failure only leaves it out; Baton's ends the run."""
    try:
        step()
    except BadAnswer as error:
        if setup.peer == "baton":
            raise
        print(f"  {setup.peer} ({setup.settings}) is left out: {error}"[-400:], file=sys.stderr)
        return False
    return True


def _setups(case: Case, workload: Workload, options: Options, root: Path) -> Iterator[peers.Setup]:
    host = service.node_address() if options.through_service else "127.0.0.1"

    def new(peer: str, settings: str) -> peers.Setup:
        return peers.Setup.holding(workload.model, peer, settings, root, host)

    if "baton" in options.peers:
        yield from peers.baton(partial(new, "baton"))
    if "triton" in options.peers:
        yield from peers.triton(partial(new, "triton"), case, workload.model, options.triton)
    if "kserve" in options.peers:
        yield from peers.kserve(partial(new, "kserve"), case)
