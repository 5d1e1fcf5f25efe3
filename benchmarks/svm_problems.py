"""Generated face clips and SVM problems, shared by the SVM and similarity benchmarks."""

import torch
from torch import Tensor

LBP_SIZE = 1770
# Hidden factors behind a generated descriptor: those of the person, and those that drift along a clip.
IDENTITY_FACTORS, DRIFTING_FACTORS = 120, 40


def generated_clips(lengths: list[int], features: int = LBP_SIZE, seed: int = 0) -> tuple[Tensor, Tensor]:
    """LBP-like descriptors [T, D] and head poses [T, 3] of consecutive clips, each of another person.

    A frame is a large common mean, a person, a slow drift whose first three factors are the pose, and noise.
    """
    world, generator = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed + 1)
    factors = IDENTITY_FACTORS + DRIFTING_FACTORS
    decay = torch.cat([torch.arange(3, count + 3) ** -0.5 for count in (IDENTITY_FACTORS, DRIFTING_FACTORS)])
    loadings = torch.randn(factors, features, generator=world) * decay[:, None] * 0.02
    mean = 0.05 + 0.12 * torch.rand(features, generator=world)
    descriptors, poses = torch.empty(sum(lengths), features), torch.empty(sum(lengths), 3)
    for frames, pose in zip(descriptors.split(lengths), poses.split(lengths), strict=True):
        hidden = torch.randn(factors, generator=generator).repeat(len(frames), 1)
        walk = torch.randn(len(frames), DRIFTING_FACTORS, generator=generator).cumsum(0)
        hidden[:, IDENTITY_FACTORS:] += walk * (3 / len(frames)) ** 0.5
        frames.normal_(0, 0.015, generator=generator).addmm_(hidden, loadings).add_(mean).abs_()
        pose.copy_(15 * hidden[:, IDENTITY_FACTORS : IDENTITY_FACTORS + 3])
    return descriptors, poses


def clip_problems(batch: int, frames: int = 180, others: int = 250) -> tuple[Tensor, Tensor, Tensor]:
    """Descriptors [B, N, 1770], labels and poses: a clip against ten frames from each of some other clips."""
    lengths = [frames] + [10] * (others // 10)
    x, pose = generated_clips(lengths * batch)
    labels = torch.cat([torch.ones(frames), -torch.ones(others)]).expand(batch, -1)
    return x.view(batch, -1, LBP_SIZE), labels, pose.view(batch, -1, 3)


def gaussian_problems(batch: int, rows: int, features: int, distance: float) -> tuple[Tensor, Tensor]:
    """Two unit Gaussians whose means lie `distance` apart, with 42% of the rows positive as in 180 of 430."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.where(torch.arange(rows) < 0.42 * rows, 1.0, -1.0).expand(batch, -1)
    direction = torch.nn.functional.normalize(torch.randn(batch, 1, features, generator=generator), dim=2)
    x = torch.randn(batch, rows, features, generator=generator)
    return x.addcmul_(labels[..., None], direction, value=distance / 2), labels
