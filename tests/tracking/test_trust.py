"""The tracker says when it is wrong, and holds what used to shake it off."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_image

from gazesim import Tracker, Video
from gazesim.appearance import CorrelationModel, Evidence
from gazesim.data.frames import Frames
from gazesim.data.scenes import crossing
from gazesim.geometry import iou, to_boxes, to_poses

GROUND = torch.tensor(load_sample_image("china.jpg")[200:400, 200:560])
FLOWER = torch.tensor(load_sample_image("flower.jpg")[130:290:4, 220:380:4])
ROOF = torch.tensor(load_sample_image("china.jpg")[120:200:2, 130:210:2])


def scene(*things, ground=GROUND):
    frame = ground.clone()
    for patch, x, y in things:
        frame[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
    return frame


def run(frames, box, **options):
    tracker = Tracker(**options)
    return [tracker.init(frames[0], box)] + [tracker.update(frame) for frame in frames[1:]]


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_a_still_target_stays_still_under_noise(preset):
    grain = 3 * torch.randn(20, *GROUND.shape, generator=torch.Generator().manual_seed(0))
    frames = (scene((FLOWER, 100, 80)) + grain).clamp(0, 255).byte()
    results = run(frames, [100, 80, 40, 40], preset=preset)
    assert all(result.boxes.tolist() == [[100, 80, 40, 40]] for result in results)


def test_the_slowest_creep_is_followed():
    results = run([scene((FLOWER, 100 + at // 4, 80)) for at in range(41)], [100, 80, 40, 40])
    assert abs(results[-1].boxes[0, 0] - 110) < 2


def test_another_thing_in_the_targets_place_is_doubted():
    results = run([scene((FLOWER if at < 10 else ROOF, 100 + at, 80)) for at in range(30)], [100, 80, 40, 40])
    confidence = torch.cat([result.confidence for result in results])
    assert confidence[:10].min() > 0.9 and confidence[12:].max() < 0.5


def test_a_target_that_left_is_not_found_in_another_thing():
    frames = [scene((FLOWER, 100, 80))] * 8 + [GROUND] * 8 + [scene((ROOF, 100, 80))] * 14
    assert all(result.lost for result in run(frames, [100, 80, 40, 40])[12:])


def test_a_small_target_that_moves_several_widths_a_frame_is_followed():
    ball, wall = FLOWER[::3, ::3], GROUND // 4 + 150
    results = run(
        [scene((ball, 20 + 42 * at, 30 + 2 * at**2), ground=wall) for at in range(8)], [20, 30, 14, 14]
    )
    assert results[1].found
    assert iou(results[-1].boxes, torch.tensor([314.0, 128, 14, 14])) > 0.5


@pytest.mark.parametrize("box", [[92, 80, 40, 40], [100, 80, 50, 40], [104, 84, 32, 32]])
def test_the_extent_moves_a_box_that_is_off_towards_its_target(box):
    model, truth = CorrelationModel(), torch.tensor([[100.0, 80, 40, 40]])
    frames, pose = Frames.shared(scene((FLOWER, 100, 80)), 1), to_poses(torch.tensor([box]).float())
    template, gaze = model.init(frames, to_poses(truth)), torch.zeros(1, 1, 2)
    looks = model.survey(template, frames, pose), model.match(template, frames, pose[:, None], pose, gaze)
    found = model.assess(template, frames, Evidence(*looks, gaze, torch.zeros(1, 1), pose))
    assert 1 - iou(to_boxes(pose + found.refinement), truth) < 0.8 * (1 - iou(to_boxes(pose), truth))


@pytest.mark.xfail(
    strict=True, reason="A part that grows out slowly and lies still is learned as background."
)
def test_the_box_follows_a_target_that_grows_on_one_side():
    def overlap(**extent):
        wall, wide = GROUND // 4 + 150, FLOWER.repeat(1, 2, 1)
        frames = [scene((wide[:, : 40 + at], 100, 80), ground=wall) for at in range(36)]
        last = run(frames, [100, 80, 40, 40], appearance={"extent": extent})[-1]
        return iou(last.boxes, torch.tensor([100.0, 80, 75, 40]))

    assert overlap() > max(0.75, overlap(gain=0, reported=0) + 0.1)


def test_a_box_on_a_blank_first_frame_is_lost_and_stays_so():
    results = run([0 * GROUND] + [GROUND] * 10, [100, 80, 40, 40])
    assert all(result.lost and result.confidence < 0.01 for result in results[2:])


def test_look_alikes_say_when_they_meet():
    beetles = crossing(seed=0)
    results = run([beetles[at] for at in range(25, 62)], beetles.boxes[25])
    assert not results[1].crowded.any() and results[-1].crowded.any()


def test_a_ball_that_leaps_five_widths_on_its_first_frame_is_followed(real_data):
    folder = real_data / "field" / "ball"
    box = np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1)[2:]
    reference = np.genfromtxt(folder / "reference.csv", delimiter=",", skip_header=1)[:, 2:]
    first, *rest = (frame.pixels for frame in Video(folder / "video.mp4").frames(stop=5))
    tracker = Tracker()
    tracker.init(first, box)
    for frame, centre in zip(rest, reference[1:], strict=False):
        assert np.linalg.norm(tracker.update(frame).poses[0, :2].numpy() - centre) < 10
