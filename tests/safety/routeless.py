"""Run in a new network namespace: takes a server through its life and prints the kernel counters.

Only loopback is up. An attempt to reach another host counts as `OutNoRoutes`, a name look-up as a
datagram, and a call to a closed local port as `AttemptFails`.
"""

import fcntl
import json
import socket
import struct
import sys
from pathlib import Path

from harness import Load, Repository, Server, models

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def counters():
    rows = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    found = {
        f"{names[0][:-1]}.{name}": int(value)
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for name, value in zip(names[1:], values[1:], strict=True)
    }
    for ipv6 in Path("/proc/net").glob("snmp6"):
        found |= {name: int(n) for name, n in map(str.split, ipv6.read_text().splitlines())}
    return found


with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

repository = Repository(Path(sys.argv[1], "models"))
repository.publish("m", 1, models.times(1))
# Without the variable that the harness sets: the server must turn ONNX Runtime's telemetry off.
with Server(repository, prefix=["env", "-u", "ORT_DISABLE_TELEMETRY"]) as server:
    with Load(server, "m", wires=["json", "binary"]) as load:
        repository.publish("m", 2, models.times(2))
        load.wait_for_version(2)
    assert server.stop() == 0
print(json.dumps(counters()))
