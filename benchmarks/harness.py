"""What every benchmark shares: arguments, timing, peak memory, and the table, JSON and plot of results.

A benchmark is a module with `measure(options)`, which yields `Row`s, and ends with `main(measure)`.
"""

import argparse
import multiprocessing
import os
import pickle
import platform
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

import psutil
import torch
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from gazesim.cli.console import notice, print_table
from gazesim.devices import resolve_device
from gazesim.files.store import write_json

Item, Result = TypeVar("Item"), TypeVar("Result")
_task: Callable[[int], bytes]

HEADER = ["Case", "Method", "Value", "Unit", "x best peer", "Peak MB", "Notes"]
MEGABYTE = 2**20
# Seldom, because the watcher takes the interpreter's lock from the code being timed.
MEMORY_POLL_SECONDS = 0.05


@dataclass
class Row:
    """One measurement. Rows of one `case` stand side by side, and a `peer` is somebody else's tool."""

    case: str
    method: str
    value: float
    unit: str
    peak_mb: float | None = None
    peer: bool = False
    notes: dict[str, float | str] = field(default_factory=dict)


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Callable[[], float]]:
    """Gives a function that reads the block's peak megabytes: of the GPU, or of the whole process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        yield lambda: torch.cuda.max_memory_allocated(device) / MEGABYTE
        return
    process, done = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(MEMORY_POLL_SECONDS):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak / MEGABYTE
    finally:
        done.set()


def clock(device: torch.device) -> float:
    """Seconds, read once the device has finished its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def rate(
    case: str,
    method: str,
    work: Callable[[], object],
    count: float,
    unit: str,
    device: torch.device,
    repeats: int = 3,
    peer: bool = False,
) -> Row:
    """The row for `work`, which handles `count` items: items a second, by the median of `repeats` runs."""
    times = []
    with peak_memory(device) as peak:
        for _ in range(repeats):
            start = clock(device)
            work()
            times.append(clock(device) - start)
    return Row(case, method, count / statistics.median(times), unit, peak(), peer)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each of `items`, on every core. Forked processes share the decoded frames."""
    global _task
    if torch.cuda.is_initialized() or "fork" not in multiprocessing.get_all_start_methods():
        return [work(item) for item in items]
    _task = lambda index: pickle.dumps(work(items[index]))  # noqa: E731
    with multiprocessing.get_context("fork").Pool(None, torch.set_num_threads, [1]) as pool:
        return [pickle.loads(result) for result in pool.imap(_run_task, range(len(items)))]


def _run_task(index: int) -> bytes:
    return _task(index)


def argument_parser(description: str | None = None) -> argparse.ArgumentParser:
    """The options that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=resolve_device, default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for gazesim and its peers alike")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("GAZESIM_DATA"), help="real data; else generated input"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmarks"), help="for JSON and plots")
    return parser


def run(
    name: str, measure: Callable[[argparse.Namespace], Iterable[Row]], options: argparse.Namespace
) -> None:
    """Measure, print the table, and write `name`.json and `name`.png."""
    torch.set_num_threads(options.threads)
    rows = []
    with threadpool_limits(options.threads):
        for row in measure(options):
            notice(f"{row.case}: {row.method} {row.value:.4g} {row.unit}")
            rows.append(row)
    if not rows:
        return
    print_table(HEADER, cells(rows), name)
    cuda = options.device.type == "cuda"
    hardware = torch.cuda.get_device_name(options.device) if cuda else platform.machine()
    setting = {"hardware": hardware, "threads": options.threads, "torch": torch.__version__}
    options.out.mkdir(parents=True, exist_ok=True)
    write_json(options.out / f"{name}.json", {**setting, "rows": [asdict(row) for row in rows]})
    _plot(rows).savefig(options.out / f"{name}.png")


def main(measure: Callable[[argparse.Namespace], Iterable[Row]]) -> None:
    """Run one benchmark from the command line."""
    name = Path(measure.__code__.co_filename).stem
    run(name, measure, argument_parser(measure.__globals__["__doc__"]).parse_args())


def cells(rows: list[Row]) -> Iterator[list[str]]:
    """The text of `rows`, under `HEADER`."""
    for row in rows:
        peers = [
            other.value for other in rows if other.peer and (other.case, other.unit) == (row.case, row.unit)
        ]
        ratio = f"{row.value / max(peers):.2f}" if peers and not row.peer and row.unit.endswith("/s") else ""
        notes = (
            f"{key} {value if isinstance(value, str) else f'{value:.4g}'}" for key, value in row.notes.items()
        )
        peak = "" if row.peak_mb is None else f"{row.peak_mb:.0f}"
        yield [row.case, row.method, f"{row.value:.4g}", row.unit, ratio, peak, ", ".join(notes)]


def _plot(rows: list[Row]) -> Figure:
    units = {
        unit: [row for row in rows if row.unit == unit] for unit in dict.fromkeys(row.unit for row in rows)
    }
    heights = [len(group) + 2 for group in units.values()]
    figure = Figure(figsize=(10, 0.3 * sum(heights) + 0.5), layout="constrained")
    panels = figure.subplots(len(units), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (unit, group) in zip(panels, units.items(), strict=True):
        bars = panel.barh(
            range(len(group)),
            [row.value for row in group],
            tick_label=[f"{row.case}: {row.method}" for row in group],
            color=["tab:gray" if row.peer else "tab:blue" for row in group],
            log=unit.endswith("/s"),
        )
        panel.bar_label(bars, fmt="%.4g", padding=2)
        panel.set_xlabel(unit)
        panel.invert_yaxis()
    return figure
