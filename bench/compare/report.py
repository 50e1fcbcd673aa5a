"""Results as Markdown tables and a plot."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from compare.cases import MAIN
from compare.results import Figures, Results

PEERS = {"baton": "Baton", "triton": "Triton", "kserve": "KServe"}
_COLOURS = {"baton": "#0b6bcb", "triton": "#e08e0b", "kserve": "#9aa0a6"}
_GOALS = {case.name: case.goal for case in MAIN}


def number(value: float | None) -> str:
    """At least two significant digits, without an exponent."""
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 1}f}"


def summary(figures: dict[str, Figures]) -> str:
    costs = [
        f"{PEERS[peer]} {number(figures[peer].cpu_us)} µs ±{figures[peer].spread / 2:.0%}"
        f" at {number(figures[peer].rate)}/s"
        for peer in PEERS
        if peer in figures
    ]
    return ", ".join([*costs, _ratio(figures)])


def tables(results: Results) -> str:
    """The cost of each case, then its latency and footprint."""
    peers = [peer for peer in PEERS if any(peer in figures for figures in results.values())]

    def cells(case: str, read: Callable[[Figures], float | None]) -> list[str]:
        return [number(read(results[case][p]) if p in results[case] else None) for p in peers]

    def joined(case: str, read: Callable[[Figures], float | None]) -> str:
        return " / ".join(cells(case, read))

    costs = _table(
        ["Case", *(f"{PEERS[peer]} µs" for peer in peers), "Triton ÷ Baton", "Goal", "Requests/s"],
        (
            [
                *(case, *cells(case, lambda f: f.cpu_us), _ratio(figures)),
                *(f"{_GOALS.get(case, 1):g}x", joined(case, lambda f: f.rate)),
            ]
            for case, figures in results.items()
        ),
    )
    columns: dict[str, Callable[[Figures], float | None]] = {
        "p50 µs": lambda f: f.p50_us,
        "p99 µs": lambda f: f.p99_us,
        "Idle MiB": lambda f: f.idle_mib,
        "Loaded MiB": lambda f: f.loaded_mib,
        "Ready ms": lambda f: f.ready_ms,
    }
    others = _table(
        ["Case", "Paced at /s", *columns],
        (
            [
                *(case, number(max((f.paced_rate for f in figures.values()), default=None))),
                *(joined(case, read) for read in columns.values()),
            ]
            for case, figures in results.items()
        ),
    )
    order = " / ".join(PEERS[peer] for peer in peers)
    return f"Cells with several figures read {order}.\n\n{costs}\n{others}"


def plot(results: Results, path: Path) -> None:
    """CPU per request of the main cases, as a multiple of Baton's."""
    from matplotlib.figure import Figure  # Slow to import, and short runs have no plot.

    cases = [case.name for case in MAIN if "baton" in results.get(case.name, {})]
    figure = Figure(figsize=(8, 1 + 0.5 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for offset, (peer, label) in enumerate(PEERS.items(), -1):
        rows = {row: results[case] for row, case in enumerate(cases) if peer in results[case]}
        if not rows:
            continue
        ratios = [figures[peer].cpu_us / figures["baton"].cpu_us for figures in rows.values()]
        positions = [row + 0.28 * offset for row in rows]
        bars = axes.barh(positions, ratios, 0.26, color=_COLOURS[peer], label=label)
        axes.bar_label(
            bars, [f"{number(f[peer].cpu_us)} µs" for f in rows.values()], size=7, padding=2
        )
    axes.set_yticks(range(len(cases)), cases)
    axes.set_xscale("log")
    axes.set_xlim(0.5, axes.get_xlim()[1] * 1.5)
    axes.set_xlabel("Server CPU per request, as a multiple of Baton's (less is better)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def _ratio(figures: dict[str, Figures]) -> str:
    if not {"baton", "triton"} <= figures.keys():
        return "-"
    return f"{figures['triton'].cpu_us / figures['baton'].cpu_us:.2f}x"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, rule, *rows])
