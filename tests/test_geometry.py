import math

import pytest
import torch
from torchvision.ops import box_convert, box_iou

from gazesim import InputError
from gazesim.geometry import as_boxes, check_boxes, iou, to_boxes, to_frame, to_own, to_poses

BOXES = torch.rand(20, 4, generator=torch.Generator().manual_seed(0)) * 50 + 1


def test_iou_matches_torchvision():
    corners = box_convert(BOXES, "xywh", "xyxy")
    torch.testing.assert_close(iou(BOXES[:, None], BOXES), box_iou(corners, corners))


def test_boxes_and_points_round_trip():
    poses = to_poses(BOXES)
    torch.testing.assert_close(to_boxes(poses), BOXES)
    poses[:, 4] = torch.linspace(-3, 3, 20)
    points = BOXES.view(20, 2, 2) / 50
    torch.testing.assert_close(to_own(to_frame(points, poses), poses), points, atol=1e-4, rtol=0)


def test_a_quarter_turn_is_clockwise_and_swaps_the_sides():
    pose = torch.tensor([50, 50, math.log(40), math.log(20), math.pi / 2])
    torch.testing.assert_close(to_boxes(pose), torch.tensor([40.0, 30, 20, 40]))
    torch.testing.assert_close(to_frame(torch.tensor([[1.0, 0]]), pose), torch.tensor([[50.0, 70]]))


@pytest.mark.parametrize(
    "box", [[5, 5, 0, 9], [5, 5, -4, 9], [math.nan, 5, 9, 9], [320, 5, 9, 9], [-9, 5, 9, 9], [0, 0, 1e9, 9]]
)
def test_an_impossible_box_is_named_with_the_frame_and_the_form(box):
    with pytest.raises(InputError, match=rf"box {box[0]:g},.*320x240.*x,y,w,h"):
        check_boxes(as_boxes([[1, 1, 5, 5], box]), torch.tensor([320, 240]))


@pytest.mark.parametrize("boxes", [[1, 2, 3], "1,2,3,4", [[1, 2, 3, 4], [1]], None])
def test_other_things_are_not_boxes(boxes):
    with pytest.raises(InputError, match="x,y,w,h"):
        as_boxes(boxes)
