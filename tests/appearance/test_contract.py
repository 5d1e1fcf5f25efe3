"""What every appearance model promises."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from gazesim.appearance import CorrelationModel, DigitRecogniser, Evidence, GlimpseModel
from gazesim.data import Frames, balloons
from gazesim.geometry import to_poses
from gazesim.records import flatten, map_tensors, unflatten
from tests.fake_cuda import fake_cuda, no_host_work, on_fake_cuda

MODELS = {
    "correlation": CorrelationModel,
    "small": partial(CorrelationModel, periphery={"cells": 16}, fovea={"cells": 9}, features={"cell": 4}),
    "glimpse": GlimpseModel,
    "factored": partial(GlimpseModel, "factored"),
    "recogniser": DigitRecogniser,
}
SCENE = balloons(2, 480, 240, targets=3)
PICTURES, POSES = list(SCENE), to_poses(SCENE.boxes)
# The first particle is at the truth, and the others a few pixels to each side.
SHIFTS = torch.nn.functional.pad(torch.tensor([[0.0, 0], [6, 0], [-6, 0], [0, 6], [0, -6]]), (0, 3))
GAZES = torch.tensor([[[0.0, 0], [0.5, -0.5]]])


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def inputs(rows, trust=1.0):
    poses = POSES[1, rows]
    gazes, trusts = GAZES.repeat(len(rows), 1, 1), torch.full((len(rows),), trust)
    return Frames.shared(PICTURES[1], len(rows)), poses, poses[:, None] + SHIFTS, gazes, trusts


def start(model, rows):
    return model.init(Frames.shared(PICTURES[0], len(rows)), POSES[0, rows])


def step(model, template, frames, poses, particles, gazes, trust):
    """The log likelihood, the confidence and the next template."""
    survey = model.survey(template, frames, poses)
    match = model.match(template, frames, particles, poses, gazes)
    evidence = Evidence(survey, match, gazes, match.log_likelihood.select(1, 0).log_softmax(-1), poses)
    assessment = model.assess(template, frames, evidence)
    return match.log_likelihood, assessment.confidence, model.adapt(template, evidence, assessment, trust)


def layout(template):
    return {name: (tensor.shape, tensor.dtype) for name, tensor in flatten(template).items()}


def test_the_true_pose_scores_best_and_the_template_keeps_its_shapes(model):
    template = start(model, [0, 1, 2])
    scores, confidence, after = step(model, template, *inputs([0, 1, 2]))
    assert scores.shape == (3, 2, 5) and scores[:, 0].argmax(-1).tolist() == [0, 0, 0]
    assert ((confidence > 0.5) & (confidence <= 1)).all()
    assert layout(after) == layout(template) and {len(own) for own in flatten(after).values()} == {3}


def test_a_target_does_not_depend_on_its_batch(model):
    together, alone = (step(model, start(model, rows), *inputs(rows)) for rows in ([0, 1, 2], [1]))
    for own, other in zip(alone, together, strict=True):
        assert_close(own, map_tensors(lambda tensor: tensor[1:2], other), atol=0.02, rtol=0.01)


def test_nothing_is_changed_in_place_drawn_or_hidden_in_the_model(model, request):
    before, template = torch.get_rng_state(), start(model, [0, 1])
    stored = {name: tensor.clone() for name, tensor in flatten(template).items()}
    first = step(model, template, *inputs([0, 1]))
    assert_close(flatten(template), stored, atol=0, rtol=0)
    assert torch.equal(before, torch.get_rng_state())
    fresh = MODELS[request.node.callspec.params["model"]]()
    assert_close(step(fresh, unflatten(template, stored), *inputs([0, 1])), first, atol=1e-4, rtol=0)


def test_an_untrusted_frame_teaches_nothing(model):
    template = start(model, [0])
    other = (Frames.shared(PICTURES[1].flip(0), 1), *inputs([0], trust=0.0)[1:])
    after = step(model, template, *other)[2]
    assert_close(
        step(model, after, *inputs([0]))[:2], step(model, template, *inputs([0]))[:2], atol=0.01, rtol=0
    )


def test_a_step_does_no_host_work(model):
    given = (start(model, [0, 1]), *inputs([0, 1]))
    with fake_cuda(model):
        given = [map_tensors(on_fake_cuda, record) for record in given]
        with no_host_work():
            after = step(model, *given)[2]
    assert all(tensor.is_cuda for tensor in flatten(after).values())


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(model):
    given = (start(model, [0, 1]), *inputs([0, 1]))
    expected = step(model, *given)[:2]
    found = step(model.cuda(), *(map_tensors(torch.Tensor.cuda, record) for record in given))[:2]
    assert_close(found, expected, atol=0.05, rtol=0.02, check_device=False)
