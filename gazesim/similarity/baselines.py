"""Table 1's scores that need no background. One side equals two, and distances are negated."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gazesim.errors import InputError
from gazesim.lowlevel import block_size
from gazesim.similarity.base import ClipModels, LinearSimilarity, Similarity
from gazesim.similarity.clips import Clips, gather, similar_lengths

# Dimensions of a clip's subspace. The paper gives none; set-matching work commonly keeps about ten.
SUBSPACE_DIMENSIONS = 10
# An axis with less of a clip's energy than this is rounding, as when frames repeat.
NEGLIGIBLE_ENERGY = 1e-10


class Cosine(LinearSimilarity):
    """The cosine between the clips' mean descriptors."""

    def fit(self, clips: Clips) -> ClipModels:
        return ClipModels(self.probes(clips), clips.means.new_zeros(len(clips)))

    def probes(self, clips: Clips) -> Tensor:
        return normalize(clips.means, dim=1)


class MeanDistance(Similarity):
    """Minus the distance between the clips' mean descriptors."""

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        return -row_distances(clips.means, pairs)[:, None].expand(-1, 2)


def row_distances(table: Tensor, pairs: Tensor) -> Tensor:
    """The distances [P] between the `pairs` [P, 2] of rows of `table` [C, D]."""
    blocks = pairs.split(block_size(2 * table[0].nbytes, pairs.device))
    return torch.cat([gather(table, block).diff(dim=1).norm(dim=2)[:, 0] for block in blocks])


class _FrameDistance(Similarity):
    """Minus the distance between one chosen frame of each clip."""

    @abstractmethod
    def choose(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The two frames [P, 2] that stand for each pair."""

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        return -row_distances(clips.features, self.choose(clips, pairs))[:, None].expand(-1, 2)


class MinDistance(_FrameDistance):
    """The two frames that look most alike."""

    def choose(self, clips: Clips, pairs: Tensor) -> Tensor:
        return _closest_frames(clips, clips.features, pairs)


class NearestPose(_FrameDistance):
    """The two frames that are closest in pose."""

    def choose(self, clips: Clips, pairs: Tensor) -> Tensor:
        return _closest_frames(clips, clips.require_pose().double(), pairs)


class MostFrontal(_FrameDistance):
    """Each clip's frame with the least turn of the head."""

    def choose(self, clips: Clips, pairs: Tensor) -> Tensor:
        by_turn = clips.require_pose().norm(dim=1).argsort(stable=True)
        return by_turn[clips.owner[by_turn].argsort(stable=True)][clips.starts][pairs]


class _SubspaceSimilarity(Similarity):
    """A function of the principal angles between the spans of the clips' leading singular vectors."""

    def __init__(self, dimensions: int = SUBSPACE_DIMENSIONS) -> None:
        if dimensions < 1:
            raise InputError(f"A subspace needs at least one dimension, not {dimensions}.")
        self.dimensions = dimensions

    @abstractmethod
    def from_cosines(self, cosines: Tensor) -> Tensor:
        """The scores [P], from descending `cosines` [P, k], which are zero beyond a clip's rank."""

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        bases = self._bases(clips)
        blocks = pairs.split(block_size(2 * bases[0].nbytes, pairs.device))
        cosines = torch.cat(
            [torch.linalg.svdvals(bases[block[:, 0]] @ bases[block[:, 1]].mT) for block in blocks]
        )
        return self.from_cosines(cosines).to(clips.features.dtype)[:, None].expand(-1, 2)

    def _bases(self, clips: Clips) -> Tensor:
        """Orthonormal rows [C, k, D] in float64, with zero rows where a clip spans fewer dimensions."""
        size = clips.features.shape[1]
        bases = clips.features.new_zeros(len(clips), self.dimensions, size, dtype=torch.float64)
        for group in similar_lengths(clips.lengths, block_size(8 * size, bases.device)):
            index, real = clips.padded(group)
            frames = gather(clips.features, index).double() * real[..., None]
            by_frames = index.shape[1] < size
            energies, vectors = torch.linalg.eigh(frames @ frames.mT if by_frames else frames.mT @ frames)
            energies, axes = energies.flip(1)[:, : self.dimensions], vectors.flip(2).mT[:, : self.dimensions]
            axes = normalize(axes @ frames, dim=2) if by_frames else axes
            bases[group, : axes.shape[1]] = axes * (energies > NEGLIGIBLE_ENERGY * energies[:, :1])[..., None]
        return bases


class CMSM(_SubspaceSimilarity):
    """The largest cosine, which is what the paper lists under this name."""

    def from_cosines(self, cosines: Tensor) -> Tensor:
        return cosines[:, 0]


class Projection(_SubspaceSimilarity):
    """|U1^T U2|_F, the root of the sum of squared cosines."""

    def from_cosines(self, cosines: Tensor) -> Tensor:
        return cosines.norm(dim=1)


class Procrustes(_SubspaceSimilarity):
    """Minus sqrt(2k - 2 sum of cosines). k is fixed, or a short clip would be near every other."""

    def from_cosines(self, cosines: Tensor) -> Tensor:
        return -(2 * self.dimensions - 2 * cosines.sum(1)).clamp(min=0).sqrt()


def _closest_frames(clips: Clips, values: Tensor, pairs: Tensor) -> Tensor:
    """The two frames [P, 2] of each pair whose `values` [T, K] are closest. Ties go to the earlier frames."""
    # One order for a pair and its reverse, so that both break ties alike.
    ordered = pairs.sort(1).values
    frames = torch.empty_like(pairs)
    for group in _pair_groups(clips.lengths[ordered].amax(1), values):
        first, second = (clips.padded(side)[0] for side in ordered[group].T)
        origin = values[first[:, :1]]
        left, right = gather(values, first) - origin, gather(values, second) - origin
        squares = torch.baddbmm(left.square().sum(2)[..., None], left, right.mT, alpha=-2)
        best = squares.add_(right.square().sum(2)[:, None]).flatten(1).argmin(1, keepdim=True)
        frames[group] = torch.cat(
            [first.gather(1, best // second.shape[1]), second.gather(1, best % second.shape[1])], 1
        )
    return frames


def _pair_groups(lengths: Tensor, values: Tensor) -> Iterator[Tensor]:
    for group in similar_lengths(lengths, block_size(2 * values[0].nbytes, values.device)):
        yield from group.split(
            block_size(int(lengths[group].max()) ** 2 * values.element_size(), values.device)
        )
