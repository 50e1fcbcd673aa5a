"""Load from nghttp2's h2load, which speaks both HTTP/1.1 and HTTP/2."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from compare.exchange import BadAnswer, Exchange


@dataclass
class H2load:
    """Sends one exchange many times. Every answer must be a 200 of about `answer_size` bytes."""

    exchange: Exchange
    address: str
    answer_size: int
    core: int
    folder: Path

    def __post_init__(self) -> None:
        (self.folder / "body").write_bytes(self.exchange.body)

    def saturate(self, count: int, clients: int, streams: int) -> float:
        """Each client sends its next request when the last is answered. Returns the seconds."""
        return self._run(count, f"--clients={clients}", f"--max-concurrent-streams={streams}")

    def latencies(self, count: int, rate: float) -> list[int]:
        """Microseconds for each request, sent at a fixed rate on one connection."""
        log = self.folder / "latencies"
        log.unlink(missing_ok=True)
        self._run(count, f"--rps={rate}", f"--log-file={log}")
        return [int(line.split()[2]) for line in log.read_text().splitlines()]

    def _run(self, count: int, *options: str) -> float:
        command = [
            *("taskset", "--cpu-list", str(self.core), "h2load", *options),
            *(f"--requests={count}", f"--data={self.folder / 'body'}"),
            "--connection-inactivity-timeout=15",
            *(f"--header={name}: {value}" for name, value in self.exchange.headers.items()),
            *([] if self.exchange.is_grpc else ["--h1"]),
            f"http://{self.address}{self.exchange.path}",
        ]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout

        def find(pattern: str) -> re.Match[str]:
            if not (match := re.search(pattern, output)):
                raise RuntimeError(f"h2load printed no {pattern!r}:\n{output}")
            return match

        if (good := int(find(r"status codes: (\d+) 2xx")[1])) != count:
            raise BadAnswer(f"{count - good} of {count} requests failed")
        # A gRPC error is a 200 with no body. Batching may change a float's last digits in JSON.
        size = int(find(r"\((\d+)\) data")[1]) / count
        if abs(size / self.answer_size - 1) > (0 if self.exchange.is_grpc else 0.1):
            raise BadAnswer(f"answers averaged {size} bytes instead of {self.answer_size}")
        elapsed = find(r"finished in ([\d.]+)(\w+),")
        return float(elapsed[1]) * {"s": 1, "ms": 1e-3, "us": 1e-6}[elapsed[2]]
