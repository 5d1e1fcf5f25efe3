"""Image files as one run of frames, which `track` and the face commands read alike."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gazesim.data.frames import as_frame
from gazesim.data.levels import Levels
from gazesim.data.video.pages import PAGED_SUFFIXES, Pages, open_pages, reading
from gazesim.errors import InputError


class Pictures:
    """Every page of `files`, in order. Counts of over 8 bits are scaled alike, by a `sample` of the pages."""

    def __init__(self, files: Sequence[Path], sample: int = 12) -> None:
        self.places: list[tuple[Path, int]] = []
        self.sample, self.damage = sample, None
        for path in files:
            count = 1
            # One bad file in a folder is reported when its turn comes.
            with suppress(*[InputError] * (len(files) > 1)):
                if len(files) == 1 or path.suffix.lower() in PAGED_SUFFIXES:
                    with reading(path), open_pages(path) as pages:
                        count, self.damage = pages.count, self.damage or pages.damage
            self.places += [(path, page) for page in range(count)]

    def loaders(self, indices: Iterable[int]) -> Generator[Callable[[], Tensor], None, None]:
        """For each of the frames `indices`, a function that gives its uint8 RGB, until the next is taken."""
        with closing(self._raw_loaders(indices)) as loaders:
            yield from (partial(self._as_bytes, load) for load in loaders)

    def _raw_loaders(
        self, indices: Iterable[int]
    ) -> Generator[Callable[[], tuple[Tensor, bool]], None, None]:
        def load(path: Path, page: int, opened: list[Pages], stack: ExitStack) -> tuple[Tensor, bool]:
            with reading(path):
                opened[:] = opened or [stack.enter_context(open_pages(path))]
                return opened[0].read(page), opened[0].stained

        for path, places in groupby((self.places[index] for index in indices), lambda place: place[0]):
            with ExitStack() as stack:
                opened: list[Pages] = []
                yield from (partial(load, path, page, opened, stack) for _, page in places)

    def _as_bytes(self, load: Callable[[], tuple[Tensor, bool]]) -> Tensor:
        picture, stained = load()
        parts = _parts(picture, stained)
        if picture.dtype not in (torch.uint8, torch.bool):
            levels = self._levels if len(self._levels) == len(parts) else [Levels.of([own]) for own in parts]
            parts = [own(part) for own, part in zip(levels, parts, strict=True)]
        if len(parts) == 1:
            return as_frame(parts[0])
        # As microscopists show them: two channels in magenta and green, and more in red, green and blue.
        parts = [*parts, parts[0]] if len(parts) == 2 else parts
        return torch.stack([torch.cat(parts[colour::3], -1).amax(-1) for colour in range(3)], -1)

    @cached_property
    def _levels(self) -> list[Levels]:
        spans = []
        indices = np.unique(np.linspace(0, len(self.places) - 1, self.sample).round().astype(int))
        for load in self._raw_loaders(indices):
            with suppress(InputError):
                picture, stained = load()
                if picture.dtype != torch.uint8:
                    spans.append(_parts(picture, stained))
        return [Levels.of(channel) for channel in zip(*spans, strict=False)]


def _parts(picture: Tensor, stained: bool) -> list[Tensor]:
    """What is scaled as one: each stained channel, or the colours without any alpha."""
    return [*picture.split(1, -1)] if stained else [picture[..., : 3 if picture.shape[-1] > 2 else 1]]


def read_image(path: Path) -> Tensor:
    """A photograph, or the first page of a stack, as upright uint8 RGB [H, W, 3]."""
    pictures = Pictures([])
    pictures.places = [(path, 0)]
    with closing(pictures.loaders([0])) as loaders:
        return next(loaders)()
