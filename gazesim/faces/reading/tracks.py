"""Following a video's faces: the detector starts and checks tracks, and the tracker carries them between."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from gazesim.data.cuts import CutDetector
from gazesim.data.frames import Frames, as_frame
from gazesim.data.windows import cut_windows
from gazesim.devices import in_float32
from gazesim.faces.detection import Detections, FaceDetector
from gazesim.faces.reading.alignment import aligned_windows, head_pose
from gazesim.geometry import iou
from gazesim.records import flatten, map_tensors, put_rows, take_rows, unflatten
from gazesim.settings import Changes, Part, describe, setting
from gazesim.tracking import Tracker, TrackResult
from gazesim.tracking.detections import assign

# Timestamps are rounded, so an interval counts as over when this many seconds remain.
TIME_SLACK = 1e-3


class Sightings(NamedTuple):
    """The S faces whose landmarks were found in one frame."""

    targets: Tensor  # [S]: the numbers of their tracks
    boxes: Tensor  # [S, 4]: the detector's x, y, w, h
    windows: Tensor  # [S, 5]: their aligned windows, in square pixels
    pose: Tensor  # [S, 3]: yaw, pitch and roll in degrees

    @classmethod
    def of(cls, targets: Tensor, faces: Detections) -> "Sightings":
        """The sightings of detected `faces`, which belong to the tracks `targets`."""
        windows = aligned_windows(faces.landmarks)
        return cls(targets, faces.boxes, windows, head_pose(faces.landmarks, windows))

    def crops(self, pixels: Tensor, size: int = 150) -> Tensor:
        """The aligned faces [S, 3, size, size], RGB in 0..1, from their frame [H, W, 3]."""
        return cut_windows(pixels, self.windows, size)

    def clear(self, pixels: Tensor, detector: FaceDetector) -> "Sightings":
        """Those that can be judged."""
        return take_rows(self, detector.can_judge(pixels, self.windows))


class FaceFrame(NamedTuple):
    """The B faces being followed in one frame."""

    pixels: Tensor  # [H, W, 3]: the frame, on the tracker's device; with square pixels if it was looked at
    result: TrackResult | None  # None when B is 0
    targets: Tensor  # [B]: each row's track number, counted from 0 and never used again
    changed: Tensor  # [B], bool: the picture changed abruptly here, so it may now be somebody else
    sightings: Sightings  # empty in most frames


class _Tracks(NamedTuple):
    """What is kept beside each of the tracker's slots."""

    number: Tensor  # [B]
    unseen: Tensor  # [B]: seconds since the detector confirmed it
    roll: Tensor  # [B], in radians
    box: Tensor  # [B, 4]: where the thumbnail was taken
    thumbnail: Tensor  # [B, P]
    change: Tensor  # [B]: how much its thumbnail changed in the last frame
    level: Tensor  # [B]: and in the frames before


class FaceRule(Part):
    """When the detector looks, and what it takes to keep a track."""

    look_every: float = setting(0.2, "Seconds between looks at the tracked faces for landmarks.")
    search_every: float = setting(0.6, "Seconds between searches of the whole frame for newcomers.")
    keep_score: float = setting(0.6, "The score that confirms a track: less than a new face needs.", 0, 1)
    drift_overlap: float = setting(
        0.6, "Below this overlap, the track restarts from the detector's box.", 0, 1
    )
    patience: float = setting(1.5, "Seconds for which the tracker alone carries an unconfirmed face.")


