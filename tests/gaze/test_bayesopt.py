import math

import gpytorch
import pytest
import torch
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel

from gazesim.experiments.gaze_kernels import LENGTH_SCALES
from gazesim.gaze import BayesOpt, acquisition
from gazesim.gaze.bayesopt import DIGIT_HALF_WIDTH
from gazesim.gaze.process import KERNELS, Posterior
from gazesim.geometry import cell_grid

CPU = torch.device("cpu")
SMOOTHNESS = {"matern52": 2.5, "matern32": 1.5}


class StudentTPrior(gpytorch.priors.Prior, torch.distributions.StudentT):
    def __init__(self, *arguments):
        torch.nn.Module.__init__(self)
        torch.distributions.StudentT.__init__(self, *arguments)
        self._transform = None


class Exact(gpytorch.models.ExactGP):
    """GPyTorch's own GP on rows of (x, y, time)."""

    def __init__(self, inputs, rewards, kernel, hyperparameters, drift=0.0, level=0.0, prior=None):
        super().__init__(inputs.double(), rewards.double(), gpytorch.likelihoods.GaussianLikelihood())
        options = {"ard_num_dims": 2, "active_dims": (0, 1), "lengthscale_prior": prior}
        space = MaternKernel(SMOOTHNESS[kernel], **options) if kernel in SMOOTHNESS else RBFKernel(**options)
        time = MaternKernel(0.5, active_dims=(2,))
        self.covariance, self.level = ScaleKernel(space * time if drift else space), level
        self.double()
        values = hyperparameters.double().exp()
        space.lengthscale, self.covariance.outputscale = values[:2], values[2] ** 2
        self.likelihood.noise = values[3] ** 2
        if drift:
            time.lengthscale = -2 / math.log(1 - drift)

    def forward(self, inputs):
        mean = torch.full_like(inputs[:, 0], self.level)
        return gpytorch.distributions.MultivariateNormal(mean, self.covariance(inputs))

    def predict(self, gazes, time):
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(10_000):
            result = self.eval()(torch.nn.functional.pad(gazes, (0, 1), value=time).double())
            return result.mean.float(), result.stddev.float()


def bump(gazes, peak=(0.3, -0.2), width=0.5):
    return 0.2 + 0.6 * (-(gazes - torch.as_tensor(peak)).square().sum(-1) / (2 * width**2)).exp()


def play(policy, frames, reward=lambda gazes, frame: bump(gazes), batch=1, noise=0.05, confidence=1.0):
    """The last state, and the history: (x, y, time) [B, T, 3] and rewards [B, T]."""
    state, generator, history = policy.init(batch, CPU), torch.Generator().manual_seed(0), []
    for frame in range(frames):
        state = policy.maintain(state, frame + 1)
        gazes = policy.select(state, torch.zeros(batch, 2), torch.full((batch,), confidence))
        rewards = reward(gazes, frame) + noise * torch.randn(batch, 1, generator=generator)
        state = policy.observe(state, gazes, rewards)
        history.append(torch.cat([gazes[:, 0], torch.full_like(rewards, frame), rewards], 1))
    history = torch.stack(history, 1)
    return state, history[..., :3], history[..., 3]


