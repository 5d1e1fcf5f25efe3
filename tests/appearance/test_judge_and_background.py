import torch

from gazesim.appearance import Background
from gazesim.data.frames import Frames
from gazesim.geometry import cell_centres, resample, to_poses
from tests.appearance.test_correlation import FRAMES, MODEL, PHOTO, POSE, TEMPLATE, look

REACH, JUDGE = TEMPLATE.periphery.reach, TEMPLATE.original.judge


def channels(frames):
    return MODEL.survey(TEMPLATE, frames, POSE).cells.channels


def test_the_judge_accepts_the_first_box_and_rejects_its_neighbours():
    offsets = torch.tensor([[0, 0], [1.5, 0], [0, -1.5], [-2, 2]]) / REACH
    first, *others = (MODEL.judge(JUDGE, channels(FRAMES), offset[None], REACH) for offset in offsets)
    assert first > 0.9 and max(others) < 0


def test_the_judge_learns_negatives_only():
    elsewhere = Frames.shared(PHOTO.flip(0, 1), 1)
    refit = MODEL.maintain(TEMPLATE, elsewhere, POSE, torch.tensor([True]), MODEL.judge.every).original.judge
    assert torch.equal(refit.positives, JUDGE.positives) and not torch.equal(refit.weight, JUDGE.weight)
    assert torch.equal(refit.negatives[:, 0], JUDGE.negatives[:, 0])
    assert MODEL.judge(refit, channels(elsewhere), torch.zeros(1, 2), REACH) < 0
    doubted = MODEL.maintain(TEMPLATE, elsewhere, POSE, torch.tensor([False]), MODEL.judge.every)
    assert doubted.original is TEMPLATE.original


def test_the_background_is_known_through_a_pan_and_a_newcomer_is_not_part_of_it():
    panned = PHOTO.roll((10, -21), (0, 1))
    covered = panned.clone()
    covered[40:100, 220:280] = torch.tensor([255, 0, 255])
    plain, new = (
        look(TEMPLATE, Frames.shared(frame, 1)).survey.background.behind for frame in (panned, covered)
    )
    assert plain[0, 0, 6:9, 21:25].mean() > 0.7 and new[0, 0, 6:9, 21:25].max() < 0.05


def test_a_place_that_shows_the_background_scores_less():
    blind = type(MODEL)(background=Background(weight=0))
    own, theirs = (model.survey(TEMPLATE, FRAMES, POSE).log_likelihood.values[0] for model in (MODEL, blind))
    assert own[5, 5] < theirs[5, 5] - 5 and own[16, 16] > theirs[16, 16] - 2


def test_resampling_a_window_gives_its_part():
    maps = torch.arange(64.0).view(1, 1, 8, 8)
    whole, part = to_poses(torch.tensor([[[10.0, 20, 80, 40]], [[30, 25, 40, 20]]]))
    torch.testing.assert_close(resample(maps, whole, part, cell_centres(4)), maps[..., 1:5, 2:6])
