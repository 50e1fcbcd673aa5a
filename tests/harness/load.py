"""Background requests whose every answer is checked."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Protocol, Self

import numpy as np

from harness.tensors import Tensor
from harness.waiting import eventually
from harness.wires import WIRES, Answer, Client, Parameters


class Addresses(Protocol):
    http: str
    grpc: str


def times_its_version(x: Tensor, answer: Answer) -> None:
    """The check for a model whose version N is `models.times(N)`."""
    assert np.array_equal(answer["y"], x * answer.version), f"{x} gave {answer}"


def four_floats(random: np.random.Generator) -> Tensor:
    return random.integers(1, 1000, (1, 4)).astype(np.float32)


class Load:
    """`with Load(server, "m") as load:` sends inputs made by `draw`, on a thread for each wire.

    Entering waits for the first answers. Leaving fails the test if any request failed or any
    answer did not pass `check`. `load.answers` counts answers by version.
    """

    def __init__(
        self,
        server: Addresses,
        model: str,
        *,
        version: int | str = "",
        input_name: str = "x",
        draw: Callable[[np.random.Generator], Tensor] = four_floats,
        outputs: Mapping[str, Parameters] | None = None,
        check: Callable[[Tensor, Answer], None] = times_its_version,
        wires: Sequence[str] = WIRES,
        pause: float = 0.005,
    ) -> None:
        self.answers: Counter[int] = Counter()
        self.failures: list[str] = []
        self._model, self._version, self._check, self._pause = model, version, check, pause
        self._input_name, self._draw, self._outputs = input_name, draw, outputs
        self._counting = threading.Lock()
        self._stopping = threading.Event()
        clients = [Client(server.grpc if wire == "grpc" else server.http, wire) for wire in wires]
        self._threads = [
            threading.Thread(target=self._send, args=(client, seed), daemon=True)
            for seed, client in enumerate(clients)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        try:
            self.wait_for_answers(len(self._threads))
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._assert_no_failure()

    def wait_for_answers(self, count: int = 20, timeout: float = 30) -> None:
        """Waits for `count` more answers: the way to see that serving goes on."""
        target = self._total() + count
        self._wait(lambda: self._total() >= target, f"{count} more answers", timeout)

    def wait_for_version(self, version: int, timeout: float = 30) -> None:
        """Waits for one more answer from `version`."""
        seen = self.answers[version]
        self._wait(lambda: self.answers[version] > seen, f"version {version} to answer", timeout)

    def _wait(self, reached: Callable[[], bool], what: str, timeout: float) -> None:
        eventually(lambda: bool(self.failures) or reached(), what, timeout)
        self._assert_no_failure()

    def _assert_no_failure(self) -> None:
        assert not self.failures, f"{len(self.failures)} requests failed: {self.failures[:5]}"

    def _total(self) -> int:
        with self._counting:
            return self.answers.total()

    def _stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _send(self, client: Client, seed: int) -> None:
        random = np.random.default_rng(seed)
        with closing(client):
            while not self._stopping.wait(self._pause):
                x = self._draw(random)
                try:
                    answer = client.infer(
                        self._model,
                        {self._input_name: x},
                        version=self._version,
                        outputs=self._outputs,
                    )
                    self._check(x, answer)
                except Exception as error:
                    self.failures.append(f"{client.wire}: {error!r}")
                else:
                    with self._counting:
                        self.answers[answer.version] += 1
