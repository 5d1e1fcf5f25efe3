"""That the face models are SVM-minus where they say so: what they decide does not move with pose."""

import torch

from gazesim.faces.deciding.roster import Roster
from gazesim.faces.deciding.scorer import Scorer
from gazesim.similarity import Clips


def confounded(people=6, each=16):
    """Faces whose descriptors move with yaw, where the first person looks one way and the rest the other."""
    generator = torch.Generator().manual_seed(0)
    owners = torch.arange(people).repeat_interleave(each)
    pose = torch.randn(len(owners), 3, generator=generator) * torch.tensor([15, 1, 1])
    pose[:, 0] += torch.where(owners == 0, 30, -30)
    features = 0.1 * torch.randn(people, 24, generator=generator)[owners]
    features += 0.01 * torch.randn(features.shape, generator=generator)
    features[:, 0] += pose[:, 0] / 50
    return features, pose, owners


def test_a_gallery_model_does_not_lean_on_pose():
    weight = Roster.empty(24).add(*confounded()).weight[0]
    assert weight[0].abs() < 0.1 * weight.norm()


def test_a_calibrations_svm_minus_score_moves_less_with_pose_than_its_mbgs():
    features, pose, _ = confounded()
    # Fitted without pose, the metric corrects nothing, and leaves that to the two scores.
    others = Clips(features[16:], torch.full((5,), 16), 0 * pose[16:])
    scorer = Scorer.fit(others, torch.arange(5))._replace(pose=pose[16:])
    turned = features[:16] - torch.eye(24)[0] * 1.2
    clips = Clips(torch.cat([features[:16]] * 2 + [turned]), torch.full((3,), 16), pose[:16].repeat(3, 1))
    level, moved = scorer.background_scores(clips, torch.tensor([[0, 1], [0, 2]]))
    mbgs, svm_minus = (level - moved).abs()
    assert svm_minus < 0.5 * mbgs
