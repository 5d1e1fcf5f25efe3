"""Using head pose at test time: a distance between clips from which pose and other nuisance are taken out.

SVM-minus sees pose only while it trains, and its paper leaves the rest open. Here a background of known
people teaches how a descriptor moves as one head turns. That is subtracted from every face of the clips being
compared, at its own pose, and faces count for less the further they are turned.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.similarity import Clips, Similarity
from gazesim.similarity.baselines import row_distances
from gazesim.similarity.normalised import MIN_DISTANCE

# Degrees by which angles are divided, so that the terms of pose are about 1 in size.
TURN = 60.0
# A face turned by this many degrees counts 1/e as much as a frontal one. On Pointing'04, 35 to 45 do alike.
RELIABLE_TURN = 42.0
# The power of their distance from the background by which two faces' distance is divided. 0.3 to 1 do alike.
COHORT_POWER = 0.5
# The same for the noise in a mean of few faces, of which the power above already takes out a quarter.
NOISE_POWER = 0.75
# A term of pose that varies by less than the root of this among one person's faces is hardly fitted.
RIDGE = 1e-3
# Directions of variation within a person that are damped, at most.
MAX_DIRECTIONS = 128
TINY = torch.finfo(torch.float32).tiny


class PoseMetric(NamedTuple):
    """A map of descriptors, after which plain distance tells people apart better."""

    limits: Tensor  # [2, 2]: the least and the greatest yaw and pitch that it was fitted on
    effect: Tensor  # [K, D]: how the descriptor moves with each term of pose
    directions: Tensor  # [R, D]: orthonormal directions in which one person's faces still vary
    damping: Tensor  # [R]: the share that is taken off each
    centre: Tensor  # [D]: of the background's people, once corrected
    variance: Tensor  # []: their mean squared distance from it
    noise: Tensor  # []: the mean squared distance of a face from its own person's mean

    @classmethod
    def fit(cls, features: Tensor, pose: Tensor, people: Tensor, shrink: float = 1) -> "PoseMetric":
        """From faces with `features` [N, D] and `pose` [N, 3] in degrees, of the `people` [N].

        The covariance that is whitened gets `shrink` times its mean variance added to every direction.
        """
        people = people.unique(return_inverse=True)[1]
        # Only differences within a person count, so that nobody's looks are blamed on their habitual pose.
        terms, values = _within(_terms(pose).double(), people), _within(features.double(), people)
        gram = terms.T @ terms + RIDGE * len(terms) * torch.eye(terms.shape[1], device=terms.device)
        effect = torch.linalg.solve(gram, terms.T @ values)
        rest = (values - terms @ effect).to(features.dtype)
        variances, directions = _principal_axes(rest)
        sphere = (shrink * rest.square().sum() / rest.shape[1]).clamp(min=TINY)
        damping = 1 - (1 + variances / sphere).rsqrt()
        limits = torch.stack(pose[:, :2].aminmax(dim=0))
        # The last three fields describe corrected faces, so they wait for the first four.
        metric = cls(limits, effect.to(rest.dtype), directions, damping, *rest.new_zeros(3))
        corrected = metric.correct(features, pose)
        known = weighted_means(corrected, reliability(pose), people, int(people.max()) + 1)
        variances, centre = torch.var_mean(known, 0, correction=0)
        noise = (corrected - known[people]).square().sum(-1).mean()
        return metric._replace(centre=centre, variance=variances.sum(), noise=noise)

    def correct(self, features: Tensor, pose: Tensor) -> Tensor:
        """`features` [..., D] as if every face were frontal, with the remaining nuisance damped."""
        # A polynomial means nothing outside the range that it was fitted on.
        frontal = features - _terms(pose[..., :2].clamp(*self.limits)) @ self.effect
        return frontal - (frontal @ self.directions.T * self.damping) @ self.directions

    def scales(self, means: Tensor, counts: Tensor) -> Tensor:
        """What to divide the distances by [N] for corrected `means` [N, D] of `counts` [N] faces each.

        An average-looking face is near everybody, and a mean of many faces is nearer to strangers than one
        photograph is. Both are evened out, so that one threshold serves all.
        """
        remoteness = (means - self.centre).square().sum(-1) + self.variance
        unsteadiness = 1 + self.noise / (counts * self.variance).clamp(min=TINY)
        # Both are squared distances, and each of a pair's two sides takes half.
        return (remoteness**COHORT_POWER * unsteadiness**NOISE_POWER).clamp(min=TINY) ** 0.25


class CentredDistance(Similarity):
    """Minus the log distance between corrected clips' means, over the `metric`'s scales.

    It stands in for a normalised distance where a few known people are all the background that there is.
    """

    def __init__(self, metric: PoseMetric) -> None:
        self.metric = metric

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        scales = self.metric.scales(clips.means, clips.lengths)[pairs].prod(-1)
        return (
            -(row_distances(clips.means, pairs) / scales).clamp(min=MIN_DISTANCE).log()[:, None].expand(-1, 2)
        )


def reliability(pose: Tensor) -> Tensor:
    """The weight [...] of faces with `pose` [..., 3] in a calibrated mean."""
    return (pose[..., :2].clamp(-90, 90) / RELIABLE_TURN).square().sum(-1).neg().exp()


def weighted_means(values: Tensor, weights: Tensor, groups: Tensor, count: int) -> Tensor:
    """The means [count, D] of `values` [N, D] with `weights` [N] in each of `groups` [N]."""
    sums = values.new_zeros(count, values.shape[1]).index_add_(0, groups, values * weights[:, None])
    return sums / weights.new_zeros(count).index_add_(0, groups, weights)[:, None]


def _terms(pose: Tensor) -> Tensor:
    yaw, pitch = (pose[..., :2] / TURN).unbind(-1)
    return torch.stack([yaw, yaw**2, yaw**3, yaw**4, pitch, pitch**2, yaw * pitch, yaw**2 * pitch], -1)


def _within(values: Tensor, people: Tensor) -> Tensor:
    return (
        values - weighted_means(values, values.new_ones(len(values)), people, int(people.max()) + 1)[people]
    )


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Sums of squares [R], largest first, and directions [R, D] of `rows` [N, D]."""
    wide = len(rows) < rows.shape[1]
    squares, vectors = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares, vectors = squares.flip(0)[:MAX_DIRECTIONS], vectors.T.flip(0)[:MAX_DIRECTIONS]
    return squares.clamp(min=0), torch.nn.functional.normalize(vectors @ rows) if wide else vectors
