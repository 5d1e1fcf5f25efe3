"""The paper's Table 1: each gaze policy's tracking error on noisy digit videos, and on our harder ones."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

from gazesim.appearance.glimpse import GlimpseModel
from gazesim.appearance.recognition import DigitRecogniser
from gazesim.data.digit_videos import DigitVideos
from gazesim.data.digits import CLASSES
from gazesim.errors import InputError
from gazesim.experiments.study import Report, Study, follow, summarise
from gazesim.gaze import EXP3, BayesOpt, Centre, Hedge, Random, RoundRobin
from gazesim.plotting.gaze import error_figure
from gazesim.settings import arguments_of, revise
from gazesim.tracking import Tracker

POLICIES = {"hedge": Hedge, "exp3": EXP3, "random": Random, "centre": Centre, "round_robin": RoundRobin}
# `best_centre` is the tracker `best` with its gaze held at the centre, which shows what its policy is worth.
GAZES = ("bayesopt", *POLICIES, "best", "best_centre")
# The form of each part's videos. `factored` has the authors' again, through the factored RBM. In `wide` a
# digit is two and a half glimpses across.
PARTS: dict[str, dict[str, Any]] = {
    "authors": {},
    "hard": {"hard": True},
    "wide": {"hard": True, "enlarged": 3},
    "factored": {},
}
FIGURES = ("mean_error", "median_error", "variance", "lost_rate", "recognition")

# Table 1: the mean error and its variance for digits 0 to 9, then for their average.
PAPER = {
    "bayesopt": (
        (5.36, 7.92, 2.62, 4.05, 1.70, 8.31, 4.94, 12.09, 1.52, 9.06, 5.76),
        (2.32, 2.52, 3.89, 1.67, 5.10, 3.35, 2.28, 3.53, 2.76, 1.66, 2.91),
    ),
    "hedge": (
        (2.97, 3.20, 2.97, 2.92, 3.14, 2.96, 2.86, 2.98, 2.81, 3.15, 3.00),
        (1.56, 2.19, 1.99, 2.00, 1.80, 2.08, 1.96, 1.76, 1.64, 3.73, 2.07),
    ),
    "exp3": (
        (3.18, 3.03, 65.46, 91.81, 2.62, 7.20, 67.54, 2.97, 3.06, 77.01, 32.39),
        (5.05, 10.08, 3212.16, 3671.66, 2.35, 303.29, 2346.82, 3.99, 2.71, 3135.17, 1269.33),
    ),
}


def run(study: Study, gazes: Sequence[str] = GAZES, parts: Sequence[str] = (*PARTS,)) -> Report:
    """Track ten digits by `study.seeds` videos, as one batch, with each of `gazes` in each of `parts`."""
    for chosen, known in ((gazes, GAZES), (parts, PARTS)):
        if not chosen or not set(chosen) <= set(known):
            raise InputError(f"Cannot run {chosen}: give a list from [{','.join(known)}].")
    if not isinstance(study.make_tracker().engine.policy, BayesOpt):
        raise InputError(
            "gaze_policies runs every gaze. To run some, give +gaze_policies.gazes=[hedge,exp3]."
        )
    videos = {part: study.videos(**PARTS[part]) for part in parts}
    runs = list(dict.fromkeys(product(parts, gazes)))
    results: dict[str, dict[str, Any]] = {part: {} for part in parts}
    for part, gaze in study.progress(runs):
        results[part][gaze] = _measure(_tracker(study, gaze, part), videos[part])

    rows = []
    for part, gaze in runs:
        result = results[part][gaze]
        paper = (
            zip(*PAPER[gaze], strict=True)
            if gaze in PAPER and not PARTS[part]
            else [("", "")] * (CLASSES + 1)
        )
        for (digit, figures), theirs in zip([*result["digits"].items(), ("all", result)], paper, strict=True):
            rows.append([part, gaze, digit, *(figures.get(name, "") for name in FIGURES), *theirs])
    header = ("part", "gaze", "digit", *FIGURES, "paper_mean_error", "paper_variance")
    figure = error_figure(results, {gaze: means[-1] for gaze, (means, _) in PAPER.items()})
    metrics = results.pop("authors", {}) | results
    return Report(metrics, header, rows, figure, rows[CLASSES :: CLASSES + 1])


def _tracker(study: Study, gaze: str, part: str) -> Tracker:
    make: Callable[..., Tracker] = study.make_tracker
    if gaze.startswith("best"):
        make = partial(Tracker.preset, "best", seed=study.seed, device=study.device)
    if policy := POLICIES.get(gaze.removeprefix("best_")):
        make = partial(make, policy=policy())
    model = make().engine.appearance
    if part == "factored":
        return make(appearance=DigitRecogniser(rbm="factored"))
    if isinstance(model, GlimpseModel) and part == "wide":
        model = revise(model, {"magnification": PARTS[part]["enlarged"]})
    elif isinstance(model, GlimpseModel):
        model = DigitRecogniser(**arguments_of(model))
    return make(appearance=model)


def _measure(tracker: Tracker, videos: DigitVideos) -> dict[str, Any]:
    errors = follow(tracker, videos)
    groups = [videos.labels == digit for digit in range(CLASSES)] + [videos.labels >= 0]
    figures: list[dict[str, Any]] = [summarise(errors[group]) for group in groups]
    if isinstance(tracker.engine.appearance, DigitRecogniser):
        right = tracker.state.template.log_belief.argmax(1).cpu() == videos.labels
        for group, figure in zip(groups, figures, strict=True):
            figure["recognition"] = right[group].double().mean().item()
    return figures.pop() | {"digits": {str(digit): figure for digit, figure in enumerate(figures)}}
