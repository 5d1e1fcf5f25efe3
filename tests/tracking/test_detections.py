"""Targets that a detector starts, confirms and ends."""

import pytest
import torch

from gazesim import InputError, Tracker
from gazesim.data import Frames
from gazesim.data.scenes import balloons
from gazesim.geometry import iou
from gazesim.tracking.detection_file import read_detections
from gazesim.tracking.detections import Detected, Matcher
from gazesim.tracking.sightings import Sighting, colours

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


def test_a_hidden_target_is_known_by_its_colours_or_by_where_it_was_going():
    frame, boxes = FRAMES[0].clone(), torch.tensor([[100.0, 100, 20, 40], [160, 100, 20, 40]])
    frame[100:140, 100:120], frame[100:140, 160:180] = torch.tensor([[200, 20, 160], [20, 200, 20]])
    looks, dragged = colours(Frames.shared(frame, 2), boxes), torch.tensor([[130.0, 100, 20, 40]])
    seen = [Sighting(0, [130, 100, 20, 40], [3, 0], looks[0].tolist())]
    for colour, chosen in ((3, 0), (0, 1)):
        matcher, found = Matcher(colour=colour), Detected.of(boxes)._replace(colours=looks)
        _, columns, new = matcher(matcher.affinity(dragged, seen, 10, found), found)
        assert (columns.tolist(), new.tolist()) == ([chosen], [1 - chosen])


def test_a_saved_state_remembers_its_sightings(tmp_path):
    first, second = Tracker(), Tracker()
    for index in range(3):
        first.update(FRAMES[index], SCENE.boxes[index])
    first.save(tmp_path / "state")
    second.load(tmp_path / "state")
    for tracker in (first, second):
        tracker.update(FRAMES[3], SCENE.boxes[3])
    assert len(first._ledger.seen) == 2 and first._ledger == second._ledger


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
