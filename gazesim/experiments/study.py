"""What the experiments share: their set-up, runs over digit videos, the error measures and the report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

from gazesim.data.digit_videos import CLEARANCE, FRAMES, DigitVideos
from gazesim.data.digits import CLASSES, Digits, load_digits
from gazesim.errors import InputError
from gazesim.geometry import cell_grid, to_poses
from gazesim.tracking import Tracker

LOST_PIXELS, LOST_FRAMES = 14, 10  # A run is lost after this many frames in a row beyond half a digit's tile.
MOST_RUNS_TIMES_FRAMES = 3_000_000  # Their paths take about 2 GB to draw.
MOST_SEEDS = 100  # The test digits have about 180 of each class.
SURFACE_SIDE = 25


class Report(NamedTuple):
    """An experiment's results."""

    metrics: dict[str, Any]
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    figure: Figure
    summary: Sequence[Sequence[object]] = ()  # The rows to print, where all would be too many.


@dataclass(frozen=True)
class Study:
    """The set-up of an experiment. `make_tracker` builds the tracker under test, with any part swapped."""

    make_tracker: Callable[..., Tracker]
    data: Path | None = None
    seeds: int = 10
    frames: int = FRAMES
    clearance: float = CLEARANCE
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter

    def __post_init__(self) -> None:
        if not isinstance(self.seeds, int) or not 1 <= self.seeds <= MOST_SEEDS:
            raise InputError(f"seeds must be a whole number from 1 to {MOST_SEEDS}; got {self.seeds}.")
        most = MOST_RUNS_TIMES_FRAMES // (CLASSES * self.seeds)
        if not isinstance(self.frames, int) or not LOST_FRAMES < self.frames <= most:
            raise InputError(
                f"frames must be a whole number from {LOST_FRAMES + 1} to {most}; got {self.frames}."
            )

    def videos(self, one_specimen: bool = False, **form: Any) -> DigitVideos:
        """Ten digits by `seeds` videos of test digits, digit by digit.

        Every video has its own path and distractors and, without `one_specimen`, its own handwriting.
        """
        digits = load_digits(self.data, "test")
        generator = torch.Generator().manual_seed(self.seed % 2**63)
        members = (digits.labels == torch.arange(CLASSES).unsqueeze(1)).float()
        if members.sum(1).min() < (needed := 1 if one_specimen else self.seeds):
            raise InputError(f"The data has fewer than {needed} test digits of some class: lower seeds.")
        rows = members.multinomial(needed, generator=generator).expand(-1, self.seeds).flatten()
        targets = Digits(digits.images[rows], digits.labels[rows])
        options = {
            "clearance": self.clearance,
            "frames": self.frames,
            "seed": self.seed,
            "device": self.device,
        }
        return DigitVideos(targets, digits, **options, **form)  # type: ignore[arg-type]


def follow(tracker: Tracker, videos: DigitVideos) -> Tensor:
    """The distance [B, T - 1] between the tracked and true centres, on each frame after the first.

    It is in pixels of the video before it was enlarged.
    """
    frames = iter(videos)
    tracker.init(next(frames), videos.boxes[0])
    boxes = torch.stack([tracker.update(frame).boxes for frame in frames])
    return (to_poses(boxes) - to_poses(videos.boxes[1:]))[..., :2].norm(dim=2).T.cpu() / videos.enlarged


def summarise(errors: Tensor) -> dict[str, float]:
    """The figures for runs with `errors` [B, T], lost ones included.

    The median is over the runs' mean errors. The variance is over each run's frames, as in Table 1.
    """
    lost = (errors > LOST_PIXELS).unfold(1, LOST_FRAMES, 1).all(2).any(1)
    return {
        "mean_error": errors.mean().item(),
        "median_error": errors.mean(1).quantile(0.5).item(),
        "variance": errors.var(1).mean().item(),
        "lost_rate": int(lost.sum()) / len(lost),
    }


def learned_surfaces(tracker: Tracker) -> tuple[Tensor, Tensor]:
    """Each run's reward surface [B, S, S], NaN where it may not look, and its best gaze [B, 2]."""
    gazes = cell_grid(SURFACE_SIDE)
    if (surfaces := tracker.surface(gazes)) is None:
        raise InputError("This gaze policy learns no reward surface: choose bayesopt, hedge or exp3.")
    barred = gazes.abs().amax(1) > getattr(tracker.engine.policy, "extent", 1)
    surfaces = surfaces.cpu().masked_fill(barred, -torch.inf)
    # A bandit's surface is flat around each of its gazes, so the best is the middle of all that tie.
    peaks = (surfaces == surfaces.amax(1, keepdim=True)).float()
    best = peaks @ gazes / peaks.sum(1, keepdim=True)
    return surfaces.masked_fill(barred, torch.nan).unflatten(1, (SURFACE_SIDE, SURFACE_SIDE)), best


def spread(points: Tensor) -> Tensor:
    """The root-mean-square distance [...] of `points` [..., M, 2] from their mean."""
    return points.var(-2, correction=0).sum(-1).sqrt()
