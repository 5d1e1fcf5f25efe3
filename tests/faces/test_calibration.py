from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from gazesim.errors import InputError
from gazesim.faces.deciding.calibration import Calibration, as_clips
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.strangers import Strangers
from gazesim.faces.deciding.verifier import Verifier
from gazesim.faces.people_folder import calibrate, list_clips
from gazesim.metrics import roc
from gazesim.similarity import Clips, Cosine
from tests.face_scenes import drawn_clip, puppet_reader, stage

SIZE = 24


def world(people, seed, clips_each=3, turning=1.0, faulty=0.0):
    """Clips in which pose moves a descriptor further than identity does, with all their pairs.

    `faulty` shifts each clip in a way of its own, which no common metric can take out.
    """
    effect = torch.randn(2, SIZE, generator=torch.Generator().manual_seed(0)) * turning
    random = torch.Generator().manual_seed(seed)
    pose = (torch.rand(people, clips_each, 1, 3, generator=random) - 0.5) * 100
    pose = pose + 5 * torch.randn(people, clips_each, 6, 3, generator=random)
    yaw = pose[..., :1] / 30
    noise = 0.3 * torch.randn(people, clips_each, 6, SIZE, generator=random)
    gain = (faulty * torch.randn(people, clips_each, 1, 1, generator=random)).exp()
    features = (
        gain * torch.randn(people, 1, 1, SIZE, generator=random)
        + torch.cat([yaw, yaw**2], -1) @ effect
        + noise
    )
    owners = torch.arange(people).repeat_interleave(clips_each)
    pairs = torch.combinations(torch.arange(len(owners)))
    clips = Clips.of(list(features.flatten(0, 1)), list(pose.flatten(0, 1)))
    return clips, [str(int(owner)) for owner in owners], pairs, owners[pairs[:, 0]] == owners[pairs[:, 1]]


@pytest.fixture(scope="module")
def stacked():
    return Calibration.fit(*world(10, seed=1, turning=0.1, faulty=0.7)[:2], signature=None)


def test_pose_at_test_time_beats_the_cosine_on_other_people():
    calibration = Calibration.fit(*world(12, seed=1)[:2])
    clips, _, pairs, same = world(20, seed=2)
    assert roc(Cosine().score_pairs(clips, pairs), same).auc < 0.9
    assert roc(calibration.score_pairs(clips, pairs), same).auc > 0.995
    shuffled = Clips(clips.features, clips.lengths, clips.pose.roll(6, 0))
    assert (
        roc(calibration.score_pairs(shuffled, pairs), same).auc
        < roc(calibration.score_pairs(clips, pairs), same).auc
    )
    assert calibration.scorer.stack is None
    assert len(calibration.scorer.faces.features) == 0


def test_the_pose_effect_is_not_confused_with_who_holds_which_pose():
    pose = torch.zeros(40, 3)
    pose[:, 0] = torch.cat([torch.linspace(-50, -10, 20), torch.linspace(10, 50, 20)])
    people = (pose[:, 0] > 0).long()
    corrected = PoseMetric.fit(people[:, None].float().expand(-1, 4), pose, people).correct(
        torch.zeros(40, 4), pose
    )
    assert corrected.abs().max() < 1e-6


@pytest.mark.parametrize("far", [0.1, 0.01])
def test_the_threshold_holds_its_rate_on_other_people(far):
    clips, _, pairs, same = world(60, seed=0, clips_each=2)
    calibrations = [Calibration.fit(*world(12, seed)[:2], far=far) for seed in range(1, 7)]
    accepted = torch.stack([own.score_pairs(clips, pairs) >= own.threshold for own in calibrations]).float()
    assert far / 2 < accepted[:, ~same].mean() < 2 * far
    assert accepted[:, same].mean() > 0.95


def test_thresholds_follow_the_normal_law_and_are_stricter_on_little_evidence():
    scores = torch.from_numpy(stats.norm.ppf(np.linspace(1e-4, 1 - 1e-4, 5000), 0.3, 0.1))
    law = Strangers.fit(scores, 1e-5, 1000)
    assert law.threshold(1e-2) == pytest.approx(stats.norm.isf(1e-2, 0.3, 0.1), rel=0.005)
    assert law.chance(law.threshold(1e-5)) == pytest.approx(1e-5)
    few, some, many = (Strangers.fit(scores, 1e-3, people).threshold(1e-3) for people in (4, 10, 100))
    assert few > some > many


