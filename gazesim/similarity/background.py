"""The background set, and the frames of it that match a clip (section 3 of Wolf and Levy, 2013).

An exact search of a large background costs far more than the SVM that follows it. So all distances are first
estimated, on the leading principal components and in bfloat16, and only a shortlist is ranked exactly. The
shortlist grows until no estimate outside it comes within the measured error of a frame that was matched.
"""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gazesim.errors import InputError
from gazesim.lowlevel import SHAPE_STEP, batch_size, block_size, has_fast_bfloat16, row_products
from gazesim.similarity.clips import Clips, gather, similar_lengths
from gazesim.svm.problem import as_tensor
from gazesim.svm.rows import pack

# The paper's C: background frames matched to each clip.
MATCHED_FRAMES = 250
# A background of up to this many times the frames to match is searched exactly.
EXACT_UP_TO = 12
# A frame joins the shortlist if its estimate is within this many times the estimates' RMS error of a match.
# On 60,000 real LBP descriptors, 3 found 99.1% of the exact matches and 4.5 found them all.
SAFETY = 5
# Principal components come from this many frames, and are tried in these numbers.
SAMPLE, RANKS = 2048, (128, 256, 384)
# The error in products that dropping components may cause, relative to the products' own spread.
TOLERATED_ERROR = 0.1
# Shortlists are padded to a multiple of this, so that the products come in few shapes.
SHORTLIST_STEP = 4 * SHAPE_STEP


class _Sketch(NamedTuple):
    """The centred background in few dimensions and bits."""

    components: Tensor | None  # [D, R], or None to keep all D
    frames: Tensor  # [S, R]
    offsets: Tensor  # minus half each frame's full squared length, less their mean [S]


