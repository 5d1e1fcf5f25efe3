"""A data set's folds under one descriptor. They wait on disk, so that memory holds only those in use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazesim.data.face_sets.pairs import FaceSet
from gazesim.data.frames import as_frame
from gazesim.errors import InputError
from gazesim.evaluation.distributed import map_shared
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.reading.stills import describe_stills, describe_with_pose
from gazesim.similarity import Background, Clips


class Fold(NamedTuple):
    """One fold's pairs, and its clips as rows of a table of frames. A frame may be in several clips."""

    names: list[str]
    pairs: Tensor  # indices into `names` [P, 2]
    same: Tensor  # [P]
    rows: list[Tensor]  # each clip's frames
    table: Path  # descriptors [T, D]
    pose: Tensor | None  # [T, P]

    def clips(self, device: torch.device, most: int | None = None) -> Clips:
        """The clips, thinned evenly to at `most` so many frames each."""
        rows = [each[:: -(-len(each) // (most or len(each)))] for each in self.rows]
        index = torch.cat(rows)
        features = torch.from_numpy(np.load(self.table, mmap_mode="r")[index.numpy()])
        lengths = torch.tensor([len(each) for each in rows])
        return Clips(features, lengths, None if self.pose is None else self.pose[index]).to(device)

    def background(self, device: torch.device) -> Background:
        """Every frame, once."""
        pose = None if self.pose is None else self.pose.to(device)
        return Background(torch.from_numpy(np.load(self.table)).to(device), pose)


def describe_fold(dataset: FaceSet, fold: int, source: str | Descriptor, table: Path) -> Fold:
    """Read the stored descriptors that `source` names, or compute its own, into the file `table`."""
    names = dataset.clips(fold)
    blocks = map_shared(lambda keys: [_describe(dataset, key, source) for key in keys], dataset.blocks(names))
    features, poses = zip(*blocks, strict=True)
    if len(sizes := {each.shape[1] for each in features}) > 1:
        raise InputError(f"The descriptors of fold {fold} differ in length: {sorted(sizes)}.")
    np.save(table, torch.cat(features).numpy())
    rows = [torch.from_numpy(each) for each in dataset.rows(names, [len(each) for each in features])]
    places = {name: place for place, name in enumerate(names)}
    own = [pair for pair in dataset.pairs if pair.fold == fold]
    pairs = torch.tensor([[places[pair.first], places[pair.second]] for pair in own])
    same = torch.tensor([pair.same for pair in own])
    return Fold(names, pairs, same, rows, table, None if poses[0] is None else torch.cat(poses))


def clip_images(dataset: FaceSet, clip: str) -> Tensor:
    """A clip's faces, as uint8 [T, H, W, 3]."""
    blocks = [dataset.read(key, None).values for key in dataset.blocks([clip])]
    return _as_images(np.concatenate(blocks)[dataset.rows([clip], [len(each) for each in blocks])[0]])


def _describe(dataset: FaceSet, key: Any, source: str | Descriptor) -> tuple[Tensor, Tensor | None]:
    stored = source if isinstance(source, str) else None
    values, given = dataset.read(key, stored, margin=not isinstance(source, str) and source.aligned)
    pose = None if given is None else torch.from_numpy(given.astype(np.float32))
    if isinstance(source, str):
        return torch.from_numpy(values.astype(np.float32, copy=False)), pose
    if pose is None and source.aligned:
        features, pose = describe_with_pose(source, _as_images(values))
        return features.cpu(), pose.cpu()
    return describe_stills(source, _as_images(values)).cpu(), pose


def _as_images(images: Sequence[Any] | np.ndarray) -> Tensor:
    return torch.stack([as_frame(image) for image in images])
