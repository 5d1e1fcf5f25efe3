"""Examples for the default appearance model's fitted parts: what it saw while tracking, beside the truth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import normalize, pad

from benchmarks.harness import in_parallel
from benchmarks.runs import CUT_START, Run, cut_away
from gazesim.appearance.base import Evidence
from gazesim.appearance.confidence import terms
from gazesim.appearance.correlation import CorrelationModel, CorrelationTemplate, Findings
from gazesim.data.frames import Frames, as_frame
from gazesim.geometry import iou, to_boxes
from gazesim.settings import setting
from gazesim.tracking import Tracker
from scripts.puppets import puppet_run

# `misled` moves the track to a wrong place and has it learn that. `cut` shows other footage for a while.
# `swapped` puts another thing in the target's place.
Kind = Literal["real", "puppet", "misled", "cut", "swapped"]
KINDS: tuple[Kind, ...] = ("real", "puppet", "misled", "cut", "swapped")


class Examples(NamedTuple):
    maps: Tensor  # [N, C, G, G], float16
    inputs: Tensor  # [N, D]: of the confidence
    shift: Tensor  # [N, 4]: from the box's edges to the true ones, in box sizes
    overlap: Tensor  # [N]
    kind: Tensor  # [N]: an index into KINDS
    sought: Tensor  # [N]: the box was a search's candidate


def joined(parts: Sequence[Examples]) -> Examples:
    """All of `parts`."""
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


class Teacher(CorrelationModel):
    """Records what it assesses. Its confidence is the network's alone, so it needs none to be fitted."""

    kind: Kind = setting("real", "What the episodes are.")
    wary: bool = setting(True, "Whether the network is trained yet. If not, every box is trusted.")
    nudges: float = setting(0.015, "The share of frames on which the pose is knocked a little.")
    misled_at: int = setting(11, "The frame on which a `misled` track is moved.")

    def watch(self, runs: Sequence[Run], seed: int) -> Examples:
        """Follow `runs` together, and record half of the steps and some of the searches."""
        torch.manual_seed(seed)
        runs, tracker = sorted(runs, key=len, reverse=True), Tracker(appearance=self, seed=seed)
        self.examples: list[Examples] = []
        for self.index in range(len(runs[0])):
            runs = [run for run in runs if self.index < len(run)]
            self.frames, self.searching = Frames.each([run.frame(self.index) for run in runs]), False
            self.truth = torch.stack([run.truth[self.index] for run in runs])
            if self.index:
                tracker.keep(range(len(runs)))
                tracker.update(self.frames)
            else:
                tracker.init(self.frames, self.truth)
        return joined(self.examples)

    def assess(self, template: CorrelationTemplate, frames: Frames, evidence: Evidence) -> Findings:
        found, box = super().assess(template, frames, evidence), to_boxes(evidence.pose)
        sought, self.searching, self.graft = self.searching, True, None
        truth = self.truth[torch.searchsorted(self.frames.start, frames.start)]
        overlap = iou(box, truth).nan_to_num(0)
        start = truth[:, :2] - box[:, :2]
        shift = torch.cat([start, start + truth[:, 2:] - box[:, 2:]], -1) / box[:, 2:].repeat(1, 2)
        inputs = terms(found.cues, template.usual)
        marks = torch.full((len(box),), KINDS.index(self.kind)), torch.full((len(box),), sought)
        example = Examples(found.maps.half(), inputs, shift.nan_to_num(0), overlap, *marks)
        # A search tries many places, most of them wrong.
        kept = (torch.rand(len(box)) < 0.25) | (overlap > 0.3) if sought else torch.rand(len(box)) < 0.5
        self.examples.append(Examples(*(field[kept] for field in example)))

        noise = torch.randn(len(box), 5)
        nudge = torch.cat([0.1 * noise[:, :2] * box[:, 2:], 0.12 * noise[:, 2:4] + 0.1 * noise[:, 4:]], -1)
        correction = found.correction + pad(nudge, (0, 1)) * (torch.rand(len(box), 1) < self.nudges)
        confidence = (2 * found.cues[:, -1] + 2).sigmoid()
        if self.kind == "misled" or not self.wary:
            confidence = torch.ones_like(confidence)
        if self.kind == "misled" and self.index == self.misled_at:
            away = normalize(noise[:, :2]) * box[:, 2:] * (1.1 + 1.5 * torch.rand(len(box), 1))
            centre = (evidence.pose[:, :2] + away).clamp(0.05 * frames.size, 0.95 * frames.size)
            correction = pad(centre - evidence.pose[:, :2], (0, 3))
            self.graft = self.init(frames, evidence.pose + correction)
        return replace(found, confidence=confidence, recognition=confidence, correction=correction)

    def adapt(self, template: CorrelationTemplate, *arguments: Any) -> CorrelationTemplate:
        own, wrong = super().adapt(template, *arguments), self.graft
        if wrong is None:
            return own
        return own._replace(
            periphery=own.periphery._replace(mean=wrong.periphery.mean, filter=wrong.periphery.filter),
            fovea=wrong.fovea._replace(first=own.fovea.first),
            histograms=wrong.histograms,
            odds=wrong.odds,
        )


