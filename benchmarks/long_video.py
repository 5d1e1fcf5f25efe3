"""Time and memory of `gazesim track`, overlay included, on a video and on one ten times as long."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import MEGABYTE, Row, main
from gazesim.data.scenes import balloons

POLL_SECONDS = 0.05


def measure(options: argparse.Namespace) -> Iterator[Row]:
    frames = 2_000 if options.quick else 20_000
    scene = balloons(frames, 320, 180, targets=1)
    with tempfile.TemporaryDirectory() as folder:
        scene.save(video := Path(folder, "scene.mp4"))
        box = ",".join(map(str, scene.boxes[0, 0].tolist()))
        command = [sys.executable, "-m", "gazesim", "track", video, "--box", box, f"device={options.device}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(options.threads)}
        start_up = 0.0
        for count in (1, frames // 10, frames):
            own = ["--end", str(count - 1), "--out", Path(folder, str(count))]
            seconds, sizes = _watch([*command, *own], environment)
            if count == 1:
                start_up = seconds
                continue
            each = 1000 * (seconds - start_up) / count
            notes: dict[str, float | str] = {
                f"MB at {at}%": sizes[len(sizes) * at // 100] for at in (25, 50, 90)
            }
            yield Row(f"{count} frames", "track", each, "CPU ms a frame", max(sizes), notes=notes)


def _watch(command: list, environment: dict[str, str]) -> tuple[float, list[float]]:
    """The CPU seconds of a command, and its megabytes over time."""
    before, sizes = os.times(), []
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss / MEGABYTE)
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise RuntimeError("gazesim track failed")
    after = os.times()
    user, system = after.children_user - before.children_user, after.children_system - before.children_system
    return user + system, sizes


if __name__ == "__main__":
    main(measure)
