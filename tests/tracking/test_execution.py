"""The faster ways to run the step: in blocks, replayed and compiled."""

import os
import pickle

import pytest
import torch

from gazesim import Tracker
from gazesim.data.frames import Frames
from gazesim.data.scenes import balloons, crossing
from gazesim.devices import resolve_device
from gazesim.errors import Fallback, InputError
from gazesim.geometry import iou
from gazesim.tracking import compiling
from gazesim.tracking.execution import Blocks, Checked, padded
from gazesim.tracking.noise import NoiseSource
from gazesim.tracking.replay import Replay
from tests.layouts import write_frames
from tests.tracking.test_tracker import FRAMES, SCENE, follow, started

slow = pytest.mark.skipif(
    not os.environ.get("GAZESIM_COMPILE"), reason="takes minutes: set GAZESIM_COMPILE=1"
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "cache_folder", lambda: tmp_path / "builds")


def step_inputs(tracker):
    state, count = tracker.state._replace(first_template=None), len(tracker.state.box)
    noise = NoiseSource(0, tracker.engine.filter, "cpu").draw(range(count), 1)
    return state, Frames.shared(FRAMES[1], count), noise, padded(None, state, 3)


def test_blocks_of_targets_equal_one_batch():
    scene = crossing(seed=0)
    results = []
    for block in (32, 1):
        tracker = Tracker()
        tracker.steps["step"] = Blocks(tracker.engine.step, block)
        tracker.init(scene[45], scene.boxes[45])
        results.append(follow(tracker, [scene[46], scene[47], scene[48]]))
    torch.testing.assert_close(*results, atol=0.2, rtol=0)


def test_blocks_keep_a_change_that_only_a_later_block_makes():
    def changed(record, frames, wanted):
        return (record[0] + 1 if wanted.any() else record[0]), record[1]

    record = torch.zeros(4), torch.ones(4)
    first, second = Blocks(changed, 2)(record, Frames.shared(FRAMES[0], 4), torch.arange(4) == 3)
    assert first.tolist() == [0, 0, 1, 1] and second is record[1]


def test_replay_through_fixed_buffers_equals_the_plain_step():
    plain, replayed, captures = started(SCENE.boxes[0, 0]), started(SCENE.boxes[0, 0]), []
    replayed.steps["step"] = Replay(replayed.engine.step, lambda work: captures.append(1) or work, settled=2)
    for index, frame in enumerate(FRAMES[1:9], 1):
        torch.testing.assert_close(replayed.update(frame), plain.update(frame), atol=1e-2, rtol=0)
        assert len(captures) == 1 + (index > 5)
        if index == 3:
            assert plain.add(frame, SCENE.boxes[3, 1]) == replayed.add(frame, SCENE.boxes[3, 1])


def failing(work):
    raise RuntimeError("operation not permitted when stream is capturing\nand more")


def frozen(work):
    work()
    return lambda: None


@pytest.mark.parametrize(("capture", "cause"), [(failing, "capturing$"), (frozen, "differ from")])
def test_a_graph_that_fails_or_is_wrong_is_dropped_with_one_message(capture, cause):
    tracker = started()
    tracker.steps["step"] = Checked(tracker.engine.step, Replay(tracker.engine.step, capture), "Replay")
    with pytest.warns(Fallback, match=cause) as messages:
        boxes = follow(tracker, FRAMES[1:8])
    assert len(messages) == 1
    torch.testing.assert_close(boxes, follow(started(), FRAMES[1:8]), atol=1e-2, rtol=0)


def test_a_tracker_can_be_pickled():
    tracker = started()
    assert follow(pickle.loads(pickle.dumps(tracker)), FRAMES[1:3]).equal(follow(tracker, FRAMES[1:3]))


def test_padding_the_rivals_changes_nothing():
    tracker = started()
    *inputs, nobody = step_inputs(tracker)
    torch.testing.assert_close(tracker.engine.step(*inputs, nobody), tracker.engine.step(*inputs))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_exported_graph_serves_any_number_of_targets(preset):
    tracker = started(SCENE.boxes[0, 0], preset=preset)
    with torch.no_grad():
        flat = compiling.Flat(tracker.engine, "step", inputs := step_inputs(tracker))
        one = [own.contiguous() for own in compiling.leaves(inputs)]
        torch.testing.assert_close(flat.export().module()(one), flat(one), atol=1e-3, rtol=1e-3)


def test_a_build_is_known_by_its_settings_and_weights_and_not_by_the_video():
    def digest(tracker):
        return compiling.digest(compiling.Flat(tracker.engine, "step", step_inputs(tracker)))

    retrained = started()
    retrained.engine.appearance.filters.mul_(1.01)
    assert digest(started()) == digest(started(SCENE.boxes[5, 1], seed=3))
    assert len({digest(own) for own in (started(), retrained, started(loss={"sure": 0.08}))}) == 3


def test_without_a_compiler_one_message_says_so_and_the_run_goes_on(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    write_frames(clip := tmp_path / "clip", FRAMES[:4])
    code, _, errors = cli(
        "track", clip, "--box", "40,40,30,30", "tracker.compile=true", "device=cpu", "--out", tmp_path / "out"
    )
    assert code == 0 and errors.count("no C++ compiler") == 1 and "Fallback" not in errors
    assert (
        "This ran on the CPU." in errors and len((tmp_path / "out/tracks.csv").read_text().splitlines()) == 5
    )


def test_auto_passes_over_a_card_that_runs_no_kernel(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert resolve_device("auto").type == "cpu"
    with pytest.raises(InputError, match=r"no kernel image is available\): use device=cpu"):
        resolve_device("cuda")


@slow
@pytest.mark.filterwarnings("error::gazesim.errors.Fallback")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_one_build_serves_other_videos_and_targets(device, monkeypatch):
    options = {"preset": "fast", "device": device}
    assert (
        iou(
            follow(started(compile=True, **options), FRAMES[1:]), follow(started(**options), FRAMES[1:])
        ).min()
        > 0.85
    )
    monkeypatch.delattr(compiling, "_build")
    scene, tracker = balloons(12, 640, 400, targets=5), Tracker(compile=True, **options)
    tracker.init(scene[0], scene.boxes[0, 0])
    follow(tracker, [scene[1]])
    tracker.add(scene[1], scene.boxes[1, 1:])
    assert iou(follow(tracker, list(scene)[2:]), scene.boxes[2:]).min() > 0.7


@pytest.mark.cuda
@pytest.mark.filterwarnings("error::gazesim.errors.Fallback")
@pytest.mark.parametrize("replay", [False, None])
@pytest.mark.parametrize("copies", [1, 9], ids=["upkeep on the host", "on the device"])
def test_cuda_follows_as_the_cpu_does_and_repeats(replay, copies):
    def boxes(**options):
        many = SCENE.boxes[0].repeat(copies, 1)
        return follow(started(many, appearance={"judge": {"every": 5}}, **options), FRAMES[1:])

    first, second = (boxes(device="cuda", replay=replay) for _ in range(2))
    assert iou(first, boxes()).min() > 0.9 and first.equal(second)
