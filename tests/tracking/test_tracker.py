import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_image

from gazesim import InputError, Tracker
from gazesim.data import read_dataset
from gazesim.data.frames import Frames
from gazesim.data.scenes import balloons, crossing
from gazesim.evaluation import evaluate
from gazesim.filtering import ParticleFilter
from gazesim.geometry import Heatmap, enlarged, iou, to_boxes, to_poses
from gazesim.records import flatten, map_tensors
from gazesim.tracking.identity import LookAlikes, Rivals
from gazesim.tracking.noise import NoiseSource
from tests.fake_cuda import fake_cuda, no_host_work, on_fake_cuda

SCENE = balloons(40, 480, 240, targets=2)
FRAMES = list(SCENE)


def follow(tracker, frames):
    return torch.stack([tracker.update(frame).boxes.cpu() for frame in frames])


def started(boxes=SCENE.boxes[0], **options):
    tracker = Tracker(**options)
    tracker.init(FRAMES[0], boxes)
    return tracker


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_follows_position_and_size(preset):
    tracker = started(preset=preset)
    assert iou(follow(tracker, FRAMES[1:]), SCENE.boxes[1:]).min() > 0.75
    assert not tracker.result.lost.any()
    assert tracker.result.confidence.min() > 0.9


def test_a_seed_repeats_whatever_else_draws_random_numbers():
    first, second = started(seed=3), started(seed=3)
    for frame in FRAMES[1:15]:
        before = torch.random.get_rng_state()
        boxes = first.update(frame).boxes
        assert torch.equal(before, torch.random.get_rng_state())
        torch.rand(5), np.random.rand(5)
        assert torch.equal(boxes, second.update(frame).boxes)
    assert not torch.equal(boxes, follow(started(seed=4), FRAMES[1:15])[-1])


def test_a_target_does_not_depend_on_its_company():
    alone = follow(started(SCENE.boxes[0, 0]), FRAMES[1:6])
    torch.testing.assert_close(follow(started(), FRAMES[1:6])[:, :1], alone, atol=0.2, rtol=0)


def test_each_target_may_have_its_own_video():
    tracker = Tracker()
    views = [Frames.each([frame, frame[:, 200:]]) for frame in FRAMES[:10]]
    truth = SCENE.boxes[:10] - torch.tensor([[0, 0, 0, 0], [200, 0, 0, 0]])
    tracker.init(views[0], truth[0])
    assert iou(follow(tracker, views[1:]), truth[1:]).min() > 0.8


@pytest.mark.parametrize(("preset", "move"), [("default", "step"), ("fast", "glance"), ("paper", "step")])
def test_the_step_stays_on_the_device(preset, move):
    tracker = started(preset=preset)
    inputs = (
        tracker.state,
        Frames.shared(FRAMES[1], 2),
        NoiseSource(0, tracker.engine.filter, "cpu").draw([0, 1], 1),
    )
    with fake_cuda(tracker.engine):
        state, frames, noise = (map_tensors(on_fake_cuda, record) for record in inputs)
        with no_host_work():
            after, _ = getattr(tracker.engine, move)(
                state, frames, noise, tracker.engine.rivals(state, frames)
            )
    layout = [
        {name: (t.shape, t.dtype, t.device) for name, t in flatten(one).items()} for one in (state, after)
    ]
    assert layout[0] == layout[1]


def test_targets_come_and_go():
    tracker = started(SCENE.boxes[0, 0])
    follow(tracker, FRAMES[1:4])
    assert tracker.add(FRAMES[3], SCENE.boxes[3, 1]) == [1]
    tracker.remove(0)
    held = tracker.result.boxes[0]
    boxes = follow(tracker, FRAMES[4:10])[-1]
    assert tracker.result.active.tolist() == [False, True]
    assert torch.equal(boxes[0], held)
    assert iou(boxes[1], SCENE.boxes[9, 1]) > 0.8

    assert tracker.add(FRAMES[9], [[5, 5, 20, 20], [40, 5, 20, 20]]) == [0, 2]
    tracker.correct(FRAMES[9], 0, SCENE.boxes[9, 0])
    tracker.keep([1, 0])
    assert iou(follow(tracker, FRAMES[10:14])[-1], SCENE.boxes[13].flip(0)).min() > 0.8


