"""What the face benchmarks share: their clips, and the rule that they download nothing."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from skimage import data
from torch import Tensor

from gazesim.cli.console import notice
from gazesim.data.frames import as_frame
from gazesim.faces import detection
from gazesim.faces.reading import resnet
from gazesim.files.downloads import find

# The one pair among the GRID clips that shows one speaker (model-labelled).
MATCHING = frozenset({"pwij3p", "id2_vcd_swwp2s"})


def has_weights() -> bool:
    """Whether both networks are on this machine. If not, the user is told."""
    missing = [model.name for model in (detection.WEIGHTS, resnet.WEIGHTS) if not find(model)]
    if missing:
        notice(f"Skipped: needs {' and '.join(missing)}. Run `gazesim verify` once, or set GAZESIM_MODELS.")
    return not missing


def talking_faces(options: argparse.Namespace) -> list[Path]:
    """The GRID clips, if there is real data."""
    return sorted(options.data.glob("faces/videos/*.mpg")) if options.data else []


def panned_portraits(frames: int, width: int, height: int, faces: int = 1) -> Iterator[Tensor]:
    """Frames in which copies of scikit-image's `astronaut`, a NASA photograph, sway side by side."""
    side = min(height, width // faces) * 7 // 8
    portrait = as_frame(Image.fromarray(data.astronaut()[:256, 96:352]).resize((side, side)))
    for number in range(frames):
        frame, shift = (
            torch.full((height, width, 3), 96, dtype=torch.uint8),
            abs(number % 40 - 20) * side // 160,
        )
        for left in range(shift, faces * (width // faces), width // faces):
            frame[shift : shift + side, left : left + side] = portrait
        yield frame