def excerpt(random: np.random.Generator, clips: Sequence[Run], frames: int) -> Run:
    """Up to `frames` frames of any clip, from any frame, forwards or backwards, at up to thrice the speed."""
    while True:
        clip = clips[random.integers(len(clips))]
        order = range(len(clip))[:: random.choice([1, -1])][random.integers(len(clip)) :]
        run = clip.ordered(order[:: random.choice([1, 1, 2, 3])][:frames])
        if len(run) > min(frames // 2, len(clip) // 2) and run.truth[0, 2:].min() >= 2:
            return run


def swapped(run: Run, other: Run, start: int) -> Run:
    """From frame `start`, the target of `other` is pasted over that of `run`."""
    mask = Image.new("L", (64, 64))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, 63, 63), 14, 255)

    def corners(box: Tensor) -> list[int]:
        box = box.nan_to_num(0).round().int()
        return torch.cat([box[:2], box[:2] + box[2:].clamp(min=1)]).tolist()

    def frame(index: int) -> Tensor:
        if index < start:
            return run.frame(index)
        picture, shown = Image.fromarray(run.frame(index).numpy()), min(index - start, len(other) - 1)
        left, top, right, bottom = corners(run.truth[index])
        size = right - left, bottom - top
        patch = Image.fromarray(other.frame(shown).numpy()).crop(corners(other.truth[shown]))
        picture.paste(patch.resize(size), (left, top), mask.resize(size))
        return as_frame(picture)

    return Run(run.name, frame, run.truth.index_fill(0, torch.arange(len(run))[start:], torch.nan))


def episode(kind: Kind, seed: int, clips: Sequence[Run]) -> Run:
    """A random run of that `kind`."""
    random = np.random.default_rng(seed)
    if kind == "puppet":
        return puppet_run(seed, clips, 50)
    if kind == "swapped":
        return swapped(*(excerpt(random, clips, 30) for _ in range(2)), int(random.integers(6, 15)))
    if kind != "cut":
        return excerpt(random, clips, 100 if kind == "real" else 40)
    while True:
        run, other = (excerpt(random, clips, 3 * CUT_START) for _ in range(2))
        if min(len(run), len(other)) > 1.5 * CUT_START and run.truth.isfinite().all():
            return cut_away(run, other, int(random.integers(CUT_START)))


def collect(clips: Sequence[Run], batches: dict[Kind, int], seed: int, **settings: Any) -> Examples:
    """The examples of so many `batches` of 32 episodes of each kind, by a `Teacher` with `settings`."""

    def watch(task: tuple[int, Kind]) -> Examples:
        own, kind = 1000 * seed + task[0], task[1]
        runs = [episode(kind, 32 * own + index, clips) for index in range(32)]
        return Teacher(kind=kind, **settings).watch(runs, own)

    return joined(in_parallel(watch, list(enumerate(kind for kind in batches for _ in range(batches[kind])))))