def test_the_stack_is_kept_where_it_helps_and_then_helps_on_other_people(stacked):
    clips, _, pairs, same = world(15, seed=2, turning=0.1, faulty=0.7)
    assert "SVM-minus" in stacked.method
    assert (
        roc(stacked.score_pairs(clips, pairs), same).auc
        > roc(stacked.scorer.member_scores(clips, pairs)[:, 0], same).auc + 0.01
    )


def test_a_stacked_score_accepts_the_people_that_it_was_fitted_on(stacked):
    rates = []
    for clips, _, pairs, same in (world(10, seed, turning=0.1, faulty=0.7) for seed in (1, 2)):
        accepted = (stacked.score_pairs(clips, pairs) >= stacked.threshold).float()
        rates.append(accepted[same].mean())
        assert accepted[~same].mean() < 0.02
    assert rates[0] > rates[1] - 0.15


def test_a_saved_calibration_scores_the_same_alone_or_in_a_batch(stacked, tmp_path):
    clips, _, pairs, _ = world(3, seed=3)
    stacked.save(tmp_path / "c")
    loaded = Calibration.load(tmp_path / "c")
    assert (loaded.threshold, loaded.report) == (stacked.threshold, stacked.report)
    expected = stacked.score_pairs(clips, pairs)[5:6]
    torch.testing.assert_close(loaded.score_pairs(clips, pairs[5:6].flip(1)), expected, rtol=0.02, atol=0)


@pytest.mark.parametrize("frames", [1, 5])
def test_four_people_with_one_clip_each_and_no_pose_are_enough(reader, frames):
    clips = Clips.of([drawn_clip(reader, person, frames=frames).features for person in range(4)])
    calibration = Calibration.fit(clips, list("abcd"))
    assert calibration.report.false_rejects is None
    scores = calibration.score_pairs(clips, torch.tensor([[0, 0], *combinations(range(4), 2)]))
    assert (scores >= calibration.threshold).tolist() == [True] + [False] * 6


def test_bad_requests_are_refused(reader):
    clips = as_clips([drawn_clip(reader, person) for person in range(4)])
    with pytest.raises(InputError, match="at least 4 people, and has 3"):
        Calibration.fit(clips, list("abcc"))
    for far in (0, 1, 5, float("nan")):
        with pytest.raises(InputError, match="false-accept rate"):
            Calibration.fit(clips, list("abcd"), far)
    with pytest.raises(InputError, match="different names"):
        Calibration.fit(as_clips([drawn_clip(reader, 0)] * 4), list("abcd"))


def test_a_folder_of_people_calibrates_verify_and_only_with_its_descriptor(reader, tmp_path):
    for person in range(5):
        (tmp_path / f"p {person}" / "sitting").mkdir(parents=True)
        for number, name in enumerate(["1.png", "sitting/1.png", "sitting/2.png"]):
            Image.fromarray(stage((person, 9, 9, 56 + 8 * number))).save(tmp_path / f"p {person}" / name)
    Image.fromarray(stage()).save(tmp_path / "p 0" / "landscape.png")
    (tmp_path / "README.txt").write_text("who is who")
    assert [path.name for _, path in list_clips(tmp_path)[:4]] == [
        "1.png",
        "landscape.png",
        "sitting",
        "1.png",
    ]
    with pytest.warns(UserWarning, match="Left out.*landscape"):
        calibrate(tmp_path, 0.01, reader).save(tmp_path / "c")
    verifier = Verifier(tmp_path / "c", reader)
    assert verifier.verify(stage((7, 9, 9)), stage((7, 50, 9, 72)))
    assert not verifier.verify(stage((7, 9, 9)), stage((8, 9, 9)))
    with pytest.raises(InputError, match="cannot be mixed"):
        Verifier(tmp_path / "c", puppet_reader(cells=2))
    with pytest.raises(InputError, match="one sub-folder for each person"):
        list_clips(tmp_path / "p 1" / "sitting")


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(stacked):
    clips, people, pairs, _ = world(10, seed=1, turning=0.1, faulty=0.7)
    on_gpu = Calibration.fit(clips.to("cuda"), people)
    scores = on_gpu.score_pairs(clips.to("cuda"), pairs.cuda()).cpu()
    torch.testing.assert_close(scores, stacked.score_pairs(clips, pairs), rtol=0.05, atol=0)
