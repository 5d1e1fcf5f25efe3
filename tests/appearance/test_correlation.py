import math

import pytest
import torch
from sklearn.datasets import load_sample_image
from torch.nn.functional import avg_pool2d

from gazesim import InputError
from gazesim.appearance.base import Evidence
from gazesim.appearance.correlation import CorrelationModel
from gazesim.appearance.rbm import FactoredRBM
from gazesim.data.frames import Frames
from gazesim.data.windows import cut_windows, sample_windows
from gazesim.geometry import cell_grid, to_frame, to_poses

PHOTO = torch.tensor(load_sample_image("china.jpg"))
FRAMES = Frames.shared(PHOTO, 1)
POSE = to_poses(torch.tensor([[130.0, 120, 90, 70]]))
CENTRE = torch.zeros(1, 1, 2)
MODEL = CorrelationModel()
TEMPLATE = MODEL.init(FRAMES, POSE)


def test_a_window_at_the_frames_own_scale_is_a_slice_and_turns_with_its_pose():
    pose = to_poses(torch.tensor([[100.0, 50, 24, 24]]))
    expected = PHOTO[50:74, 100:124].permute(2, 0, 1).float()
    torch.testing.assert_close(sample_windows(FRAMES, pose, 24, 32)[0], expected, atol=0.05, rtol=0)
    torch.testing.assert_close(
        cut_windows(PHOTO, pose, 12)[0] * 255, avg_pool2d(expected, 2), atol=0.05, rtol=0
    )
    pose[:, 4] = math.pi / 2
    torch.testing.assert_close(
        sample_windows(FRAMES, pose, 24, 32)[0], expected.rot90(1, (1, 2)), atol=0.05, rtol=0
    )


@pytest.mark.parametrize("offset", [(0, 0), (45, -20), (-30, 50)])
def test_the_periphery_peaks_on_the_target(offset):
    values, region = MODEL.survey(TEMPLATE, FRAMES, POSE + torch.tensor([*offset, 0, 0, 0])).log_likelihood
    peak = values.flatten(1).softmax(-1) @ to_frame(cell_grid(32), region)[0]
    half_a_cell = region[0, 2].exp() / 64
    assert (peak - POSE[:, :2]).norm() < half_a_cell


@pytest.mark.parametrize(("axis", "error"), [(0, 2.5), (1, -2.0), (2, 0.06), (3, -0.06), (4, 0.06)])
def test_the_fovea_prefers_the_true_pose_from_a_window_that_is_off(axis, error):
    steps = torch.linspace(-1, 2, 13)
    particles = POSE[:, None] + steps[:, None] * error * torch.eye(5)[axis]
    match = MODEL.match(TEMPLATE, FRAMES, particles, particles[:, 8], CENTRE)
    assert abs(steps[match.log_likelihood.argmax()]) <= 0.5


def test_the_fovea_believes_the_half_that_it_looks_at():
    torn = PHOTO.clone()
    torn[:, :175], torn[:, 175:] = PHOTO.roll(3, 0)[:, :175], PHOTO.roll(-3, 0)[:, 175:]
    shifts = torch.linspace(-4, 4, 161)
    particles = POSE[:, None] + shifts[:, None] * torch.eye(5)[1]
    match = MODEL.match(
        TEMPLATE, Frames.shared(torn, 1), particles, POSE, torch.tensor([[[-1.0, 0], [1, 0]]])
    )
    left, right = shifts[match.log_likelihood[0].argmax(-1)]
    assert left > right + 0.2


def look(template, frames):
    survey = MODEL.survey(template, frames, POSE)
    match = MODEL.match(template, frames, POSE[:, None], POSE, CENTRE)
    return Evidence(survey, match, CENTRE, torch.zeros(1, 1), POSE)


