"""Fit the background that ships with gazesim, and how strangers score against it.

    python -m scripts.fit_background --data DATA

Its faces are centres of clusters of the fitting half of FairFace, as photographed and also masked, shaded,
blurred and upside down. Strangers' scores come from within each of FairFace's groups, under a background that
left them out, and from the fitting half of LFW in clips of one and five photographs. The strictest is kept.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.harness import argument_parser
from benchmarks.wild_faces import FITTING, Described, describe, fairface, lfw, pairs_of
from gazesim.data.frames import as_frame
from gazesim.faces import FaceReader
from gazesim.faces.deciding.faces import NOBODY, Faces
from gazesim.faces.deciding.metric import PoseMetric, weighted_means
from gazesim.faces.deciding.scorer import MEMBERS, SCORES, Scorer
from gazesim.faces.deciding.shipped import Shipped
from gazesim.faces.deciding.strangers import DEFAULT_RATE, Strangers
from gazesim.records import take_rows
from scripts.disguises import blurred, in_sunglasses, masked

DISGUISES = [
    lambda crop, random: in_sunglasses(masked(crop, random), random),
    masked,
    in_sunglasses,
    blurred,
    lambda crop, random: crop.rotate(180),
]


def disguised(reader: FaceReader, faces: Described) -> Tensor:
    """The descriptor [N, D] of each face under one of the disguises."""
    random = np.random.default_rng(0)
    crops = [
        as_frame(DISGUISES[row % len(DISGUISES)](Image.fromarray(crop.numpy()), random))
        for row, crop in enumerate(faces.thumbnails)
    ]
    return reader.descriptor(torch.stack(crops).permute(0, 3, 1, 2) / 255, photographs=True)


def centres(features: Tensor, pose: Tensor, metric: PoseMetric, each: int, fewest: int = 4) -> Faces:
    """The means of clusters of about `each` faces. One of under `fewest` would be too like somebody."""
    count = len(features) // each
    clusters = KMeans(count, n_init=3, random_state=0).fit_predict(metric.correct(features, pose))
    labels, ones = torch.from_numpy(clusters).long(), torch.ones(len(pose))
    means = [weighted_means(values, ones, labels, count) for values in (features, pose)]
    return take_rows(Faces(*means, torch.full((count,), NOBODY)), labels.bincount() >= fewest)


def background(features: Tensor, covered: Tensor, pose: Tensor, score: str) -> Scorer:
    """The base of a `Shipped`. Its metric only whitens a little: FairFace has one face a person."""
    features, covered = normalize(features), normalize(covered)
    metric = PoseMetric.fit(features, 0 * pose, torch.zeros(len(pose)), shrink=5)
    faces = centres(features, pose, metric, 7).joined(centres(covered, pose, metric, 20))
    return Scorer(score, metric, faces, matched=100, cost=20, unit_length=True)


def tail(scores: Tensor, rates: tuple[float, ...] = (0.03, 0.01, 0.003, 0.001)) -> Strangers:
    """The normal law through the upper quantiles of `scores`, which steadies the rarest of them."""
    levels = 1 - torch.tensor(rates)
    deviation, mean = np.polyfit(torch.special.ndtri(levels), scores.quantile(levels), 1)
    return Strangers(float(mean), float(deviation))


def wrong_pairs(
    shipped: Shipped, fair: Described, covered: Tensor, known: Described, folds: int = 3
) -> Iterator[Tensor]:
    """For each set of strangers, the plain distance's and the stack's members' scores [P, 4]."""

    def scores(own: Shipped, faces: Described, lengths: tuple[int, int]) -> tuple[Tensor, Tensor]:
        clips, pairs, same, groups = pairs_of(faces, *lengths)
        members = own.scorer().member_scores(clips, pairs[~same])
        return torch.column_stack([own.scorer("distance").score_pairs(clips, pairs[~same]), members]), groups[
            ~same
        ]

    parts = []
    for fold in range(folds):
        held = torch.arange(len(covered)) % folds == fold
        base = background(fair.features[~held], covered[~held], fair.pose[~held], "normalised")
        parts.append(scores(shipped._replace(base=base), take_rows(fair, held), (1, 1)))
    within, groups = map(torch.cat, zip(*parts, strict=True))
    yield from (within[groups == group] for group in fair.groups.unique())
    yield from (scores(shipped, known, lengths)[0] for lengths in [(1, 1), (1, 5), (5, 5)])


def fit(
    reader: FaceReader,
    fair: Described,
    known: Described,
    shares: tuple[float, ...] = (0.7, 0.15, 0.15),
    margin: float = 0.8,
) -> Shipped:
    """The background, with a stack whose members have those `shares` of the say.

    Rates measured on so few people are uncertain, so thresholds aim at the share `margin` of theirs.
    """
    covered = disguised(reader, fair)
    shipped = Shipped(background(fair.features, covered, fair.pose, "stacked"), {}, reader.signature)
    sets = list(wrong_pairs(shipped, fair, covered, known))
    deviation, mean = torch.std_mean(torch.cat(sets[:-3])[:, 1:], 0)
    weight = torch.tensor(shares) / deviation
    stack, strangers = torch.cat([weight, -weight[None] @ mean]), {}
    sets = [torch.column_stack([own, own[:, 1 : 1 + len(MEMBERS)] @ weight + stack[-1]]) for own in sets]
    for column, score in enumerate(SCORES):
        laws = [tail(own[:, column]) for own in sets]
        law = Strangers.strictest(laws, DEFAULT_RATE)
        strangers[score] = Strangers.through(
            law.threshold(margin * DEFAULT_RATE), DEFAULT_RATE, law.deviation
        )
        print(f"# {score}: thresholds of each set", *(f"{own.threshold(DEFAULT_RATE):.3f}" for own in laws))
    return Shipped(replace(shipped.base, stack=stack), strangers, reader.signature)


if __name__ == "__main__":
    data, reader = argument_parser(__doc__).parse_args().data, FaceReader()
    with torch.no_grad():
        fit(reader, *(describe(reader, photographs(data, FITTING)) for photographs in (fairface, lfw))).save()
