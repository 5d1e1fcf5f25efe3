"""Describing a data set's images, each of which shows one face at its middle."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gazesim.data.windows import cut_windows
from gazesim.faces.descriptors import CHUNK, Descriptor
from gazesim.faces.detection import FaceDetector
from gazesim.faces.reading.alignment import aligned_windows, head_pose

# A face that spans less of its image than this is small in the first look, and gets a second.
LOOSE_CROP = 0.8


@torch.no_grad()
def describe_stills(descriptor: Descriptor, images: Tensor, detector: FaceDetector | None = None) -> Tensor:
    """Descriptors [N, D], on the descriptor's device, of uint8 `images` [N, H, W] or [N, H, W, 3]."""
    if descriptor.aligned:
        return describe_with_pose(descriptor, images, detector)[0]
    return torch.cat(
        [descriptor(part.permute(0, 3, 1, 2) / 255) for part in _parts(images, descriptor.device)]
    )


@torch.no_grad()
def describe_with_pose(
    descriptor: Descriptor, images: Tensor, detector: FaceDetector | None = None
) -> tuple[Tensor, Tensor]:
    """Descriptors [N, D] of the aligned faces in `images`, and their yaw, pitch and roll [N, 3]."""
    detector = (detector or FaceDetector()).to(descriptor.device)
    features, poses = [], []
    for part in _parts(images, descriptor.device):
        height, width = part.shape[1:3]
        whole = torch.tensor([0.0, 0, width, height], device=part.device).expand(len(part), 4)
        boxes, landmarks, _ = detector.look_closely(part, whole)
        loose = boxes[:, 2:].amax(-1) < LOOSE_CROP * max(height, width)
        landmarks[loose] = detector.look_closely(part[loose], boxes[loose]).landmarks
        windows = aligned_windows(landmarks)
        features.append(descriptor(cut_windows(part, windows, descriptor.size)))
        poses.append(head_pose(landmarks, windows))
    return torch.cat(features), torch.cat(poses)


def _parts(images: Tensor, device: torch.device) -> Iterator[Tensor]:
    for part in torch.as_tensor(images).split(CHUNK[device.type]):
        yield part.to(device).view(*part.shape[:3], -1).expand(-1, -1, -1, 3)
