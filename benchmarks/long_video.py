"""Time and memory of `gazesim track`, overlay included, on a video and on one ten times as long."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import MEGABYTE, Row, main
from gazesim.data.scenes import balloons

# getrusage reports bytes on macOS and kilobytes on Linux.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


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
            process = subprocess.Popen([*command, *own], env=environment, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError("gazesim track failed")
            seconds = usage.ru_utime + usage.ru_stime - start_up
            if count == 1:
                start_up = seconds
            else:
                peak = usage.ru_maxrss * RSS_UNIT / MEGABYTE
                yield Row(f"{count} frames", "track", 1000 * seconds / count, "CPU ms a frame", peak)


if __name__ == "__main__":
    main(measure)
