"""That the face score is SVM-minus where it says so: what it decides does not move with pose."""

import torch

from gazesim.faces.deciding.faces import Faces
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.scorer import Scorer
from gazesim.similarity import Clips


def test_svm_minus_moves_less_with_pose_than_mbgs():
    # Descriptors move with yaw, and the first person looks one way and the rest the other.
    generator, people = torch.Generator().manual_seed(0), torch.arange(6).repeat_interleave(16)
    pose = torch.randn(len(people), 3, generator=generator) * torch.tensor([15, 1, 1])
    pose[:, 0] += torch.where(people == 0, 30, -30)
    features = 0.1 * torch.randn(6, 24, generator=generator)[people]
    features += 0.01 * torch.randn(features.shape, generator=generator)
    features[:, 0] += pose[:, 0] / 50
    # Fitted without pose, the metric hardly corrects it, and leaves that to the two scores.
    metric = PoseMetric.fit(features, 0 * pose, people, shrink=1e6)
    scorer = Scorer("normalised", metric, Faces(features[16:], pose[16:], people[16:] - 1))
    turned = features[:16] - torch.eye(24)[0] * 1.2
    clips = Clips(torch.cat([features[:16]] * 2 + [turned]), torch.full((3,), 16), pose[:16].repeat(3, 1))
    level, moved = scorer.member_scores(clips, torch.tensor([[0, 1], [0, 2]]))
    _, mbgs, svm_minus = (level - moved).abs()
    assert svm_minus < 0.5 * mbgs
