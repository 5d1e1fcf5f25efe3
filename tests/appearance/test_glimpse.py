import itertools

import pytest
import torch
from torch.nn.functional import avg_pool2d, pad

from gazesim import Tracker
from gazesim.appearance.glimpse import GlimpseModel
from gazesim.appearance.glimpse_rbm import GlimpseRBM
from gazesim.appearance.glimpse_sensor import GlimpseSensor, build_pyramid, random_glimpses
from gazesim.appearance.rbm import RBM, BinaryRBM
from gazesim.appearance.recognition import DigitRecogniser, MultiFixationRBM
from gazesim.data.digit_videos import DigitVideos
from gazesim.data.frames import Frames
from gazesim.errors import InputError
from gazesim.experiments.study import follow
from gazesim.gaze import Hedge
from gazesim.geometry import cell_grid, to_poses
from gazesim.records import map_tensors
from gazesim.tracking.noise import NoiseSource
from tests.digit_files import typed_digits
from tests.fake_cuda import fake_cuda, no_host_work, on_fake_cuda

DIGITS = typed_digits()


def draw(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def cut_by_hand(image, x, y):
    """The glimpse around the pixel corner (x, y), by slicing and pooling."""
    values = []
    for half, cell in ((4, 1), (8, 2), (12, 4)):
        cells = avg_pool2d(image[None, y - half : y + half, x - half : x + half], cell)[0]
        keep = torch.ones_like(cells, dtype=torch.bool)
        hole = (half - 4) // cell
        keep[
            len(cells) // 2 - hole : len(cells) // 2 + hole, len(cells) // 2 - hole : len(cells) // 2 + hole
        ] = False
        values.append(cells[keep])
    return torch.cat(values)


def scene(x, y, zoom=1):
    """Each digit alone with its tile's corner at (x, y), and its pose."""
    images = pad(DIGITS.images, (x, 72 - x, y, 72 - y)).repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    poses = to_poses(torch.tensor([x + 4.0, y + 4, 20, 20]).expand(10, 4) * zoom)
    return Frames.each(images[..., None].expand(-1, -1, -1, 3)), poses


def test_a_glimpse_is_three_pooled_rings_and_draws_back_as_a_picture():
    image, sensor, centres = draw(40, 50), GlimpseSensor(), torch.tensor([[[12.0, 12], [38, 28], [21, 17]]])
    glimpses = sensor.read(build_pyramid(image[None]), centres, torch.ones_like(centres))[0]
    for glimpse, (x, y) in zip(glimpses, centres[0].long(), strict=True):
        torch.testing.assert_close(glimpse, cut_by_hand(image, x, y), atol=1e-4, rtol=0)
        torch.testing.assert_close(cut_by_hand(sensor.picture(glimpse), 12, 12), glimpse)
    assert glimpses.shape == (3, 132)


@pytest.mark.parametrize("rbm", ["binary", "factored"])
@pytest.mark.parametrize("gazes", [[[0.5, -1]], [[0, 0], [1, 1], [-0.5, 0.2]]])
def test_the_likelihood_is_the_bhattacharyya_coefficient_of_the_hidden_units(rbm, gazes):
    model, gazes = GlimpseModel(rbm, sharpness=200), torch.tensor(gazes, dtype=torch.float32)
    template = model.init(*scene(36, 36))
    frames, poses = scene(40, 33)
    shifts = cell_grid(5) * 7.5
    found = model.match(
        template, frames, poses[:, None] + pad(shifts, (0, 3)), poses, gazes.expand(10, -1, -1)
    )
    clean, image = template.window.pyramid[7, 0, :54], frames.pixels.view(10, 100, 100, 3)[7, ..., 0] / 255
    for (k, gaze), (n, shift) in itertools.product(enumerate(gazes), enumerate(shifts)):
        p = model.machine.hidden(cut_by_hand(clean, *(27 + 10 * gaze).round().long()))
        q = model.machine.hidden(cut_by_hand(image, *(poses[7, :2] + shift + 10 * gaze).round().long()))
        expected = 200 * ((p / p.sum() * q / q.sum()).sqrt().sum() - 1)
        assert found.log_likelihood[7, k, n].item() == pytest.approx(expected.item(), abs=0.05)


@pytest.mark.parametrize("zoom", [1, 3])
def test_the_true_pose_scores_best_at_any_size_and_far_ones_never_do(zoom):
    model, (frames, poses) = GlimpseModel(), scene(30, 41, zoom)
    shifts = torch.cat([cell_grid(9) * 9, torch.tensor([[40.0, 0], [0, -500]])]) * zoom
    particles = poses[:, None] + pad(shifts, (0, 3))
    scores = model.match(
        model.init(*scene(36, 36)), frames, particles, poses, torch.zeros(10, 1, 2)
    ).log_likelihood[:, 0]
    assert (scores.argmax(1) == 40).all() and (scores[:, -2:] == scores.amin(1, keepdim=True)).all()


def test_a_faint_target_gets_a_sharper_likelihood_unless_one_is_given():
    frames, poses = scene(36, 36)
    faint = frames._replace(pixels=frames.pixels // 4 + 100)
    assert (GlimpseModel().init(frames, poses).sharpness == 25).all()
    assert (GlimpseModel().init(faint, poses).sharpness > 50).all()
    assert (GlimpseModel(sharpness=25).init(faint, poses).sharpness == 25).all()


def test_the_template_loses_speckle_and_keeps_a_thin_line():
    image = torch.zeros(60, 60, 3, dtype=torch.uint8)
    image[20:40, 30] = image[25, 22] = image[5, 30] = 255
    template = GlimpseModel().init(Frames.shared(image, 1), to_poses(torch.tensor([[20.0, 20, 20, 20]])))
    assert template.window.pyramid[0, 0, :54].nonzero().tolist() == [[row, 27] for row in range(18, 36)]


def test_a_glimpse_rbm_is_saved_as_a_plain_one_with_the_same_features(tmp_path):
    rbm, glimpses = GlimpseRBM(hidden=7), random_glimpses(DIGITS.images, 25, torch.Generator().manual_seed(0))
    rbm.save(tmp_path / "rbm")
    torch.testing.assert_close(RBM.load(tmp_path / "rbm").hidden(glimpses), rbm.hidden(glimpses))
    assert glimpses.shape == (25, 132)


def test_impossible_settings_are_refused():
    with pytest.raises(InputError, match="train one on glimpses"):
        GlimpseModel(BinaryRBM(25, 4))
    with pytest.raises(InputError, match="sharpness"):
        GlimpseModel(sharpness=0)
    with pytest.raises(InputError, match="at least 24"):
        random_glimpses(DIGITS.images[:, :20], 5, torch.Generator())


def test_the_multi_fixation_free_energy_equals_a_sum_over_its_hidden_units():
    machine = MultiFixationRBM(features=5, classes=3, fixations=2, factors=4, hidden=3).requires_grad_(False)
    for bias in (machine.feature_bias, machine.hidden_bias, machine.class_bias):
        bias += draw(len(bias))
    features, gazes = draw(2, 5), 2 * draw(2, 2) - 1
    hidden = torch.tensor(list(itertools.product([0.0, 1], repeat=3)))
    three_way = torch.einsum(
        "td,df,tf,fh,sh->s", features, machine.filters, machine.gate(gazes), machine.pooling, hidden
    )
    harmony = three_way + hidden @ machine.hidden_bias + (features @ machine.feature_bias).sum()
    harmony = harmony[:, None] + hidden @ machine.class_weights.T + machine.class_bias
    torch.testing.assert_close(machine.free_energy(features[None], gazes[None])[0], -harmony.logsumexp(0))


@pytest.mark.parametrize("preset", ["paper", "best"])
def test_the_presets_follow_and_recognise_digits(preset):
    tracker = Tracker.preset(preset, appearance=DigitRecogniser())
    assert follow(tracker, DigitVideos(DIGITS, DIGITS, frames=40)).mean() < 1.5
    belief = tracker.state.template.log_belief.exp()
    # Chance is 1. Print is not the handwriting that the machine learned, which a real-data test checks.
    assert (belief.argmax(1) == DIGITS.labels).sum() >= 6
    torch.testing.assert_close(belief.sum(1), torch.ones(10))


def test_confidence_falls_when_the_digit_goes_and_the_state_resumes(tmp_path):
    (frames, _), tracker, other = scene(36, 36), Tracker.preset("paper"), Tracker.preset("paper")
    tracker.init(frames, [[40, 40, 20, 20]] * 10)
    assert min([tracker.update(frames).confidence.min() for _ in range(5)]) > 0.6
    tracker.save(tmp_path / "state")
    other.load(tmp_path / "state")
    for _ in range(8):
        result, resumed = (one.update(frames._replace(pixels=frames.pixels * 0)) for one in (tracker, other))
    assert result.confidence.max() < 0.1 and torch.equal(result.boxes, resumed.boxes)


@pytest.mark.parametrize(("rbm", "policy"), [("binary", None), ("factored", Hedge())])
def test_the_step_does_no_host_work(rbm, policy):
    tracker, (frames, _) = (
        Tracker.preset("paper", appearance=DigitRecogniser(rbm=rbm), policy=policy),
        scene(36, 36),
    )
    tracker.init(frames, [[40, 40, 20, 20]] * 10)
    inputs = (tracker.state, frames, NoiseSource(0, tracker.engine.filter, tracker.device).draw(range(10), 1))
    with fake_cuda(tracker.engine):
        inputs = [map_tensors(on_fake_cuda, record) for record in inputs]
        with no_host_work():
            assert tracker.engine.step(*inputs)[0].box.is_cuda


@pytest.mark.cuda
def test_cuda_follows_as_the_cpu_does():
    cpu, cuda = (
        follow(Tracker.preset("paper", device=name), DigitVideos(DIGITS, DIGITS, frames=30, device=name))
        for name in ("cpu", "cuda")
    )
    assert cuda.mean().item() == pytest.approx(cpu.mean().item(), abs=0.2)
