"""Naming the people of a gallery in a video: as it plays, or from all that a file shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.data.video import Video, VideoFrame
from gazesim.devices import in_float32
from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip, FaceReader, Source
from gazesim.faces.deciding.calibration import Calibration, as_clips
from gazesim.faces.deciding.gallery import Gallery
from gazesim.faces.deciding.rule import choose_rule, open_calibration
from gazesim.faces.deciding.scorer import Scorer
from gazesim.similarity import Clips
from gazesim.threads import prefetch


class Identity(NamedTuple):
    """One face in one frame."""

    target: int  # its track's number
    name: str | None  # None for a stranger, and for a face that has not been seen clearly
    score: float | None  # against the named person, or else the nearest; None until seen clearly
    box: list[float]  # x, y, w, h


class NamedFrame(NamedTuple):
    """Who is in the frame of that number and time."""

    index: int  # type: ignore[assignment]
    time: float
    faces: list[Identity]


@dataclass(eq=False)
class _Stretch:
    """The frames for which one track shows one person: their views, and who that is taken to be."""

    target: int
    views: list[Tensor] = field(default_factory=list)  # each a descriptor [D], then its pose [3]
    name: str | None = None
    score: float | None = None

    def at(self, box: list[float]) -> Identity:
        return Identity(self.target, self.name, self.score, box)


class Identifier:
    """Scores each tracked face against `gallery`, as it was when this was made.

    A stranger is named at the rate `far` however large the gallery, so the threshold rises with it. The
    `shortlist` people who are nearest get the full score. Live, a name rests on a track's `recent` views.
    """

    @in_float32
    def __init__(
        self,
        gallery: Gallery | str | Path,
        calibration: Calibration | str | Path | None = None,
        reader: FaceReader | None = None,
        far: float | None = None,
        score: str | None = None,
        shortlist: int = 3,
        recent: int = 20,
    ) -> None:
        gallery = gallery if isinstance(gallery, Gallery) else Gallery(gallery)
        self.names, _, faces, signature = gallery.load()
        if not self.names:
            raise InputError(f"Nobody is enrolled in {gallery.path}: add people with `gazesim gallery add`.")
        self.reader, self.shortlist, self.recent = reader or gallery.reader, shortlist, recent
        signature.require(self.reader.signature, gallery.path)
        self.calibration, faces = open_calibration(calibration, self.reader), faces.to(self.reader.device)
        rule = choose_rule(self.reader, self.calibration, far, score)
        if isinstance(rule.scorer, Scorer) and rule.scorer.matches_strangers:
            rule = rule._replace(scorer=rule.scorer.with_people(faces))
        self.rule, self.threshold, self._people = rule, rule.threshold(len(self.names)), faces.clips()
        self._means = self._corrected_means(self._people)
        self.reset()

    def reset(self, pixel_aspect: float = 1.0) -> None:
        """Start on a new video, whose pixels are `pixel_aspect` times as wide as high."""
        self.reader.faces.reset(pixel_aspect)
        self._stretches: dict[int, _Stretch] = {}

    def identify(self, source: Source | FaceClip) -> tuple[str | None, float]:
        """The name, or None, and the score of a clip's most prominent person, from the whole clip at once."""
        return self._match(as_clips([self.reader.read(source)]))[0]

    def step(self, frame: Any, time: float, look: bool = False) -> list[Identity]:
        """Who is in the next `frame`, at `time` in seconds. `look` describes its faces even if not due."""
        shown, seen = self._follow(frame, time, look)
        self._name(seen, self.recent)
        return [stretch.at(box) for stretch, box in shown]

    def review(
        self,
        video: Video | str | Path,
        progress: Callable[[Iterator[VideoFrame]], Iterable[VideoFrame]] = iter,
    ) -> list[NamedFrame]:
        """Who is in each frame of `video`. A track is named from all its frames, the later ones too."""
        video = video if isinstance(video, Video) else Video(video)
        self.reset(video.pixel_aspect)
        frames, running = [], list[_Stretch]()
        for frame in progress(prefetch(video)):
            # The images of a folder need not follow each other, so each is looked at.
            shown = self._follow(frame.pixels, frame.time, look=bool(video.images))[0]
            frames.append((frame.index, frame.time, shown))
            self._close([own for own in running if own is not self._stretches.get(own.target)])
            running = list(self._stretches.values())
        self._close(running)
        return [NamedFrame(index, time, [own.at(box) for own, box in shown]) for index, time, shown in frames]

    def run(self, video: Video | str | Path) -> Iterator[tuple[VideoFrame, list[Identity]]]:
        """Each frame of `video`, with who `review` finds in it. The first comes once all have been seen."""
        video = video if isinstance(video, Video) else Video(video)
        named = self.review(video)
        return ((frame, own.faces) for frame, own in zip(prefetch(video), named, strict=False))

    @torch.no_grad()
    @in_float32
    def _follow(
        self, frame: Any, time: float, look: bool
    ) -> tuple[list[tuple[_Stretch, list[float]]], list[_Stretch]]:
        """The stretches that the next frame shows, with their boxes, and those of which it gave a view."""
        descriptor, faces = self.reader.descriptor, self.reader.faces.step(frame, time, look)
        self._stretches = stretches = {
            target: _Stretch(target) if changed else self._stretches.get(target, _Stretch(target))
            for target, changed in zip(faces.targets.tolist(), faces.changed.tolist(), strict=True)
        }
        seen = faces.sightings.clear(faces.pixels, self.reader.faces.detector)
        if targets := seen.targets.tolist():
            described = torch.cat(
                [descriptor(seen.crops(faces.pixels, descriptor.size), look), seen.pose], -1
            )
            for target, view in zip(targets, described, strict=True):
                # A face unlike its track so far is somebody else: after a dissolve, or a change of face.
                last = stretches[target].views[-self.recent :]
                if last and (torch.stack(last).mean(0) - view)[:-3].norm() > descriptor.reach:
                    stretches[target] = _Stretch(target)
                (views := stretches[target].views).append(view)
                if len(views) > 5 * self.recent:
                    del views[: -self.recent : 2]
        rows = (
            zip(faces.result.boxes.tolist(), faces.result.lost.tolist(), strict=True) if faces.result else []
        )
        shown = [(own, box) for own, (box, lost) in zip(stretches.values(), rows, strict=True) if not lost]
        return shown, [stretches[target] for target in targets]

    def _close(self, stretches: Sequence[_Stretch]) -> None:
        self._name([own for own in stretches if own.views], 0)
        for own in stretches:
            own.views.clear()

    def _name(self, stretches: Sequence[_Stretch], last: int) -> None:
        """Name each stretch by its `last` views, or by all for 0."""
        if stretches:
            views = [torch.stack(own.views[-last:]) for own in stretches]
            probes = Clips.of([own[:, :-3] for own in views], [own[:, -3:] for own in views])
            for own, answer in zip(stretches, self._match(probes), strict=True):
                own.name, own.score = answer

    @torch.no_grad()
    @in_float32
    def _match(self, probes: Clips) -> list[tuple[str | None, float]]:
        distances = torch.cdist(self._corrected_means(probes), self._means)
        nearest = distances.topk(min(self.shortlist, len(self.names)), largest=False).indices
        listed, rows = nearest.unique(return_inverse=True)
        own = len(listed) + torch.arange(len(probes), device=rows.device)
        pairs = torch.stack([rows, own[:, None].expand_as(rows)], -1).flatten(0, 1)
        scores = self.rule.scorer.score_pairs(Clips.join([self._people.select(listed), probes]), pairs)
        scores, best = scores.view_as(rows).max(-1, keepdim=True)
        answers = zip(nearest.gather(1, best)[:, 0].tolist(), scores[:, 0].tolist(), strict=True)
        return [(self.names[person] if score >= self.threshold else None, score) for person, score in answers]

    def _corrected_means(self, clips: Clips) -> Tensor:
        return (self.rule.scorer.corrected(clips) if isinstance(self.rule.scorer, Scorer) else clips).means


def appearances(
    frames: Sequence[NamedFrame], duration: float, gap: float = 0.5
) -> list[tuple[str, float, float]]:
    """Who is named from when until when, in seconds, by start.

    A frame lasts until the next, and the last for `duration`. Gaps of up to `gap` seconds are bridged.
    """
    ranges: dict[str, list[list[float]]] = {}
    ends = [frame.time for frame in frames[1:]] + [frame.time + duration for frame in frames[-1:]]
    for frame, end in zip(frames, ends, strict=True):
        for name in {face.name for face in frame.faces if face.name}:
            own = ranges.setdefault(name, [])
            if not own or frame.time - own[-1][1] > gap:
                own.append([frame.time, end])
            own[-1][1] = end
    found = [(name, start, end) for name, own in ranges.items() for start, end in own]
    return sorted(found, key=lambda entry: (entry[1], entry[0]))
