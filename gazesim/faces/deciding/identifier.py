"""Naming the people of a gallery in a video as it plays."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.data.video import Video, VideoFrame
from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip, FaceReader, Source
from gazesim.faces.deciding.calibration import Calibration
from gazesim.faces.deciding.gallery import Gallery
from gazesim.faces.deciding.metric import reliability, weighted_means
from gazesim.faces.deciding.thresholds import gallery_threshold
from gazesim.faces.deciding.verifier import open_calibration, own_threshold
from gazesim.faces.descriptors import FALSE_ACCEPT_RATE
from gazesim.faces.reading.tracks import FaceFrame
from gazesim.records import put_rows, take_rows
from gazesim.threads import prefetch

# The share of a track's evidence that outlives each new view: about the last four seconds count.
MEMORY = 0.95
# An SVM's margins are at 1 and -1. On Pointing'04 a veto below this turns away as many strangers as one below
# 0 does, and less than half as many of the enrolled.
MIN_CONFIDENCE = -0.25
# Seconds for which a person may go unnamed within one appearance.
MAX_GAP = 0.5


class Identity(NamedTuple):
    """One face in one frame."""

    target: int  # its track's number
    name: str | None  # None for a stranger, and for a face that has not been seen clearly
    score: float | None  # against the named person, or else the nearest; None until seen clearly
    box: list[float]  # x, y, w, h


class _Evidence(NamedTuple):
    """Running sums over the views of each of B tracks, and what they say."""

    target: Tensor  # [B]
    views: Tensor  # [B]
    weight: Tensor  # [B]
    total: Tensor  # [B, 2, D]: of the descriptors as they are, and as the calibration corrects them
    person: Tensor  # [B]: -1 for nobody
    score: Tensor  # [B]


class Identifier:
    """Scores each tracked face against `gallery`, as it was when this was made, view by view.

    A face gets a name when its running mean is near enough to that person's, unless their one-sided SVM-minus
    model takes it for background. Among several such people the model's confidence decides. The threshold
    tightens as the gallery grows, because each person is one more chance of naming a stranger.
    """

    def __init__(
        self,
        gallery: Gallery | str | Path,
        calibration: Calibration | str | Path | None = None,
        reader: FaceReader | None = None,
    ) -> None:
        gallery = gallery if isinstance(gallery, Gallery) else Gallery(gallery)
        self.names, _, roster, signature = gallery.load()
        if not self.names:
            raise InputError(f"Nobody is enrolled in {gallery.path}: add people with `gazesim gallery add`.")
        self.reader = reader or gallery.reader
        signature.require(self.reader.signature, gallery.path)
        self.calibration = fitted = open_calibration(calibration, self.reader)
        roster, people = roster.to(self.reader.device), len(self.names)
        if fitted:
            self.threshold = gallery_threshold(fitted.plain_threshold, fitted.far, people, fitted.log_spread)
        else:
            self.threshold = gallery_threshold(own_threshold(self.reader), FALSE_ACCEPT_RATE, people)
        self._means = weighted_means(*self._corrected(roster.features, roster.pose), roster.owners, people)
        self._scales = self._scales_of(self._means, roster.owners.bincount().float())
        self._weight, self._bias = roster.weight, roster.bias
        self.reset()

    def reset(self) -> None:
        """Start on a new video."""
        self.reader.faces.reset()
        self._evidence = self._blank(torch.zeros(0, dtype=torch.long, device=self.reader.device))

    def identify(self, source: Source | FaceClip) -> tuple[str | None, float]:
        """The name, or None, and the score of a clip's most prominent person, from the whole clip at once."""
        clip = self.reader.read(source)
        corrected, weights = self._corrected(clip.features, clip.pose)
        means = weights / weights.sum() @ torch.stack([clip.features, corrected])
        person, score = self._match(means[:1], means[1:], weights.new_full((1,), len(weights)))
        return self.names[person] if person >= 0 else None, float(score)

    def run(self, video: Video | str | Path) -> Iterator[tuple[VideoFrame, list[Identity]]]:
        """Each frame of `video`, with who is in it."""
        video = video if isinstance(video, Video) else Video(video)
        self.reset()
        for frame in prefetch(video):
            # The images of a folder need not follow each other, so none is named on the strength of the last.
            yield frame, self.step(frame.pixels, frame.time, look=bool(video.images))

    @torch.no_grad()
    def step(self, frame: Any, time: float, look: bool = False) -> list[Identity]:
        """Who is in the next `frame`, at `time` in seconds. `look` describes its faces even if not due."""
        faces = self.reader.faces.step(frame, time, look)
        old, evidence = self._evidence, self._blank(faces.targets)
        rows, old_rows = ((faces.targets[:, None] == old.target) & ~faces.changed[:, None]).nonzero().T
        self._evidence = evidence = self._observe(put_rows(evidence, rows, take_rows(old, old_rows)), faces)
        if faces.result is None:
            return []
        parts = (evidence.target, evidence.person, evidence.score, faces.result.boxes)
        return list(map(self._identity, *(part[~faces.result.lost].tolist() for part in parts)))

    def _identity(self, target: int, person: int, score: float, box: list[float]) -> Identity:
        name = self.names[person] if person >= 0 else None
        return Identity(target, name, None if math.isnan(score) else score, box)

    def _match(self, means: Tensor, corrected: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """The person [B], or -1, and the score [B] for means [B, D], as they are and as corrected."""
        scales = self._scales_of(corrected, views).outer(self._scales)
        scores = -torch.cdist(corrected, self._means) / scales
        # The model is linear, so its mean confidence over a probe's frames is its confidence in their mean.
        confidence = torch.addmm(self._bias, means, self._weight.T)
        best, person = ((confidence - MIN_CONFIDENCE) * (scores >= self.threshold)).max(-1)
        named = best > 0
        return person.where(named, -1), scores.gather(1, person[:, None])[:, 0].where(named, scores.amax(-1))

    def _observe(self, evidence: _Evidence, faces: FaceFrame) -> _Evidence:
        seen = faces.sightings.clear(faces.pixels)
        if not len(seen.targets):
            return evidence
        descriptor = self.reader.descriptor
        features = descriptor(seen.crops(faces.pixels, descriptor.size))
        corrected, weights = self._corrected(features, seen.pose)
        rows = torch.searchsorted(evidence.target, seen.targets)
        old = take_rows(evidence, rows)
        # A face unlike its track so far is somebody else: after a dissolve, or a tracker that changed faces.
        distances = (features - old.total[:, 0] / old.weight[:, None]).norm(dim=-1)
        kept = MEMORY * (distances <= descriptor.reach)
        weight = kept * old.weight + weights
        both = torch.stack([features, corrected], 1)
        total, views = kept[:, None, None] * old.total + weights[:, None, None] * both, kept * old.views + 1
        means = total / weight[:, None, None]
        answer = self._match(means[:, 0], means[:, 1], views)
        return put_rows(evidence, rows, _Evidence(old.target, views, weight, total, *answer))

    def _scales_of(self, means: Tensor, counts: Tensor) -> Tensor:
        return self.calibration.metric.scales(means, counts) if self.calibration else torch.ones_like(counts)

    def _corrected(self, features: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        if self.calibration is None:
            return features, torch.ones_like(pose[:, 0])
        return self.calibration.metric.correct(features, pose), reliability(pose)

    def _blank(self, targets: Tensor) -> _Evidence:
        zeros = self._means.new_zeros(len(targets))
        total = self._means.new_zeros(len(targets), 2, self._means.shape[1])
        return _Evidence(targets, zeros, zeros, total, torch.full_like(targets, -1), zeros + math.nan)


class Appearances:
    """Collects the time ranges in which each person is named."""

    def __init__(self) -> None:
        self._ranges: dict[str, list[list[float]]] = {}
        self._last: list[list[float]] = []

    def add(self, identities: list[Identity], time: float, duration: float) -> None:
        """Note the next frame, shown from `time` until the one after it, or else for `duration` seconds."""
        for open_range in self._last:
            open_range[1] = time
        self._last = []
        for name in {identity.name for identity in identities if identity.name}:
            ranges = self._ranges.setdefault(name, [])
            if not ranges or time - ranges[-1][1] > MAX_GAP:
                ranges.append([time, time])
            ranges[-1][1] = time + duration
            self._last.append(ranges[-1])

    def ranges(self) -> list[tuple[str, float, float]]:
        """Name, start and end in seconds, by start."""
        found = [(name, start, end) for name, ranges in self._ranges.items() for start, end in ranges]
        return sorted(found, key=lambda entry: (entry[1], entry[0]))