@pytest.mark.parametrize("pixels", LENGTH_SCALES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_posterior_matches_the_exact_gp_on_a_whole_video(kernel, pixels):
    """300 rewards overflow the memory. The length scale is held where the sweep puts it."""
    policy = BayesOpt.preset("paper", kernel=kernel, length_scale=pixels / DIGIT_HALF_WIDTH)
    policy.process.fit = lambda memory, hyperparameters, steps: hyperparameters
    state, inputs, rewards = play(policy, 300)
    gazes = cell_grid(15) * policy.extent
    exact = Exact(inputs[0], rewards[0], kernel, state.hyperparameters[0]).predict(gazes, 300)
    assert state.hyperparameters[0, :2].exp().tolist() == pytest.approx([pixels / DIGIT_HALF_WIDTH] * 2)
    for ours, theirs in zip(policy.posterior(state, gazes), exact, strict=True):
        assert (ours[0] - theirs).abs().max() < 0.05


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_drifting_posterior_matches_the_exact_gp_in_space_and_time(kernel):
    policy = BayesOpt(kernel=kernel)
    state, inputs, rewards = play(policy, 150)
    level = Posterior(policy.process, state.memory, state.hyperparameters).level.item()
    exact = Exact(inputs[0], rewards[0], kernel, state.hyperparameters[0], policy.drift, level)
    for ours, theirs in zip(
        policy.posterior(state, cell_grid(9)), exact.predict(cell_grid(9), 150), strict=True
    ):
        assert (ours[0] - theirs).abs().max() < 0.05


@pytest.mark.parametrize("drift", [0, 0.1])
def test_between_searches_the_shortlist_holds_the_exact_posterior(drift):
    policy = BayesOpt(drift=drift, learn_level=False)
    state, inputs, rewards = play(policy, 29)
    exact = Exact(inputs[0], rewards[0], "squared_exponential", state.hyperparameters[0], drift)
    mean, deviation = exact.predict(state.shortlist.gazes[0], 29)
    torch.testing.assert_close(state.shortlist.lift[0], mean, atol=1e-4, rtol=0)
    torch.testing.assert_close(state.shortlist.covariance[0].diagonal().sqrt(), deviation, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_fit_reaches_the_peak_of_gpytorchs_marginal_likelihood_with_its_prior(kernel):
    policy = BayesOpt.preset("paper", kernel=kernel, fit_every=1000)
    state, inputs, rewards = play(policy, 40, lambda gazes, frame: bump(gazes * torch.tensor([2, 0.5])))
    fitted = policy.process.fit(state.memory.latest(40), state.hyperparameters, 60)[0]
    model = Exact(inputs[0], rewards[0], kernel, fitted, prior=StudentTPrior(1, 0.8, 1.0))
    density = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    density(model(*model.train_inputs), model.train_targets).backward()
    slopes = [
        value.grad * value.detach().sigmoid().reciprocal() * torch.nn.functional.softplus(value.detach())
        for value in model.parameters()
    ]
    assert max(slope.abs().max() for slope in slopes) < 2e-3
    assert fitted[1] > fitted[0] + math.log(1.5)


def test_hyperparameters_move_only_after_ten_rewards():
    policy = BayesOpt.preset("paper")
    first = policy.init(1, CPU)
    assert torch.equal(play(policy, 10)[0].hyperparameters, first.hyperparameters)
    assert not torch.equal(play(policy, 11)[0].hyperparameters, first.hyperparameters)
    assert torch.equal(policy.maintain(first, 41).hyperparameters, first.hyperparameters)


def test_the_gaze_maximises_the_bound_under_the_papers_beta():
    policy = BayesOpt.preset("paper")
    state = policy.maintain(play(policy, 50, batch=8)[0], 51)
    root = math.sqrt(2 * math.log(51**3 * math.pi**2 / (3 * 0.001)))
    mean, deviation = policy.posterior(state, cell_grid(61) * policy.extent)
    chosen = policy.posterior(state, policy.select(state, torch.zeros(8, 2), torch.ones(8))[:, 0])
    shortfall = (mean + root * deviation).amax(1) - (chosen[0] + root * chosen[1]).diagonal()
    # The search is local, so now and then it misses a narrow peak that is a little higher.
    assert shortfall.median() < 0.001 and shortfall.max() < 0.02


def test_after_the_first_search_every_gaze_is_a_point_that_botorch_returned(monkeypatch):
    found, search = [], acquisition.gen_candidates_torch

    def spy(*arguments):
        result = search(*arguments)
        found.append(result[0].detach().float().view(-1, 2))
        return result

    monkeypatch.setattr(acquisition, "gen_candidates_torch", spy)
    gazes = play(BayesOpt(), 100)[1][0, 10:, :2]
    assert (gazes[:, None] == torch.cat(found)).all(2).any(1).all()


def test_drift_follows_a_peak_that_jumps():
    def reward(gazes, frame):
        return bump(gazes, (0.6 if frame // 60 % 2 else -0.6, 0), 0.7)

    def on_the_new_side(policy):
        return (play(policy, 70, reward, batch=20)[1][:, 65:, 0] > 0).float().mean()

    assert on_the_new_side(BayesOpt()) > 0.8
    assert on_the_new_side(BayesOpt(drift=0)) < 0.4


def test_caution_stops_exploring_while_the_track_is_unsure():
    def earned(caution, confidence):
        policy = BayesOpt.preset("paper", caution=caution)
        state = policy.maintain(play(policy, 10, batch=10)[0], 11)
        return bump(policy.select(state, torch.zeros(10, 2), torch.full((10,), confidence))).mean()

    assert earned(2, 1.0) == earned(0, 0.1)
    assert earned(2, 0.1) > earned(0, 0.1) + 0.05


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_gaze_500_times_with_a_constant_reward(preset):
    policy, gaze = BayesOpt.preset(preset), torch.tensor([[[0.25, -0.5]]])
    state = policy.init(1, CPU)
    for frame in range(1, 501):
        state = policy.observe(policy.maintain(state, frame), gaze, torch.full((1, 1), 0.7))
    mean, deviation = policy.posterior(state, torch.tensor([[0.25, -0.5], [-1, 1]]))
    assert mean[0, 0].item() == pytest.approx(0.7, abs=0.02) and deviation[0, 0] < deviation[0, 1]
    assert policy.select(state, torch.zeros(1, 2), torch.ones(1)).abs().max() <= 1
