"""What a torch user means by a mask, a NumPy seed, no boxes, autocast or float64."""

import numpy as np
import pytest
import torch

from gazesim import InputError, Tracker
from gazesim.data.scenes import balloons

SCENE = balloons(6, 200, 120, targets=3)
FRAMES = list(SCENE)


def follow(**options):
    tracker = Tracker(**options)
    tracker.init(FRAMES[0], SCENE.boxes[0])
    return tracker, [tracker.update(frame) for frame in FRAMES[1:]][-1].boxes


@pytest.mark.parametrize("form", [torch.tensor, np.array, list])
def test_a_mask_picks_slots(form):
    tracker, boxes = follow()
    tracker.remove(form([False] * 3))
    tracker.remove(form([False, False, True]))
    assert tracker.result.active.tolist() == [True, True, False]
    with pytest.raises(InputError, match="2 values, for 3 slots"):
        tracker.remove(form([True, False]))
    with pytest.raises(InputError, match="whole numbers"):
        tracker.remove(form([0.7]))
    tracker.keep(form([False, True, True]))
    assert tracker.result.boxes.equal(boxes[1:2])


def test_a_numpy_or_torch_seed_is_its_number():
    assert all(follow(seed=seed)[1].equal(follow(seed=3)[1]) for seed in (np.int64(3), torch.tensor(3)))


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4)), torch.zeros(0, 4)])
def test_no_boxes_are_no_targets(nothing, tmp_path):
    tracker = Tracker()
    assert tracker.init(FRAMES[0], nothing).boxes.shape == tracker.update(FRAMES[1]).boxes.shape == (0, 4)
    tracker.save(tmp_path / "state")
    tracker.load(tmp_path / "state")
    assert tracker.add(FRAMES[1], SCENE.boxes[1]) == [0, 1, 2] and tracker.add(FRAMES[1], nothing) == []
    tracker.correct(FRAMES[1], [], nothing)
    tracker.keep(tracker.update(FRAMES[2]).lost)
    assert not len(tracker.update(FRAMES[3]).boxes) and tracker.frame == 3


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_autocast_and_float64_change_nothing_and_are_left_as_they_were(preset):
    expected = follow(preset=preset)[1]
    with torch.autocast("cpu"):
        assert follow(preset=preset)[1].equal(expected) and torch.is_autocast_enabled("cpu")
    torch.set_default_dtype(torch.float64)
    try:
        assert follow(preset=preset)[1].equal(expected) and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
