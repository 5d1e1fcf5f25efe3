import json

import pytest
import torch

from gazesim import Tracker
from gazesim.faces.reading.tracks import FaceRule, FaceTracker
from gazesim.geometry import iou
from tests.face_scenes import PuppetDetector, stage

RATE = 10


@pytest.fixture
def faces():
    return FaceTracker(detector=PuppetDetector())


def play(faces, frames, start=0):
    return [faces.step(frame, number / RATE) for number, frame in enumerate(frames, start)]


def test_the_tracker_carries_faces_between_detections(faces):
    steps = play(faces, [stage((1, 10 + t, 20), (2, 150 - t, 50)) for t in range(13)])
    for t, step in enumerate(steps):
        assert step.targets.tolist() == [0, 1]
        assert iou(step.result.boxes, torch.tensor([[10 + t, 20, 56, 56], [150 - t, 50, 56, 56]])).min() > 0.7
    assert steps[0].sightings.crops(steps[0].pixels, 20).shape == (2, 3, 20, 20)
    assert faces.detector.searches == 3


def test_calm_faces_are_looked_at_five_times_a_second(faces):
    steps = play(faces, [stage((1, 10, 20), (2, 150, 50))] * 6)
    assert [len(step.sightings.targets) for step in steps] == [2, 0] * 3


def test_a_newcomer_gets_a_new_number_and_one_who_left_is_dropped(faces):
    gone = round(FaceRule().patience * RATE) + 3
    frames = [stage()] + [stage((1, 10, 20))] * 7 + [stage((1, 10, 20), (2, 150, 50))] * 7
    steps = play(faces, frames + [stage((2, 150, 50))] * gone)
    assert steps[0].result is None
    assert steps[7].targets.tolist() == [0]
    assert len(steps[14].targets) == 2
    assert len(steps[-1].targets) == 1
    assert 0 not in steps[-1].targets
    assert steps[-1].result.boxes[0, 0] == pytest.approx(150, abs=5)


def test_a_cut_or_another_frame_size_ends_the_tracks_at_once(faces):
    frames = [stage((1, 60, 30))] * 3 + [stage((2, 60, 30), scenery=1)] * 2 + [stage((2, 60, 30), width=160)]
    assert [step.targets.tolist() for step in play(faces, frames)] == [[0]] * 3 + [[1]] * 2 + [[2]]


def test_a_face_swapped_in_a_still_scene_is_flagged_and_looked_at(faces):
    wide = {"width": 640, "height": 360}
    steps = play(faces, [stage((1, 60, 30), **wide)] * 3 + [stage((2, 60, 30), **wide)])
    assert [bool(step.changed) for step in steps] == [False, False, False, True]
    assert len(steps[-1].sightings.targets) == 1


def test_two_tracks_do_not_stay_on_one_face(faces):
    frame = stage((1, 10, 20), (2, 150, 50))
    faces.step(frame, 0)
    faces.tracker.correct(frame, 1, [16, 24, 56, 56])
    last = play(faces, [frame] * 7, start=1)[-1]
    assert sorted(last.result.boxes[:, 0].tolist()) == pytest.approx([10, 150], abs=8)


def test_a_restored_run_repeats(faces, tmp_path):
    frames = [stage((1, 10 + 2 * t, 20)) for t in range(9)]
    play(faces, frames[:4])
    faces.tracker.save(tmp_path / "state", faces.state())
    resumed = FaceTracker(detector=PuppetDetector())
    resumed.restore(json.loads(json.dumps(resumed.tracker.load(tmp_path / "state"))))
    for own, other in zip(play(faces, frames[4:], 4), play(resumed, frames[4:], 4), strict=True):
        assert torch.equal(own.result.boxes, other.result.boxes)
        assert torch.equal(own.sightings.windows, other.sightings.windows)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(faces):
    frames = [stage((1, 10 + t, 20), (2, 150, 50), scenery=t // 5) for t in range(10)]
    on_gpu = FaceTracker(Tracker(device="cuda"), PuppetDetector())
    for own, other in zip(play(faces, frames), play(on_gpu, frames), strict=True):
        assert own.targets.tolist() == other.targets.tolist()
        assert iou(own.result.boxes, other.result.boxes.cpu()).min() > 0.9
