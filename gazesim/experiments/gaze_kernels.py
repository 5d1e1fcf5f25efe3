"""The paper's Figure 3: how often GP-UCB keeps the track, for each kernel and prior on the length scale."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from gazesim.data.digits import CLASSES
from gazesim.errors import InputError
from gazesim.experiments.study import Report, Study, follow, summarise
from gazesim.gaze.bayesopt import DIGIT_HALF_WIDTH, BayesOpt
from gazesim.gaze.process import KERNELS
from gazesim.plotting.gaze import success_figure

PRIORS = {"strong": (3, 3), "weak": (10, 1)}  # Figure 3's scale in pixels, and degrees of freedom.
LENGTH_SCALES = (
    2,
    4,
    8,
    16,
)  # In pixels: from a stroke's width to most of the digit. The paper settles on 8.
PAPER = "consistently high"  # Its text gives no number.


def run(study: Study, length_scales: Sequence[float] = LENGTH_SCALES) -> Report:
    """Track ten digits by `study.seeds` videos without noise, as one batch, under each setting."""
    listed = isinstance(length_scales, Sequence) and len(length_scales)
    if not listed or not all(isinstance(length, int | float) for length in length_scales):
        raise InputError(f"length_scales is a list of pixels, such as [4,8]; got {length_scales}.")
    policies = {
        (prior, kernel, length): BayesOpt.preset(
            "paper",
            kernel=kernel,
            length_scale=length / DIGIT_HALF_WIDTH,
            prior_scale=PRIORS[prior][0] / DIGIT_HALF_WIDTH,
            prior_freedom=PRIORS[prior][1],
        )
        for prior, kernel, length in product(PRIORS, KERNELS, length_scales)
    }
    videos = study.videos(noise=0.0)
    metrics: dict[str, Any] = {prior: {kernel: {} for kernel in KERNELS} for prior in PRIORS}
    rows = []
    for (prior, kernel, length), policy in study.progress(list(policies.items())):
        errors = follow(study.make_tracker(policy=policy), videos)
        by_digit = [1 - summarise(errors[videos.labels == digit])["lost_rate"] for digit in range(CLASSES)]
        figures = summarise(errors)
        success = 1 - figures["lost_rate"]
        metrics[prior][kernel][f"{length:g}"] = figures | {"success_rate": success, "digits": by_digit}
        rows.append([prior, kernel, length, success, min(by_digit), figures["mean_error"], PAPER])
    header = ("prior", "kernel", "length_scale", "success_rate", "worst_digit", "mean_error", "paper")
    return Report(metrics, header, rows, success_figure(metrics))
