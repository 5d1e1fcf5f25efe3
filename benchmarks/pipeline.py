"""`gazesim track` without the overlay, beside decoding alone and tracking alone. Run it with --threads 2.

The command's start-up and closing plots are left out, by taking a one-frame run's time from a whole run's.
"""

import argparse
import io
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path

import torch

from benchmarks.harness import Row, clock, main
from gazesim.cli.main import main as command
from gazesim.data.scenes import Scene, balloons
from gazesim.data.video import Video
from gazesim.data.video.writer import write_video
from gazesim.tracking import Tracker

FRAMES = 300
REPEATS = 3
# Width, height and sensor noise in grey levels. A drawn scene without noise decodes faster than any camera's.
CASES = [(640, 360, 2), (1920, 1080, 0), (1920, 1080, 2)]
# Tracking alone runs back and forth over this many decoded frames, because all of them would fill the memory.
HELD_FRAMES = 60


def write_grainy(scene: Scene, grain: float, path: Path) -> None:
    """Write the scene with a camera's noise."""
    grains = grain * torch.randn(4, *scene[0].shape[:2], 1, generator=torch.Generator().manual_seed(0))
    grains = grains.round().short()
    with write_video(path) as write:
        for index, frame in enumerate(scene):
            write((frame + grains[index % len(grains)]).clamp_(0, 255).byte())


def track_command(video: Path, box: torch.Tensor, options: argparse.Namespace, *more: str) -> None:
    """Run `gazesim track` in this process, with its results beside the video."""
    arguments = ["track", str(video), "--box", ",".join(map(str, box.tolist())), f"device={options.device}"]
    with redirect_stdout(io.StringIO()):
        if command([*arguments, "--out", str(video.parent / "out"), "--overwrite", *more]):
            raise RuntimeError("gazesim track failed")


def measure(options: argparse.Namespace) -> Iterator[Row]:
    for width, height, grain in CASES[: 1 if options.quick else None]:
        with tempfile.TemporaryDirectory() as folder:
            scene, path = balloons(FRAMES, width, height, targets=1), Path(folder, "scene.mp4")
            write_grainy(scene, grain, path)
            yield from _measure_size(scene, path, options)


def _measure_size(scene: Scene, path: Path, options: argparse.Namespace) -> Iterator[Row]:
    box, held = scene.boxes[0, 0], [frame.pixels for frame in Video(path).frames(stop=HELD_FRAMES)]
    there_and_back = held + held[-2:0:-1]

    def track_alone() -> None:
        tracker = Tracker(device=options.device)
        tracker.init(held[0], box)
        for index in range(1, len(scene)):
            tracker.update(there_and_back[index % len(there_and_back)])

    def on_one_thread() -> None:
        torch.set_num_threads(1)
        track_alone()
        torch.set_num_threads(options.threads)

    works: dict[str, Callable[[], object]] = {
        "start-up": lambda: track_command(path, box, options, "--no-overlay", "--end", "0"),
        "decoding alone": lambda: deque(Video(path), maxlen=0),
        "tracking alone": track_alone,
        "tracking alone, one thread": on_one_thread,
        "track --no-overlay": lambda: track_command(path, box, options, "--no-overlay"),
        "track": lambda: track_command(path, box, options),
    }
    times: dict[str, list[float]] = {name: [] for name in works}
    for repeat in range(REPEATS):
        # The overlay is slow and only there for scale, so it runs once.
        for name, work in list(works.items())[: -1 if repeat else None]:
            began = time.perf_counter()
            work()
            times[name].append(clock(options.device) - began)
    seconds = {name: statistics.median(own) for name, own in times.items()}
    start_up = seconds.pop("start-up")
    tracking = min(seconds["tracking alone"], seconds.pop("tracking alone, one thread"))
    seconds["tracking alone"], slower = tracking, max(tracking, seconds["decoding alone"])
    megabits = 8e-6 * path.stat().st_size * Video(path).rate / len(scene)
    for name, spent in seconds.items():
        spent -= 0 if name.endswith("alone") else start_up
        notes: dict[str, float | str] = {"x the slower part's time": spent / slower}
        yield Row(
            f"{scene.backdrop.height}p, {megabits:.0f} Mbit/s",
            name,
            len(scene) / spent,
            "frames/s",
            notes=notes,
        )


if __name__ == "__main__":
    main(measure)
