from pathlib import Path

import pytest
import torch

from gazesim import InputError, Tracker
from gazesim.appearance import CorrelationModel, FactoredRBM
from gazesim.files.store import load_tensors, save_tensors
from gazesim.gaze import Centre, Fixed, Hedge
from gazesim.geometry import iou
from gazesim.tracking import Engine, presets
from tests.tracking.test_tracker import FRAMES, SCENE, follow, started

STORED = Path(__file__).parent / "stored"


class Corner(Fixed):
    def __init__(self, side=1.0):
        super().__init__((side, side))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "fast"},
        {"preset": "paper"},
        {"policy": Hedge(2), "filter": {"count": 33, "motion": {"scale": 0.1}}},
        {"appearance": CorrelationModel(FactoredRBM(25, 9, 12), fovea={"cells": 10})},
    ],
)
def test_a_saved_tracker_continues_identically_under_its_own_settings(path, options):
    tracker = started(seed=5, **options)
    follow(tracker, FRAMES[1:9])
    tracker.save(path, {"note": 1})
    expected = follow(tracker, FRAMES[9:14])
    for resumed in (Tracker(), Tracker(**options)):
        assert resumed.load(path) == {"note": 1}
        assert torch.equal(follow(resumed, FRAMES[9:14]), expected)


def test_retuning_a_default_does_not_strand_a_state(path, monkeypatch):
    tracker = started(loss={"lose": 0.1})
    tracker.save(path)

    def retuned():
        engine = Engine(filter={"count": 50}, appearance={"periphery": {"cells": 20, "rate": 0.5}})
        for weight in engine.appearance.confidence.state_dict().values():
            weight.mul_(-1)
        return engine

    monkeypatch.setitem(presets.PRESETS, "default", retuned)
    resumed = Tracker(loss={"lose": 0.1})
    resumed.load(path)
    assert torch.equal(follow(resumed, FRAMES[1:5]), follow(tracker, FRAMES[1:5]))


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "fast"},
        {"policy": Centre()},
        {"filter": {"motion": {"scale": 0.1}}},
        {"appearance": {"rbm": FactoredRBM(25, 9, 12)}},
    ],
)
def test_a_tracker_that_was_given_other_settings_refuses_the_state(path, options):
    started().save(path)
    with pytest.raises(InputError, match="other settings"):
        Tracker(**options).load(path)


def test_a_users_own_part_must_be_passed_again(path):
    tracker = started(policy=Corner())
    tracker.save(path)
    with pytest.raises(InputError, match="Corner"):
        Tracker().load(path)
    with pytest.raises(InputError, match="gaze"):
        Tracker(policy=Corner(0.5)).load(path)
    resumed = Tracker(policy=Corner())
    resumed.load(path)
    assert torch.equal(follow(resumed, FRAMES[1:3]), follow(tracker, FRAMES[1:3]))


@pytest.mark.parametrize("name", ["subprocess.Popen", "gazesim.files.store.Path", "gazesim.__main__.main"])
def test_a_file_can_name_no_class_but_a_part(path, name):
    started().save(path)
    tensors, notes = load_tensors(path, "tracker state", 2)
    notes["settings"]["policy"] = {"_target_": name}
    save_tensors(path, "tracker state", tensors, notes, 2)
    with pytest.raises(InputError, match="not one of gazesim's parts"):
        Tracker().load(path)


def test_a_state_stored_by_an_earlier_release_continues(path):
    # Never regenerate these files: users hold files like them.
    first, tracker = Tracker(), Tracker()
    first.load(STORED / "format_1.safetensors")
    first.save(path)
    tracker.load(path)
    assert tracker.frame == 5
    assert iou(follow(tracker, FRAMES[6:12]), SCENE.boxes[6:12, :1]).min() > 0.6
    assert tracker.result.confidence > 0.5


def test_an_earlier_releases_state_gets_the_judge_of_its_first_box_even_if_the_target_is_gone():
    tracker = Tracker()
    tracker.load(STORED / "format_1.safetensors")
    fresh = started(SCENE.boxes[0, :1], **tracker.settings)
    own, theirs = tracker.state.template.original, fresh.state.template.original
    accepted, rejected = (
        rows[0] @ own.judge.weight[0] + own.judge.bias
        for rows in (theirs.judge.positives, theirs.judge.negatives)
    )
    assert accepted.min() > 0.5 and rejected.mean() < 0
    assert (own.maps - theirs.maps).abs().mean() < 0.03
    follow(tracker, [torch.zeros_like(FRAMES[0])] * 3)
    boxes = follow(tracker, [frame.roll(300, 1) for frame in FRAMES[6:14]])
    assert iou(boxes[-1], SCENE.boxes[13, 0] + torch.tensor([300, 0, 0, 0])) > 0.6


def test_an_earlier_release_of_the_papers_tracker_continues_as_it_would_have():
    stored, unbroken = Tracker(), started(SCENE.boxes[0, :1], preset="paper", policy=Hedge(2))
    stored.load(STORED / "format_1_paper.safetensors")
    torch.testing.assert_close(follow(stored, FRAMES[6:9]), follow(unbroken, FRAMES[1:9])[5:], atol=2, rtol=0)
