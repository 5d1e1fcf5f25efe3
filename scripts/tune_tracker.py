"""Search the default tracker's settings with BoTorch, for success AUC on `tracking` and `tracking-tune`.

    python -m scripts.tune_tracker --data DATA [--trials 40] [SETTING ...]

Each setting is tried from half to twice its default. One run's AUC is uncertain by about 0.005, so the answer
is the best of the model's means and not the best run. It is printed as overrides for `gazesim track`.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from benchmarks.harness import argument_parser
from benchmarks.runs import passes
from benchmarks.sequences import TUNING, auc, read_sequences
from benchmarks.trackers import follow_together
from gazesim import Tracker
from gazesim.settings import dotted

SETTINGS = [
    *(f"appearance.extent.{name}" for name in ("gain", "slack", "spread")),
    *(f"appearance.periphery.{name}" for name in ("rate", "colour_weight")),
    "appearance.background.weight",
    "appearance.colour.rate",
    "appearance.fovea.first_share",
    "filter.motion.position",
    "loss.lose",
]


def nested(changes: Mapping[str, float]) -> dict[str, Any]:
    """The inverse of `dotted`."""
    result: dict[str, Any] = {}
    for name, value in changes.items():
        *parts, last = name.split(".")
        reduce(lambda level, part: level.setdefault(part, {}), parts, result)[last] = value
    return result


def search(objective: Callable[[Tensor, int], float], size: int, trials: int) -> tuple[Tensor, Tensor]:
    """The best point of [0, 1]^size for a noisy `objective(point, seed)`, and its and the middle's means."""
    points = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(max(trials // 3, 2)).double()
    points[0] = 0.5
    values = [objective(point, seed) for seed, point in enumerate(points)]
    bounds = torch.tensor([[0.0], [1]]).double().expand(2, size)
    while True:
        model = SingleTaskGP(points, torch.tensor(values).double()[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if len(values) >= trials:
            means = model.posterior(points).mean[:, 0].detach()
            return points[means.argmax()], torch.stack([means.max(), means[0]])
        point, _ = optimize_acqf(qLogNoisyExpectedImprovement(model, points), bounds, 1, 4, 128)
        points = torch.cat([points, point])
        values.append(objective(point[0], len(values)))


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("names", nargs="*", metavar="SETTING", default=SETTINGS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    defaults, runs = dict(dotted(Tracker().settings)), passes(read_sequences(options, TUNING))
    if unfit := [name for name in options.names if not isinstance(defaults.get(name), float)]:
        parser.error(f"not a setting that holds a real number: {', '.join(unfit)}")

    def settings(point: Tensor) -> dict[str, float]:
        factors = zip(options.names, (4 ** (point - 0.5)).tolist(), strict=True)
        return {name: float(f"{defaults[name] * factor:.3g}") for name, factor in factors}

    def objective(point: Tensor, seed: int) -> float:
        both, create = runs["forwards"] + runs["reversed"], partial(Tracker, **nested(settings(point)))
        score = auc(follow_together(partial(create, seed=seed, device=options.device), both), both)
        print(f"# {score:.4f}", *settings(point).values(), flush=True)
        return score

    best, means = search(objective, len(options.names), options.trials)
    print("# The expected AUC is {:.4f}, and {:.4f} at the defaults.".format(*means))
    print(*(f"tracker.{name}={value}" for name, value in settings(best).items()))
