"""Clips of any lengths, as one table of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.svm.problem import as_tensor

# Clips that are padded into one batch differ in length by at most this factor, or are all short.
LENGTH_RATIO, SHORT = 1.3, 24


@dataclass(frozen=True, eq=False)
class Clips:
    """C clips, one after another. Treat the tensors as constants: means and matches are cached."""

    features: Tensor  # [T, D]
    lengths: Tensor  # frames in each clip [C]
    pose: Tensor | None = None  # yaw, pitch and roll, or any other nuisance that is zero when frontal [T, P]
    weights: Tensor | None = None  # what each frame counts for in its clip's means [T]

    def __post_init__(self) -> None:
        if self.features.ndim != 2 or len(self.features) != self.lengths.sum() or (self.lengths < 1).any():
            raise InputError(
                "Clips need features [T, D], and lengths of at least one frame that add up to T."
            )
        if self.pose is not None and (self.pose.ndim != 2 or len(self.pose) != len(self.features)):
            raise InputError(
                f"pose must be [{len(self.features)}, P], a row a frame, not {list(self.pose.shape)}."
            )
        for name, values in (("features", self.features), ("pose", self.pose)):
            if values is not None and not (finite := values.detach().sum(1).isfinite()).all():
                raise InputError(
                    f"The {name} of clip {int(self.owner[~finite][0])} hold NaN or infinite values."
                )

    @classmethod
    def of(cls, features: Sequence[Any], poses: Sequence[Any] | None = None) -> "Clips":
        """From one array [T, D] for each clip, and optionally one [T, P]."""
        tables = [as_tensor(each) for each in features]
        if not tables or any(each.ndim != 2 or each.shape[1] != tables[0].shape[1] for each in tables):
            raise InputError("Give one or more clips, each of shape [T, D] with the same D.")
        if poses is not None and [len(each) for each in poses] != [len(each) for each in tables]:
            raise InputError("Each clip needs one pose for each of its frames.")
        joined = torch.cat(tables)
        joined = joined if joined.dtype == torch.float64 else joined.float()
        pose = None if poses is None else torch.cat([as_tensor(each) for each in poses]).to(joined)
        return cls(joined, torch.tensor([len(each) for each in tables], device=joined.device), pose)

    @classmethod
    def join(cls, parts: Sequence["Clips"]) -> "Clips":
        """The clips of all `parts`, with their pose and weights if each part has them."""
        columns = zip(*((own.features, own.lengths, own.pose, own.weights) for own in parts), strict=True)
        return cls(*(None if any(part is None for part in own) else torch.cat(own) for own in columns))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        """Each clip's first frame [C]."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def owner(self) -> Tensor:
        """Each frame's clip [T]."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def means(self) -> Tensor:
        """Each clip's mean descriptor [C, D]."""
        return self.average(self.features)

    def average(self, values: Tensor) -> Tensor:
        """Each clip's mean [C, K] of per-frame `values` [T, K]."""
        if self.weights is None:
            return torch.segment_reduce(values, "mean", lengths=self.lengths)
        weights = self.weights[:, None]
        sums = torch.segment_reduce(torch.cat([values * weights, weights], 1), "sum", lengths=self.lengths)
        return sums[:, :-1] / sums[:, -1:]

    def require_pose(self) -> Tensor:
        """The pose, for a score that cannot do without it."""
        if self.pose is None:
            raise InputError("This similarity needs each frame's head pose, and these clips have none.")
        return self.pose

    def to(self, device: torch.device | str) -> "Clips":
        """The same clips on `device`."""
        extras = (None if own is None else own.to(device) for own in (self.pose, self.weights))
        return Clips(self.features.to(device), self.lengths.to(device), *extras)

    def select(self, index: Tensor) -> "Clips":
        """A copy of the clips at `index` [A], or where it is true [C]."""
        lengths = self.lengths[index]
        moved = (self.starts[index] - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        frames = moved + torch.arange(len(moved), device=moved.device)
        extras = (None if own is None else own[frames] for own in (self.pose, self.weights))
        return Clips(self.features[frames], lengths, *extras)

    def padded(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The frames [A, L] of the clips at `index`, and which are real. Padding repeats the last."""
        lengths = self.lengths[index, None]
        steps = torch.arange(int(lengths.max()), device=lengths.device)
        return self.starts[index, None] + steps.minimum(lengths - 1), steps < lengths


def similar_lengths(lengths: Tensor, frames: int, extra: int = 0) -> Iterator[Tensor]:
    """Indices into `lengths`, in groups that pad to about `frames` frames, counting `extra` more for each."""
    classes = (lengths.clamp(min=SHORT).log() / torch.tensor(LENGTH_RATIO).log()).long()
    for each in classes.unique():
        members = (classes == each).nonzero()[:, 0]
        members = members[lengths[members].argsort(stable=True)]
        yield from members.split(max(frames // (int(lengths[members].max()) + extra), 1))


def gather(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for rows [T, D], by the quicker `index_select`."""
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)
