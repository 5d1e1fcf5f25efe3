"""From five landmarks to the window that aligns a face, and to the pose of the head."""

import torch
from torch import Tensor

from gazesim.geometry import squares, to_own

# The landmarks of a frontal face, in window sides from the middle of its aligned window: the medians that the
# detector finds in dlib's own crops of Pointing'04's frontal faces, made symmetric.
FRONTAL = ((-0.192, -0.216), (0.192, -0.216), (0.0, 0.011), (-0.159, 0.212), (0.159, 0.212))
# The detector's box for a frontal face is this fraction of the aligned window wide, in the same crops.
FACE_WIDTH = 0.86
# Least-squares fits to Pointing'04's angles (Gourier, Hall and Crowley 2004), of the terms in `head_pose`.
YAW_FIT = -194.0
PITCH_FIT = (13.0, -462.0, -1051.0, -341.0)


def aligned_windows(landmarks: Tensor) -> Tensor:
    """The windows [N, 5] in which faces with `landmarks` [N, 5, 2] stand upright at a common size.

    This is the least-squares similarity onto `FRONTAL`, except for its scale. A profile brings the eyes
    together, which alone would zoom in, so the scale is averaged with that of the distance from eyes to
    mouth.
    """
    head = torch.view_as_complex(landmarks.new_tensor(FRONTAL))
    points = torch.view_as_complex(landmarks.contiguous())
    centred = head - head.mean()
    similarity = (points * centred.conj()).sum(-1) / centred.abs().square().sum()
    sides = (similarity.abs() + _eyes_to_mouth(points) / _eyes_to_mouth(head)) / 2
    centres = points.mean(-1) - torch.polar(sides, similarity.angle()) * head.mean()
    return squares(torch.view_as_real(centres), sides.clamp(min=1), similarity.angle())


def head_pose(landmarks: Tensor, windows: Tensor) -> Tensor:
    """Yaw, pitch and roll [N, 3] in degrees of faces with `landmarks` [N, 5, 2] and aligned `windows` [N, 5].

    Positive angles turn the face to the image's left, lift it, and tilt it clockwise. The nose leaves the
    middle as the head turns, and on a head that is both turned and lifted the lines of the eyes and the mouth
    slope. A rigid 3-D fit does worse on pitch, because the detector pulls its landmarks towards their usual
    places.
    """
    x, y = to_own(landmarks, windows).unbind(-1)
    turn, slope = x[:, 2], y[:, 1] - y[:, 0] + y[:, 4] - y[:, 3]
    terms = torch.stack([torch.ones_like(turn), y[:, 2], turn * slope, turn.square()], -1)
    angles = torch.stack([turn * YAW_FIT, terms @ terms.new_tensor(PITCH_FIT)], -1).clamp(-90, 90)
    return torch.cat([angles, windows[:, 4:].rad2deg()], -1)


def face_widths(windows: Tensor) -> Tensor:
    """How wide [N], in pixels, the faces of aligned `windows` [N, 5] would be if they faced the camera."""
    return windows[:, 2].exp() * FACE_WIDTH


def _eyes_to_mouth(points: Tensor) -> Tensor:
    return (points[..., 3:].mean(-1) - points[..., :2].mean(-1)).abs()
