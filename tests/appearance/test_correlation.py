import math

import pytest
import torch
from sklearn.datasets import load_sample_image

from gazesim import InputError
from gazesim.appearance.base import Evidence
from gazesim.appearance.correlation import CorrelationModel
from gazesim.appearance.rbm import FactoredRBM
from gazesim.appearance.windows import sample_window
from gazesim.data.frames import Frames
from gazesim.geometry import cell_grid, to_frame, to_poses

PHOTO = torch.tensor(load_sample_image("china.jpg"))
FRAMES = Frames.shared(PHOTO, 1)
POSE = to_poses(torch.tensor([[130.0, 120, 90, 70]]))
CENTRE = torch.zeros(1, 1, 2)
MODEL = CorrelationModel()
TEMPLATE = MODEL.init(FRAMES, POSE)


def test_a_window_at_the_frames_own_scale_is_a_slice_and_turns_with_its_pose():
    pose = to_poses(torch.tensor([[100.0, 50, 24, 24]]))
    expected = PHOTO[48:76, 98:126].permute(2, 0, 1).float()
    torch.testing.assert_close(sample_window(FRAMES, pose, 24, 2)[0], expected, atol=0.05, rtol=0)
    pose[:, 4] = math.pi / 2
    torch.testing.assert_close(
        sample_window(FRAMES, pose, 24, 2)[0], expected.rot90(1, (1, 2)), atol=0.05, rtol=0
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


@pytest.mark.parametrize("options", [{"periphery": 31}, {"fovea": 4000}, {"rbm": FactoredRBM(132, 8, 8)}])
def test_unusable_settings_are_refused(options):
    with pytest.raises(InputError):
        CorrelationModel(**options)