class Background:
    """Frames [S, D] of people who are in none of the clips to compare, and optionally their pose [S, P].

    If a clip may be of one of them, `people` [S] says whose each frame is, from 0, or -1 for nobody's. Each
    clip then leaves out the `leave_out` people who are nearest to it, or it would be held against itself.
    """

    def __init__(
        self, features: Tensor, pose: Tensor | None = None, people: Tensor | None = None, leave_out: int = 1
    ) -> None:
        features = as_tensor(features)
        if features.ndim != 2 or not len(features):
            raise InputError(f"A background is one or more frames [S, D], not {list(features.shape)}.")
        features = features if features.dtype == torch.float64 else features.float()
        self.features, self.pose = features, None if pose is None else as_tensor(pose).to(features)
        self.frames = Clips(features, torch.tensor([len(features)], device=features.device), self.pose)
        self.people = torch.full_like(self.frames.owner, -1) if people is None else people
        self.leave_out = min(leave_out, int(self.people.max()) + 1)
        self._matches: WeakKeyDictionary[Clips, dict[int, Tensor]] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def mean(self) -> Tensor:
        """The mean frame [D]."""
        return self.features.mean(0)

    def check(self, clips: Clips) -> None:
        """Refuse clips that were described in another way."""
        ours, theirs = ((each.shape[1], each.dtype, each.device) for each in (self.features, clips.features))
        if ours != theirs:
            raise InputError(
                f"The background's descriptors are {ours} in size, type and device; the clips' {theirs}."
            )

    def distances(self, clips: Clips) -> Tensor:
        """From each clip's mean [C, K] to each person's, and then to each of nobody's frames."""
        distances = torch.cdist(clips.means, torch.cat([self._person_means, self.features[self.people < 0]]))
        return distances.scatter(1, self._left_out(clips), torch.inf)

    @torch.no_grad()
    def match(self, clips: Clips, count: int = MATCHED_FRAMES) -> Tensor:
        """Each clip's matched frames [C, count]: every frame's nearest, then second nearest, without repeats.

        A background of fewer frames is matched whole. The result is remembered for as long as `clips` lives.
        """
        self.check(clips)
        if count < 1:
            raise InputError(f"A clip must be matched to at least one background frame, not {count}.")
        sizes = self.people[self.people >= 0].bincount(minlength=1)
        count, known = (
            min(count, len(self) - int(sizes.topk(self.leave_out).values.sum())),
            self._matches.setdefault(clips, {}),
        )
        if count not in known:
            matches = clips.lengths.new_empty(len(clips), count)
            exact, left_out = self.leave_out or len(self) <= EXACT_UP_TO * count, self._left_out(clips)
            frames = batch_size(32 * (len(self) + self.features.shape[1]), matches.device)
            with torch.autocast(matches.device.type, enabled=False):
                for group in similar_lengths(clips.lengths, frames, extra=0 if exact else count):
                    queries = gather(clips.features, clips.padded(group)[0]).sub_(self.mean)
                    if exact:
                        barred = (self.people == left_out[group, :, None]).any(1)
                        matches[group] = self._search_all(queries, count, barred)
                    else:
                        matches[group] = self._search_shortlist(queries, count)
            known[count] = matches
        return known[count]

    @cached_property
    def _person_means(self) -> Tensor:
        members = self.people == torch.arange(int(self.people.max()) + 1, device=self.people.device)[:, None]
        return normalize(members.to(self.features), 1) @ self.features

    def _left_out(self, clips: Clips) -> Tensor:
        return torch.cdist(clips.means, self._person_means).topk(self.leave_out, largest=False).indices

    @cached_property
    def _offsets(self) -> Tensor:
        # Nearness is q . b - |b|^2 / 2 about the mean, which orders the frames b as their distance from q
        # does.
        blocks = self.features.split(block_size(self.features[0].nbytes, self.features.device))
        halves = torch.cat([(block - self.mean).square().sum(1) for block in blocks]) / 2
        return halves.mean() - halves

    @cached_property
    def _sketch(self) -> _Sketch:
        device, size = self.features.device, self.features.shape[1]
        components = None
        if size > 2 * RANKS[0]:
            components = _leading_components(self.features[:: max(len(self) // SAMPLE, 1)] - self.mean)
        dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
        components = None if components is None else components.to(dtype)
        blocks = self.features.split(block_size(self.features[0].nbytes, device))
        frames = torch.cat([_project((block - self.mean).to(dtype), components) for block in blocks])
        return _Sketch(components, frames, self._offsets.to(dtype))

    def _search_all(self, queries: Tensor, count: int, barred: Tensor) -> Tensor:
        products = row_products(queries.flatten(0, 1)[None], (self.features - self.mean)[None])
        offsets = self._offsets.masked_fill(barred[:, None], -torch.inf)
        return _merge(products.view(*queries.shape[:2], -1) + offsets, count)[0]

    def _search_shortlist(self, queries: Tensor, count: int) -> Tensor:
        components, frames, offsets = self._sketch
        flat = _project(queries.flatten(0, 1).to(frames.dtype), components)
        estimates = torch.addmm(offsets, flat, frames.T).unflatten(0, queries.shape[:2])
        listed = torch.zeros(len(queries), len(self), dtype=torch.bool, device=queries.device)
        shortlist, nearness = listed[:, :0].long(), queries[..., :0]
        excess = _greatest_excess(estimates, estimates.amax(2))
        fresh = listed.scatter(1, excess.topk(2 * count).indices, True)
        while True:
            listed |= fresh
            index, real = pack(fresh, SHORTLIST_STEP)
            exact = (
                row_products(queries, gather(self.features, index).sub_(self.mean))
                + self._offsets[index][:, None]
            )
            if not shortlist.numel():
                errors = (exact - estimates.gather(2, index[:, None].expand_as(exact)))[..., : 2 * count]
                allowance = SAFETY * errors.square().mean(2).sqrt()
            shortlist = torch.cat([shortlist, index], 1)
            nearness = torch.cat([nearness, exact.masked_fill_(~real[:, None], -torch.inf)], 2)
            chosen, levels = _merge(nearness, count)
            excess = _greatest_excess(estimates, levels - allowance).masked_fill_(listed, -torch.inf)
            suspects = excess.topk(min(2 * shortlist.shape[1], len(self)))
            fresh = torch.zeros_like(listed).scatter_(1, suspects.indices, suspects.values > 0)
            if not fresh.any():
                return shortlist.gather(1, chosen)


def _merge(nearness: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The matches [A, count] among candidates [A, L, K], and each frame's last nearness used [A, L]."""
    clips, length, candidates = nearness.shape
    # Frames that differ share few neighbours, so a shallow ranking is often enough.
    for depth in (max(count // 4, 1), count):
        ranked = nearness.topk(depth)
        turns = torch.arange(depth * length, device=nearness.device).expand(clips, -1)
        first = turns.new_full((clips, candidates), depth * length)
        chosen = first.scatter_reduce_(1, ranked.indices.mT.flatten(1), turns, "amin").topk(
            count, largest=False
        )
        if (chosen.values < depth * length).all():
            break
    last_rank = (chosen.values[:, -1:, None] // length).expand(-1, length, 1)
    return chosen.indices, ranked.values.gather(2, last_rank)[..., 0]


def _greatest_excess(estimates: Tensor, levels: Tensor) -> Tensor:
    """By how much [A, S] a background frame's estimates [A, L, S] exceed the `levels` [A, L] at best."""
    step = block_size(4 * estimates[:, 0].nbytes, estimates.device)
    best = torch.full_like(estimates[:, 0], -torch.inf)
    for block, level in zip(estimates.split(step, 1), levels.to(estimates.dtype).split(step, 1), strict=True):
        best = best.maximum((block - level[..., None]).amax(1))
    return best.float()


def _project(frames: Tensor, components: Tensor | None) -> Tensor:
    return frames if components is None else frames @ components


def _leading_components(sample: Tensor) -> Tensor | None:
    """The fewest principal axes [D, R] that keep the products of centred frames, if few will do."""
    sample = sample.float() / sample.abs().max().clamp(min=torch.finfo(torch.float32).tiny).float()
    ranks = [rank for rank in RANKS if 2 * rank < min(sample.shape)]
    if not ranks:
        return None
    # Subspace iteration, started from frames so that it needs no random numbers.
    axes = sample[:: len(sample) // ranks[-1]][: ranks[-1]].T
    for _ in range(2):
        axes = torch.linalg.qr(sample.T @ (sample @ axes)).Q
    coordinates = sample @ axes
    axes = axes @ torch.linalg.eigh(coordinates.T @ coordinates).eigenvectors.flip(1)
    first, second = sample[: len(sample) // 2][:256], sample[len(sample) // 2 :][-256:]
    products = first @ second.T
    for rank in ranks:
        kept = axes[:, :rank]
        if (products - (first @ kept) @ (second @ kept).T).norm() <= TOLERATED_ERROR * products.norm():
            return kept.contiguous()
    return None
