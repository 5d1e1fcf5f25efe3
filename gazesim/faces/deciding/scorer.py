"""The three scores that a background of known people gives a pair of clips."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gazesim.faces.deciding.metric import TURN, PoseMetric, reliability, weighted_means
from gazesim.faces.reading.grouping import spread
from gazesim.similarity import MBGS, Background, Clips, SVMMinus

# Faces on which the metric is fitted, at most. It has far fewer parameters than this many faces have values.
METRIC_FACES = 8000
# Faces and people kept as the background, at most: 25 faces each, and ten times the 250 that a clip matches.
BACKGROUND_FACES, BACKGROUND_PEOPLE = 2500, 100
# Keeps the logarithm finite for a clip that is compared with itself.
MIN_DISTANCE = 1e-6
# Pairs whose means are gathered at once: 30 MB of LBP.
PAIR_BATCH = 2048


class Scorer(NamedTuple):
    """A metric, and S background faces that it has corrected."""

    metric: PoseMetric
    features: Tensor  # [S, D]
    pose: Tensor  # [S, 3], in degrees
    people: Tensor  # [S], numbered from 0

    @classmethod
    def fit(cls, clips: Clips, people: Tensor) -> "Scorer":
        """From `clips` of the `people` [C]."""
        owners, pose = people[clips.owner], pose_of(clips)
        rows = spread(owners.argsort(stable=True), METRIC_FACES)
        metric = PoseMetric.fit(clips.features[rows], pose[rows], owners[rows])
        rows = rows[torch.isin(owners[rows], spread(owners[rows].unique(), BACKGROUND_PEOPLE))]
        rows = spread(rows, BACKGROUND_FACES)
        numbers = owners[rows].unique(return_inverse=True)[1]
        return cls(metric, metric.correct(clips.features[rows], pose[rows]), pose[rows], numbers)

    def without_background(self) -> "Scorer":
        """The metric alone, which holds nobody's face."""
        return Scorer(self.metric, self.features[:0], self.pose[:0], self.people[:0])

    def log_distances(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The logs [P] of the distances between the corrected means of `pairs` [P, 2] of `clips`."""
        used, pairs = pairs.unique(return_inverse=True)
        clips = clips.select(used)
        means = self._means(clips)
        distances = [means[part].diff(dim=1).norm(dim=-1)[:, 0] for part in pairs.split(PAIR_BATCH)]
        scales = self.metric.scales(means, clips.lengths)[pairs].prod(-1)
        return (torch.cat(distances) / scales).clamp(min=MIN_DISTANCE).log()

    def background_scores(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The two-sided MBGS and SVM-minus scores [P, 2] of `pairs` [P, 2] of `clips`.

        Each clip's models leave out the background's nearest person. Users calibrate on the people whom they
        go on to verify, and a model that had its own person among the negatives would refuse them.
        """
        used, pairs = pairs.unique(return_inverse=True)
        clips = clips.select(used)
        pose, means = pose_of(clips), self._means(clips)
        corrected = Clips(self.metric.correct(clips.features, pose), clips.lengths, pose / TURN)
        known = weighted_means(self.features, reliability(self.pose), self.people, int(self.people.max()) + 1)
        nearest = torch.cdist(means, known).argmin(-1)
        models = means.new_zeros(2, len(clips), means.shape[1] + 1)
        for person in nearest.unique():
            others, group = self.people != person, corrected.select(nearest == person)
            background = Background(self.features[others], self.pose[others] / TURN)
            for model, similarity in zip(models, (MBGS, SVMMinus), strict=True):
                model[nearest == person] = torch.column_stack(similarity(background).fit(group))
        sides = models @ functional.pad(means, (0, 1), value=1).T
        return sides[:, pairs, pairs.flip(1)].mean(-1).T

    def _means(self, clips: Clips) -> Tensor:
        pose = pose_of(clips)
        return weighted_means(
            self.metric.correct(clips.features, pose), reliability(pose), clips.owner, len(clips)
        )


def pose_of(clips: Clips) -> Tensor:
    """Yaw, pitch and roll [T, 3]. An angle that the clips lack counts as frontal."""
    pose = clips.features[:, :0] if clips.pose is None else clips.pose
    return functional.pad(pose, (0, 3 - pose.shape[1]))
