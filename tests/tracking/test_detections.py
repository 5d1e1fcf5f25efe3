"""Targets that a detector starts, confirms and ends."""

import pytest
import torch

from gazesim import InputError, Tracker
from gazesim.data.scenes import balloons
from gazesim.geometry import iou
from gazesim.tracking.detection_file import read_detections

SCENE = balloons(31, 320, 180, targets=2)
FRAMES = list(SCENE)


def test_pixels_carry_targets_between_detections_and_ids_are_never_reused(tmp_path):
    tracker = Tracker(matcher={"patience": 10, "shown_for": 2})
    seen = {0: [0, 1], 5: [1, 0], 10: [0], 20: [0], 25: [0, 1]}
    results = [
        tracker.update(frame, SCENE.boxes[index, seen[index]] if index in seen else None)
        for index, frame in enumerate(FRAMES)
    ]
    assert iou(results[9].boxes, SCENE.boxes[9]).min() > 0.7 and results[9].ids.tolist() == [0, 1]
    assert (results[12].lost.tolist(), results[13].lost.tolist()) == ([False, False], [False, True])
    assert results[20].active.tolist() == [True, False] and results[30].ids.tolist() == [0, 2]


@pytest.mark.parametrize(("colour", "known_again"), [(3, True), (0, False)])
def test_a_target_that_turned_while_hidden_is_known_by_its_colours(tmp_path, colour, known_again):
    def shown(x):
        frame = FRAMES[0].clone()
        frame[100:140, x : x + 20] = torch.tensor([200, 20, 160])
        return frame, [[x, 100, 20, 40]]

    first, tracker = Tracker(matcher={"colour": colour}), Tracker()
    for x in (150, 151, 152):
        first.update(*shown(x))
    for _ in range(5):
        first.update(FRAMES[0], [])
    first.save(tmp_path / "state")
    tracker.load(tmp_path / "state")
    result = tracker.update(*shown(105))
    assert result.ids[~result.lost].tolist() == [0 if known_again else 1]


def test_corners_a_torchvision_result_and_no_detections():
    boxes = SCENE.boxes[0]
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
    plain = Tracker().update(FRAMES[0], boxes.numpy()).boxes
    torch.testing.assert_close(Tracker().update(FRAMES[0], corners, corners=True).boxes, plain)
    scored = Tracker().update(FRAMES[0], {"boxes": corners, "scores": torch.tensor([0.9, 0.3])})
    torch.testing.assert_close(scored.boxes, plain[:1])
    assert not len(Tracker().update(FRAMES[0], []).boxes)
    with pytest.raises(InputError, match="not x1,y1,x2,y2"):
        Tracker().update(FRAMES[0], [[100, 100, 20, 20]], corners=True)


@pytest.mark.parametrize(
    "text",
    [
        "3,-1,11,21,30,40,0.5,-1,-1,-1\n",
        "\ufeffframe;x1;y1;x2;y2;conf\r\n2;10;20;40;60;0,5\r\n",
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n3,-1,11,21,30,40,0.5,-1,-1,-1\n",
    ],
)
def test_forms_of_a_file(tmp_path, text):
    (tmp_path / "det.txt").write_bytes(text.encode())
    assert read_detections(tmp_path / "det.txt") == {2: [[10, 20, 30, 40, 0.5]]}