class FaceTracker:
    """Follows faces as they come and go: call `step` with each frame and its time in seconds.

    The detector looks and searches as often as `rule` says, and does both at once after a cut, which ends the
    tracks. `detector` and `rule` may be mappings of changes to the defaults.
    """

    def __init__(
        self,
        tracker: Tracker | None = None,
        detector: FaceDetector | Changes | None = None,
        rule: FaceRule | Changes | None = None,
    ) -> None:
        self.tracker = tracker or Tracker()
        self.device = self.tracker.device
        # Not the tracker's own, which lets lively video pass: a missed cut would join two people.
        self._cuts = CutDetector()
        self.detector = (
            detector if isinstance(detector, FaceDetector) else FaceDetector(**detector or {})
        ).to(self.device)
        self.rule = rule if isinstance(rule, FaceRule) else FaceRule(**rule or {})
        self.reset()

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of the detector and the rule, as nested plain values."""
        return {"detector": describe(self.detector), "rule": describe(self.rule)}

    @in_float32
    def reset(self, pixel_aspect: float = 1.0) -> None:
        """Forget the video so far. The next one's pixels are `pixel_aspect` times as wide as high."""
        self._stretch = torch.tensor([max(pixel_aspect, 1), max(1 / pixel_aspect, 1)] * 2, device=self.device)
        self._square = pixel_aspect == 1
        blank = torch.zeros(1, 1, 3, dtype=torch.uint8, device=self.device)
        self._nobody = self.detector.look_closely(blank, torch.zeros(0, 4, device=self.device))
        self._started, self._size = 0, [0, 0]
        self._time = self._looked = self._searched = 0.0
        self._tracks = self._new_tracks(blank, self._nobody.boxes)
        # The whole picture is watched for cuts in the same way as a face.
        self._scene = self._new_tracks(blank, _whole(blank))

    @torch.no_grad()
    @in_float32
    def step(self, frame: Any, time: float, look: bool = False) -> FaceFrame:
        """Follow the faces into the next `frame`. `look` asks for landmarks even if they are not due."""
        pixels = as_frame(frame).to(self.device)
        if list(pixels.shape[:2]) != self._size or time < self._time:
            self._tracks, self._size = take_rows(self._tracks, slice(0)), list(pixels.shape[:2])
            self._looked = self._searched = -math.inf
        self._scene, cut = _watch(self._cuts, self._scene, pixels, _whole(pixels))
        changed = self._carry(pixels, time - self._time, cut)
        self._time = time
        earlier, disturbed = self._tracks.number.where(changed, -1), bool(cut | changed.any())

        sightings, picture = Sightings.of(self._tracks.number[:0], self._nobody), pixels
        search = disturbed or time - self._searched > self.rule.search_every - TIME_SLACK
        if look or search or self._in_doubt() or time - self._looked > self.rule.look_every - TIME_SLACK:
            picture = self._as_shown(pixels)
            sightings = self._detect(pixels, picture, search)
        self._keep(self._tracks.unseen <= self.rule.patience)
        targets = self._tracks.number
        result = self.tracker.result if len(targets) else None
        return FaceFrame(picture, result, targets, torch.isin(targets, earlier), sightings)

    def state(self) -> dict[str, Any]:
        """What `restore` needs besides the tracker's own state, as a JSON value."""
        records = flatten(self._tracks, "tracks") | flatten(self._scene, "scene")
        counters = [self._started, self._size, self._time, self._looked, self._searched]
        return {"counters": counters, **{name: tensor.tolist() for name, tensor in records.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `state()`."""
        self._started, self._size, self._time, self._looked, self._searched = state["counters"]
        like = flatten(self._tracks, "tracks") | flatten(self._scene, "scene")
        tensors = {
            name: own.new_tensor(state[name]).view(len(state[name]), *own.shape[1:])
            for name, own in like.items()
        }
        self._tracks = unflatten(self._tracks, tensors, "tracks")
        self._scene = unflatten(self._scene, tensors, "scene")

    def _carry(self, pixels: Tensor, elapsed: float, cut: Tensor) -> Tensor:
        """Move the tracks, end those that a `cut` replaced, and tell which others [B] changed abruptly."""
        if not len(self._tracks.number):
            return cut[:0]
        tracks, abrupt = _watch(self._cuts, self._tracks, pixels, self.tracker.update(pixels).boxes)
        self._tracks = tracks._replace(unseen=tracks.unseen + elapsed)
        return (abrupt | cut)[self._keep(~(abrupt & cut))]

    def _as_shown(self, pixels: Tensor) -> Tensor:
        if self._square:
            return pixels
        image = pixels.permute(2, 0, 1)[None].float()
        image = interpolate(image, scale_factor=self._stretch.tolist()[1::-1], mode="bilinear")
        return image[0].permute(1, 2, 0).round().byte().contiguous()

    def _in_frame(self, faces: Detections) -> Detections:
        return faces._replace(boxes=faces.boxes / self._stretch)

    def _detect(self, pixels: Tensor, picture: Tensor, search: bool) -> Sightings:
        """Confirm the tracks and, if asked or if one has just gone missing, search for more faces."""
        tracks, boxes = self._tracks, self._boxes()
        faces = self._in_frame(self.detector.look_closely(picture, boxes * self._stretch, tracks.roll))
        found = faces.scores >= self.rule.keep_score
        # Where two tracks have settled on one face, it stays with the one that was nearer.
        rank = iou(boxes, faces.boxes).argsort(stable=True).argsort()
        rivals = (
            (iou(faces.boxes[:, None], faces.boxes) > self.detector.same_face)
            & found
            & (rank > rank[:, None])
        )
        doubled = found & rivals.any(-1)
        found &= ~doubled
        missing = ~found & self._just_seen()
        self._looked = self._time

        new = self._nobody
        if search or missing.any():
            self._searched = self._time
            new = self._in_frame(self.detector(picture, known=faces.boxes[found] * self._stretch))
            rows, matches = assign(iou(boxes[:, None], new.boxes) * ~found[:, None], 0)
            faces, found = put_rows(faces, rows, take_rows(new, matches)), found.index_fill(0, rows, True)
            new = take_rows(new, torch.ones_like(new.scores, dtype=torch.bool).index_fill(0, matches, False))

        sightings = Sightings.of(tracks.number, faces)
        self._confirm(pixels, found, sightings)
        self._keep(found | ~doubled)
        return map_tensors(
            lambda *both: torch.cat(both), take_rows(sightings, found), self._start(pixels, new)
        )

    def _confirm(self, pixels: Tensor, found: Tensor, sightings: Sightings) -> None:
        if not found.any():
            return
        result, tracks = self.tracker.result, self._tracks
        adrift = (
            found & (result.lost | (iou(result.boxes, sightings.boxes) < self.rule.drift_overlap))
        ).nonzero()[:, 0]
        if len(adrift):
            self.tracker.correct(pixels, adrift, sightings.boxes[adrift])
            boxes = self._boxes()
            tracks = tracks._replace(box=boxes, thumbnail=_thumbnails(self._cuts, pixels, boxes))
        roll = torch.where(found, sightings.windows[:, 4], 0)
        self._tracks = tracks._replace(unseen=tracks.unseen * ~found, roll=roll)

    def _start(self, pixels: Tensor, faces: Detections) -> Sightings:
        # New faces are numbered from left to right, which is how people expect to find them in a table.
        faces = take_rows(faces, faces.boxes[:, 0].argsort())
        new = self._new_tracks(pixels, faces.boxes)._replace(roll=aligned_windows(faces.landmarks)[:, 4])
        if len(faces.boxes):
            (self.tracker.add if len(self._tracks.number) else self.tracker.init)(pixels, faces.boxes)
            self._tracks = map_tensors(lambda *both: torch.cat(both), self._tracks, new)
            self._started += len(faces.boxes)
        return Sightings.of(new.number, faces)

    def _new_tracks(self, pixels: Tensor, boxes: Tensor) -> _Tracks:
        zeros = boxes.new_zeros(len(boxes))
        numbers = self._started + torch.arange(len(boxes), device=self.device)
        return _Tracks(numbers, zeros, zeros, boxes, _thumbnails(self._cuts, pixels, boxes), zeros, zeros)

    def _keep(self, kept: Tensor) -> Tensor:
        """Drop the tracks that are not `kept` [B], and return the rows of the others."""
        if len(rows := kept.nonzero()[:, 0]) < len(kept):
            self._tracks = take_rows(self._tracks, rows)
            if len(rows):
                self.tracker.keep(rows)
        return rows

    def _just_seen(self) -> Tensor:
        """Which tracks [B] the latest look confirmed."""
        return self._tracks.unseen <= self._time - self._looked + TIME_SLACK

    def _in_doubt(self) -> bool:
        """Whether a face is changing fast, or the tracker has lost one that was there at the latest look."""
        if not len(self._tracks.number):
            return False
        suspect = self._cuts.is_suspect(self._tracks.change, self._tracks.level)
        return bool((suspect | (self.tracker.result.lost & self._just_seen())).any())

    def _boxes(self) -> Tensor:
        return self.tracker.result.boxes if len(self._tracks.number) else self._nobody.boxes


def _thumbnails(cuts: CutDetector, pixels: Tensor, boxes: Tensor) -> Tensor:
    return cuts.thumbnails(Frames.shared(pixels, len(boxes)), boxes)


def _whole(pixels: Tensor) -> Tensor:
    return torch.tensor([[0.0, 0, pixels.shape[1], pixels.shape[0]]], device=pixels.device)


def _watch(cuts: CutDetector, tracks: _Tracks, pixels: Tensor, boxes: Tensor) -> tuple[_Tracks, Tensor]:
    """`tracks` with the thumbnails of `boxes` [B, 4], and which of them [B] changed abruptly."""
    thumbnail = _thumbnails(cuts, pixels, boxes)
    change = cuts.change(tracks.thumbnail, thumbnail)
    if cuts.is_suspect(change, tracks.level).any():
        # It may be only the box that moved.
        change = change.minimum(cuts.change(tracks.thumbnail, _thumbnails(cuts, pixels, tracks.box)))
    abrupt, level = cuts.is_abrupt(change, tracks.level)
    return tracks._replace(box=boxes, thumbnail=thumbnail, change=change, level=level), abrupt
