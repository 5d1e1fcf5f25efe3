"""Seconds from starting a fresh process to its end, for the shortest uses of gazesim."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.harness import Row, main

REPEATS = 3


def seconds(*arguments: object) -> float:
    """How long a fresh Python takes with those `arguments`."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Image.effect_noise((320, 240), 50).save(picture := Path(folder, "frame.png"))
        results = ["--out", str(Path(folder, "out")), "--overwrite", f"device={options.device}"]
        cases = {
            "gazesim --help": ["-m", "gazesim", "--help"],
            "import gazesim": ["-c", "import gazesim"],
            "import torch": ["-c", "import torch"],
            "gazesim.Tracker()": ["-c", f"import gazesim; gazesim.Tracker(device='{options.device}')"],
            "gazesim track, one frame": [
                "-m",
                "gazesim",
                "track",
                str(picture),
                "--box",
                "9,9,50,50",
                *results,
            ],
            "gazesim demo": ["-m", "gazesim", "demo", *results],
        }
        for name, arguments in list(cases.items())[: 2 if options.quick else None]:
            times = [seconds(*arguments) for _ in range(1 if name == "gazesim demo" else REPEATS)]
            yield Row("start-up", name, statistics.median(times), "seconds")


if __name__ == "__main__":
    main(measure)