@pytest.fixture(scope="module")
def repainted():
    """The photograph with another target, and the template after 30 trusted frames of it."""
    picture = PHOTO.clone()
    picture[120:190, 130:220] = torch.tensor(load_sample_image("flower.jpg"))[150:220, 230:320]
    frames, template = Frames.shared(picture, 1), TEMPLATE
    for _ in range(30):
        evidence = look(template, frames)
        template = MODEL.adapt(template, evidence, MODEL.assess(template, frames, evidence), torch.ones(1))
        template = MODEL.maintain(template, frames, POSE, torch.tensor([False]), MODEL.periphery.every)
    return frames, template


@pytest.mark.parametrize(
    ("part", "measure"),
    [
        ("periphery", lambda evidence: evidence.survey.scores[0, 0, 15:17, 15:17].mean()),
        ("odds", lambda evidence: evidence.survey.scores[0, 1, 15:17, 15:17].mean()),
        ("fovea", lambda evidence: evidence.match.fixation.similarity.mean()),
    ],
)
def test_each_part_learns_a_target_that_has_changed(repainted, part, measure):
    frames, learned = repainted
    stale = learned._replace(**{part: getattr(TEMPLATE, part)})
    assert measure(look(learned, frames)) > measure(look(stale, frames)) + 0.1


def test_the_foveas_mean_and_what_is_usual_move_towards_what_is_seen(repainted):
    frames, learned = repainted
    evidence = look(learned, frames)
    view, cues = evidence.match.fixation.view, MODEL.assess(learned, frames, evidence).cues
    assert (learned.fovea.mean - view).norm() < 0.6 * (TEMPLATE.fovea.mean - view).norm()
    assert (learned.usual - cues).norm() < 0.6 * (TEMPLATE.usual - cues).norm()


def test_colour_alone_draws_the_periphery_to_a_scrambled_target():
    picture = torch.full((200, 300, 3), 90, dtype=torch.uint8)
    noise = torch.randint(200, 256, (2, 40, 40), generator=torch.Generator().manual_seed(0))
    first, second, pose = picture.clone(), picture.clone(), to_poses(torch.tensor([[130.0, 80, 40, 40]]))
    first[80:120, 130:170, 0], second[80:120, 165:205, 0] = noise
    template = MODEL.init(Frames.shared(first, 1), pose)
    deaf = template._replace(periphery=template.periphery._replace(filter=0 * template.periphery.filter))
    values, region = MODEL.survey(deaf, Frames.shared(second, 1), pose).log_likelihood
    assert (to_frame(cell_grid(32), region)[0, values.argmax()] - torch.tensor([185, 100])).norm() < 6


def assess(frames, pose, gazes):
    survey = MODEL.survey(TEMPLATE, frames, POSE)
    match = MODEL.match(TEMPLATE, frames, pose[:, None], POSE, gazes)
    return MODEL.assess(TEMPLATE, frames, Evidence(survey, match, gazes, torch.zeros(1, 1), pose))


def test_a_gaze_earns_less_where_it_is_covered_or_disagrees_with_the_estimate():
    gazes = torch.tensor([[[-0.7, 0], [0.7, 0]]])
    covered = PHOTO.clone()
    covered[110:200, 110:175] = PHOTO[300:390, 400:465]
    left, right = assess(Frames.shared(covered, 1), POSE, gazes).rewards[0]
    assert right > 0.7 > 0.4 > left
    assert assess(FRAMES, POSE + torch.tensor([12, 0, 0, 0, 0]), gazes).rewards.max() < 0.1


def test_confidence_tells_the_target_from_another_place():
    assert assess(FRAMES, POSE, CENTRE).confidence > 0.99
    assert assess(Frames.shared(PHOTO.flip(0, 1), 1), POSE, CENTRE).confidence < 0.1


@pytest.mark.parametrize(
    "options", [{"periphery": {"cells": 31}}, {"fovea": {"cells": 4000}}, {"rbm": FactoredRBM(132, 8, 8)}]
)
def test_unusable_settings_are_refused(options):
    with pytest.raises(InputError):
        CorrelationModel(**options)