def test_bad_calls_are_named_and_lose_nothing():
    with pytest.raises(InputError, match="init"):
        Tracker().update(FRAMES[0])
    tracker = started()
    calls = {
        "Slot 7": lambda: tracker.remove(7),
        "outside": lambda: tracker.init(FRAMES[0], [900, 0, 9, 9]),
        "2 slots": lambda: tracker.correct(FRAMES[0], [0, 1], [5, 5, 9, 9]),
        "too many": lambda: tracker.add(FRAMES[0], torch.ones(5000, 4)),
        "shape": lambda: tracker.update(np.zeros(7)),
        "480x240": lambda: tracker.update(FRAMES[0][:100]),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()
    assert torch.equal(follow(tracker, FRAMES[1:3]), follow(started(), FRAMES[1:3]))


def test_the_callers_data_is_neither_changed_nor_kept():
    frame, boxes = FRAMES[0].numpy().copy(), SCENE.boxes[0].clone()
    tracker = Tracker()
    tracker.init(frame, boxes).boxes.zero_()
    assert np.array_equal(frame, FRAMES[0])
    frame[:], boxes[:] = 0, 0
    assert torch.equal(follow(tracker, FRAMES[1:3]), follow(started(), FRAMES[1:3]))


@pytest.mark.parametrize(
    "box",
    [[100.3, 50.6, 30.5, 40.25], [20, 100, 500, 10], [200, 100, 4, 4], [-30, 80, 60, 60], [0, 0, 560, 240]],
)
def test_awkward_boxes_are_tracked(box):
    world = torch.tensor(load_sample_image("china.jpg")[120:360]).permute(2, 0, 1)
    tracker = Tracker()
    tracker.init(world[..., 20:580], box)
    end = follow(tracker, [world[..., 20 - shift : 580 - shift] for shift in range(1, 9)])[-1, 0]
    assert iou(end, torch.tensor(box) + torch.tensor([8, 0, 0, 0])) > 0.6
    assert not tracker.result.lost


def test_a_vanished_target_is_lost_held_and_found_far_away():
    tracker = started(SCENE.boxes[0, 0])
    follow(tracker, FRAMES[1:10])
    black = torch.zeros_like(FRAMES[0])
    held = follow(tracker, [black] * 3)[-1]
    assert tracker.result.lost
    template = tracker.state.template
    assert (follow(tracker, [black] * 9) == held).all()
    torch.testing.assert_close(tracker.state.template.fovea, template.fovea)

    moved = [frame.roll(300, 1) for frame in FRAMES[10:20]]
    assert iou(follow(tracker, moved)[-1], SCENE.boxes[19, 0] + torch.tensor([300, 0, 0, 0])) > 0.7
    assert not tracker.result.lost


def test_a_track_that_learned_the_wrong_thing_is_found_again_by_its_first_template():
    tracker, other = started(SCENE.boxes[0, 0]), Tracker()
    other.init(torch.tensor(load_sample_image("china.jpg")), [130, 120, *SCENE.boxes[0, 0, 2:]])
    follow(tracker, [torch.zeros_like(FRAMES[0])] * 3)
    kept = {name: getattr(tracker.state.template, name) for name in ("original", "usual")}
    tracker._state = tracker.state._replace(template=other.state.template._replace(**kept))
    boxes = follow(tracker, [FRAMES[0].roll(300, 1)] * 15)
    assert iou(boxes[-1], SCENE.boxes[0, 0] + torch.tensor([300, 0, 0, 0])) > 0.7


def test_the_step_reports_what_it_found_and_the_policy_hears_of_it():
    tracker = started()
    follow(tracker, FRAMES[1:4])
    info, memory = tracker.info, tracker.state.policy.memory
    assert iou(to_boxes(info.pose), tracker.result.boxes).min() > 0.9
    assert info.trust.tolist() == [1, 1] and memory.total.tolist() == [[3], [3]]
    assert torch.equal(memory.rewards[:, 2:3], info.rewards) and torch.equal(memory.gazes[:, 2:3], info.gazes)


def test_the_filter_learns_a_steady_velocity():
    world = torch.tensor(load_sample_image("china.jpg"))
    tracker = Tracker()
    tracker.init(world, [130, 120, 90, 70])
    follow(tracker, [world.roll(8 * step, 1) for step in range(1, 20)])
    assert 3 < tracker.state.estimate[0, 5] < 9


def test_each_target_and_frame_has_noise_of_its_own():
    source = NoiseSource(0, ParticleFilter(), "cpu")
    draws = torch.cat([source.draw([0, 1], frame).resample for frame in (1, 2, 65)])
    assert len(draws.unique()) == 6


def test_a_thousand_black_frames_leave_the_state_bounded():
    tracker = started(SCENE.boxes[0, 0], preset="fast")
    shapes = [tensor.shape for tensor in flatten(tracker.state).values()]
    boxes = follow(tracker, [torch.zeros_like(FRAMES[0])] * 1000)
    assert tracker.result.lost
    assert (boxes[3:] == boxes[3]).all()
    assert [tensor.shape for tensor in flatten(tracker.state).values()] == shapes
    assert all(tensor.isfinite().all() for tensor in flatten(tracker.state).values())
    assert iou(follow(tracker, FRAMES[:12])[-1], SCENE.boxes[11, 0]) > 0.6


def test_a_cut_to_another_scene_is_a_loss_at_once():
    tracker = started(SCENE.boxes[0, 0])
    follow(tracker, FRAMES[1:10])
    other = crossing(1, 480, 240).starting_at(SCENE.boxes[9, 0].tolist())
    result = tracker.update(other[0])
    assert result.lost
    assert result.confidence < 0.1


def test_a_blank_target_stays_finite():
    blank = np.full((60, 80, 3), 90, np.uint8)
    tracker = Tracker()
    tracker.init(blank, [20, 20, 20, 20])
    follow(tracker, [blank] * 14)
    assert all(tensor.isfinite().all() for tensor in tracker.result if tensor is not None)


def test_identical_animals_keep_their_identities():
    scene = crossing(seed=0)
    tracker = Tracker()
    tracker.init(scene[0], scene.boxes[0])
    assert iou(follow(tracker, list(scene)[1:])[-1], scene.boxes[-1]).min() > 0.5


def test_a_place_nearer_to_a_look_alike_is_left_to_it():
    poses = to_poses(torch.tensor([[0.0, 0, 20, 20], [30, 0, 20, 20]]))
    flat = Heatmap(torch.zeros(1, 16, 16), enlarged(poses[:1], 4))
    values = LookAlikes().exclude(flat, poses[:1], Rivals(poses[None, 1:], torch.tensor([[True]]))).values[0]
    assert values[:, :9].min() > -0.1 and values[:, 13:].max() < -20


def test_a_track_does_not_jump_to_a_look_alike_that_has_its_own():
    ground, beetle = torch.full((120, 200, 3), 200, dtype=torch.uint8), FRAMES[0][:30, :30] // 4
    both, one = ground.clone(), ground.clone()
    both[45:75, 50:80] = both[45:75, 85:115] = one[45:75, 85:115] = beetle
    tracker = Tracker()
    tracker.init(both, [[50, 45, 30, 30], [85, 45, 30, 30]])
    follow(tracker, [one] * 8)
    assert iou(*tracker.result.boxes) < 0.2
    assert tracker.result.lost.tolist() == [True, False]


def test_real_sequences_stay_above_a_floor(real_data):
    names = {"Bolt2", "Crossing", "Deer", "DragonBaby", "Man", "Vase"}
    assert evaluate(Tracker(), read_dataset(real_data / "tracking", names), batch=6).metrics()["auc"] > 0.66


def test_importing_and_tracking_load_nothing_heavy_and_change_no_setting():
    program = """
import sys, gazesim
assert "torch" not in sys.modules
import torch
def settings():
    return (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
            torch.get_float32_matmul_precision(), torch.random.get_rng_state().tolist())
before = settings()
tracker = gazesim.Tracker()
tracker.init(torch.zeros(3, 50, 50), [5, 5, 20, 20])
for _ in range(12):
    tracker.update(torch.zeros(3, 50, 50))
import gazesim.svm
assert settings() == before
assert not {"hydra", "lightning", "av", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
