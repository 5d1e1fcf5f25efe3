import numpy as np
import pytest
import torch

from gazesim.data.scenes import balloons, crossing
from gazesim.geometry import iou


def test_the_true_box_is_where_the_picture_differs_from_the_backdrop():
    scene = balloons(30, 320, 240, targets=1).starting_at([129, 80, 64, 78])
    assert scene.boxes[0, 0].tolist() == pytest.approx([129, 80, 64, 78], abs=0.2)
    for at in (0, 29):
        rows, columns = (scene[at].numpy() != np.asarray(scene.backdrop)).any(-1).nonzero()
        drawn = torch.tensor([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
        assert iou(drawn, scene.boxes[at, 0]) > 0.9


def test_balloons_stay_apart_and_in_the_frame_and_beetles_cross():
    boxes = balloons(300, 333, 201, targets=7).boxes
    assert (iou(boxes[:, :, None], boxes[:, None]) - torch.eye(7)).max() < 1e-4
    assert (boxes[..., :2] >= 0).all() and (boxes[..., :2] + boxes[..., 2:] <= torch.tensor([333, 201])).all()
    beetles = crossing(width=160, height=120).boxes
    overlaps = iou(beetles, beetles.roll(1, 1))
    assert overlaps[0].max() == 0 and overlaps.amax(0).min() > 0.1
