"""From a video, a folder or a photograph to the descriptors of the one person whom it mainly shows."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gazesim.data.frames import as_frame
from gazesim.data.video import Video, read_image
from gazesim.devices import in_float32
from gazesim.errors import InputError
from gazesim.faces.descriptors import CHUNK, Descriptor, Signature
from gazesim.faces.reading.grouping import group_by_person, spread
from gazesim.faces.reading.quality import MIN_WIDTH
from gazesim.faces.reading.tracks import FaceTracker, Sightings
from gazesim.records import map_tensors, take_rows
from gazesim.tracking import Tracker

# Frames a second that are looked at. Neighbouring frames hold nearly the same face.
SAMPLE_RATE = 4
# A header can state any frame rate, so no more frames than this are passed over at first.
MAX_STEP = 15
# The interval doubles after each this many frames, so an hour costs seven times what 30 seconds do.
SAMPLES_PER_DOUBLING = 120
# Images of a folder that are looked at, and faces kept for a clip, both evenly spaced.
MAX_STILLS, MAX_FACES = 48, 64
# Only the largest faces of a frame are described, so that a crowd costs no more than a group.
MAX_PER_FRAME = 8
THUMBNAIL_SIDE = 96

Source = str | Path | np.ndarray | Tensor | Image.Image | Iterable[Any]


class NoFaceError(InputError):
    """A clip shows no face that can be judged."""


@dataclass(frozen=True)
class FaceClip:
    """T views of one person in a clip."""

    name: str
    signature: Signature = field(repr=False)
    features: Tensor = field(repr=False)  # [T, D]
    pose: Tensor = field(repr=False)  # [T, 3]: yaw, pitch and roll in degrees
    frames: Tensor = field(repr=False)  # [T]: the numbers of their frames
    boxes: Tensor = field(repr=False)  # [T, 4]
    thumbnails: Tensor = field(repr=False)  # uint8 [T, S, S, 3]
    skipped: int = 0  # faces that were too small, blurred or covered
    others: int = 0  # other people in the clip
    damage: str | None = None  # what could not be read

    def notes(self) -> list[str]:
        """What a user should know about how the clip was read."""
        notes = [self.damage] if self.damage else []
        if self.skipped:
            notes.append(f"{self.name}: skipped {self.skipped} faces that are too small, blurred or covered.")
        if self.others:
            box = ",".join(f"{value:.0f}" for value in self.boxes[0].tolist())
            notes.append(
                f"{self.name} seems to show {self.others + 1} people. Used the most prominent: "
                f"the face at {box} in frame {int(self.frames[0])}."
            )
        return notes


class _Look(NamedTuple):
    frame: int
    stands_for: int  # frames, up to the next that is looked at
    pixels: Tensor
    sightings: Sightings


class _Views(NamedTuple):
    sightings: Sightings
    frames: Tensor
    prominence: Tensor
    thumbnails: Tensor


class FaceReader:
    """Reads clips with a descriptor, on the device of its face tracker."""

    @in_float32
    def __init__(self, descriptor: Descriptor | None = None, faces: FaceTracker | None = None) -> None:
        self.faces = faces or FaceTracker()
        self.device = self.faces.device
        self.descriptor = (descriptor or Descriptor.preset()).to(self.device)
        self.signature = self.descriptor.signature()

    @classmethod
    def on(cls, device: str | torch.device) -> "FaceReader":
        """The default reader on `device`."""
        return cls(faces=FaceTracker(Tracker(device=device)))

    @torch.no_grad()
    @in_float32
    def read(self, source: Source | FaceClip) -> FaceClip:
        """The most prominent person of a path, an image, or a sequence of images. Raises `NoFaceError`."""
        if isinstance(source, FaceClip):
            source.signature.require(self.signature, source.name)
            return source
        video = Video(source) if isinstance(source, str | Path) else None
        name, problems = str(source) if video else "The clip", list[str]()
        if video and not video.images:
            looks, photographs = self._follow(video), False
        else:
            looks, photographs = self._search(video or _images(source), problems), True
        views, features, skipped = self._describe(looks, photographs)
        if video and video.damage:
            problems.append(video.damage)
        if views is None:
            reason = (
                f"its faces are too small (under {MIN_WIDTH} px), too blurred, covered or turned away"
                if skipped
                else "no face was found"
            )
            raise NoFaceError(" ".join([f"{name} has no usable face: {reason}.", *problems]))

        people = group_by_person(features, views.sightings.targets, views.frames, self.descriptor.reach)
        prominence = torch.zeros_like(views.prominence).index_add_(0, people, views.prominence)
        rows = spread((people == prominence.argmax()).nonzero()[:, 0], MAX_FACES)
        own = take_rows(views, rows)
        return FaceClip(
            name,
            self.signature,
            features[rows],
            own.sightings.pose,
            own.frames,
            own.sightings.boxes,
            own.thumbnails,
            skipped=skipped,
            others=int(people.max()),
            damage=" ".join(problems) or None,
        )

    def _follow(self, video: Video) -> Iterator[_Look]:
        """The tracked faces of a sample of the frames."""
        self.faces.reset(video.pixel_aspect)
        step, due, taken = min(max(round(video.rate / SAMPLE_RATE), 1), MAX_STEP), 0, 0
        for frame in video.frames(step=step):
            if frame.index >= due:
                interval = step << taken // SAMPLES_PER_DOUBLING
                due, taken = frame.index + interval, taken + 1
                followed = self.faces.step(frame.pixels, frame.time, look=True)
                yield _Look(frame.index, interval, followed.pixels, followed.sightings)

    def _search(self, images: Video | list[Any], problems: list[str]) -> Iterator[_Look]:
        """The faces of images that need not follow each other, so each is a track of its own."""
        count, started = len(images.images if isinstance(images, Video) else images), 0
        indices = spread(torch.arange(count), MAX_STILLS).tolist()
        loaders: Iterable[Callable[[], Tensor]]
        if isinstance(images, Video):
            loaders = images.pictures.loaders(indices)
            problems += filter(None, [images.pictures.damage])
        else:
            loaders = (partial(_pixels, images[index]) for index in indices)
        for index, load in zip(indices, loaders, strict=True):
            try:
                pixels = load()
            except InputError as error:
                if count == 1 or not (isinstance(images, Video) or isinstance(images[index], Path)):
                    raise
                problems.append(f"{error}. It was skipped.")
                continue
            pixels = pixels.to(self.device)
            faces = self.faces.detector(pixels)
            targets = started + torch.arange(len(faces.boxes), device=self.device)
            started += len(targets)
            yield _Look(index, 1, pixels, Sightings.of(targets, faces))

    def _describe(self, looks: Iterable[_Look], photographs: bool) -> tuple[_Views | None, Tensor, int]:
        """The clear faces among `looks`, their descriptors, and the number of unclear ones."""
        views, features, waiting, skipped = [], [], [], 0
        for index, interval, pixels, sightings in looks:
            clear = sightings.clear(pixels, self.faces.detector)
            skipped += len(sightings.targets) - len(clear.targets)
            if not len(clear.targets):
                continue
            clear = take_rows(
                clear, clear.windows[:, 2].argsort(descending=True, stable=True)[:MAX_PER_FRAME]
            )
            crops = clear.crops(pixels, self.descriptor.size)
            small = functional.interpolate(crops, THUMBNAIL_SIDE, mode="bilinear").permute(0, 2, 3, 1)
            # Shares of the picture, so that one large photograph does not outweigh several small ones.
            prominence = interval * clear.windows[:, 2].exp() / math.hypot(*pixels.shape[:2])
            # Whom a picture is of tends to be near its middle.
            off_centre = clear.windows[:, :2] / clear.windows.new_tensor(pixels.shape[1::-1]) - 0.5
            prominence = prominence * (-4 * off_centre.square().sum(-1)).exp()
            views.append(
                _Views(clear, torch.full_like(clear.targets, index), prominence, (small * 255).byte())
            )
            waiting.append(crops)
            if sum(map(len, waiting)) >= CHUNK[self.device.type]:
                features.append(self.descriptor(torch.cat(waiting), photographs))
                waiting.clear()
        if waiting:
            features.append(self.descriptor(torch.cat(waiting), photographs))
        if not views:
            return None, torch.zeros(0), skipped
        return map_tensors(lambda *parts: torch.cat(parts), *views), torch.cat(features), skipped


def _pixels(image: Any) -> Tensor:
    return read_image(Path(image)) if isinstance(image, str | Path) else as_frame(image)


def _images(source: Any) -> list[Any]:
    single = isinstance(source, Image.Image) or (isinstance(source, np.ndarray | Tensor) and source.ndim < 4)
    if not single and not isinstance(source, Iterable):
        raise InputError(f"A clip is a path, an image or a sequence of images, not {type(source).__name__}.")
    return [source] if single else list(source)
