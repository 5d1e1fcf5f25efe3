"""Seconds for each command from a fresh process to its end, on a small and a large real input."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, main
from benchmarks.startup import seconds
from gazesim.cli.console import notice


def cases(data: Path, folder: Path) -> Iterator[tuple[str, str, list[Any]]]:
    """Each command's name, its input in words, and its arguments. Galleries and sets are made in `folder`."""

    def track(clip: str, *more: Any) -> list[Any]:
        own = data / "field" / clip
        return ["track", own / "video.mp4", "--boxes", own / "boxes.csv", *more]

    yield "track", "ball", track("ball")
    yield "track", "shoal", track("shoal")
    yield "track, deep", "ball", track("ball", "tracker=deep")
    yield (
        "track, deep",
        "mouse, 300 frames",
        track("mouse", "--end", 299, "tracker=deep", "tracker.budget=0.2"),
    )

    shutil.copytree(data / "tracking-check" / "Couple", folder / "set" / "Couple")
    yield "evaluate", "one sequence", ["evaluate", "tracking", folder / "set"]
    yield "evaluate", "tracking-check", ["evaluate", "tracking", data / "tracking-check"]

    people, videos = data / "faces" / "lfw", sorted((data / "faces" / "videos").iterdir())
    photographs = sorted((people / "person_00").iterdir())
    yield "verify", "two photographs", ["verify", *photographs[:2]]
    yield "verify", "two videos", ["verify", *videos[:2]]
    seconds("-m", "gazesim", "gallery", "add", folder / "gallery", "first", videos[0])
    yield "identify", "a photograph", ["identify", folder / "gallery", photographs[0]]
    yield "identify", f"{len(videos)} videos", ["identify", folder / "gallery", *videos]

    yield "train", "a photograph, 100 steps", ["train", photographs[0], "steps=100"]
    yield "train", "all photographs", ["train", people]


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if options.data is None:
        return notice("commands needs --data.")
    with tempfile.TemporaryDirectory() as folder:
        results = ["--out", Path(folder, "out"), "--overwrite"]
        for command, given, arguments in cases(options.data, Path(folder)):
            more = [f"device={options.device}", *results]
            yield Row(command, given, seconds("-m", "gazesim", *arguments, *more), "seconds")


if __name__ == "__main__":
    main(measure)
