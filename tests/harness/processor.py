"""What this machine's processor can do, from the kernel rather than from an engine."""

from pathlib import Path

HAS_BF16 = not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
