"""The one interface of every set-to-set score. Higher always means more alike."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.similarity.clips import Clips
from gazesim.svm.problem import as_tensor


class Similarity(ABC):
    """A score between clips. One side is how well a clip fits another's model; two average both ways."""

    @abstractmethod
    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        """For `pairs` [P, 2] of indices: the first's model on the second clip, and the reverse [P, 2]."""

    def score_pairs(self, clips: Clips, pairs: Tensor, one_sided: bool = False) -> Tensor:
        """The scores [P] of `pairs` [P, 2] of indices into `clips`."""
        pairs = as_tensor(pairs, clips.features.device)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.is_floating_point():
            raise InputError(f"pairs must be integers of shape [P, 2], not {list(pairs.shape)}.")
        if ((pairs < 0) | (pairs >= len(clips))).any():
            raise InputError(f"pairs must index the {len(clips)} clips, counting from 0.")
        if not len(pairs):
            return clips.features.new_zeros(0)
        sides = self.sides(clips, pairs.long())
        return sides[:, 0] if one_sided else sides.mean(1)

    def score_all(self, gallery: Clips, probes: Clips, one_sided: bool = False) -> Tensor:
        """The scores [G, Q] of every gallery clip with every probe. One side uses the gallery's models."""
        _check_alike(gallery.features, probes.features)
        both = Clips.join([gallery, probes])
        index = torch.arange(len(both), device=both.lengths.device)
        pairs = torch.cartesian_prod(index[: len(gallery)], index[len(gallery) :])
        return self.score_pairs(both, pairs, one_sided).view(len(gallery), len(probes))


class ClipModels(NamedTuple):
    """One linear model for each clip."""

    weight: Tensor  # [C, D]
    bias: Tensor  # [C]

    def score(self, features: Tensor) -> Tensor:
        """The confidences [C, T] of frames [T, D]. A clip's mean frame gets the mean of its frames'."""
        _check_alike(self.weight, features)
        return torch.addmm(self.bias[:, None], self.weight, features.T)


class LinearSimilarity(Similarity):
    """A score from one linear model for each clip, fitted once however many pairs the clip is in."""

    @abstractmethod
    def fit(self, clips: Clips) -> ClipModels:
        """Each clip's model."""

    def probes(self, clips: Clips) -> Tensor:
        """What the models see of each clip [C, D]."""
        return clips.means

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        used, renumbered = pairs.unique(return_inverse=True)
        clips = clips if len(used) == len(clips) else clips.select(used)
        (weight, bias), probes = self.fit(clips), self.probes(clips)
        # A row of the product costs what a few dozen gathered pairs do, so dense pair lists take the product.
        if len(clips) ** 2 <= 32 * len(pairs):
            return ClipModels(weight, bias).score(probes)[renumbered, renumbered.flip(1)]
        parts = [(weight[part] * probes[part.flip(1)]).sum(2) + bias[part] for part in renumbered.split(256)]
        return torch.cat(parts)

    def score_all(self, gallery: Clips, probes: Clips, one_sided: bool = False) -> Tensor:
        forward = self.fit(gallery).score(self.probes(probes))
        if one_sided:
            return forward
        backward = forward if probes is gallery else self.fit(probes).score(self.probes(gallery))
        return (forward + backward.T) / 2


def _check_alike(first: Tensor, second: Tensor) -> None:
    if first.shape[1] != second.shape[-1]:
        raise InputError(f"Descriptors of {first.shape[1]} and {second.shape[-1]} values cannot be compared.")
