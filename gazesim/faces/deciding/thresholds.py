"""Thresholds for a chosen false-accept rate. Scores are minus a distance, whose log is close to normal."""

import math

import numpy as np
from scipy import special
from torch import Tensor

from gazesim.errors import InputError

# The lowest rate that may be asked for. It is far beyond what a folder's worth of pairs can confirm.
MIN_RATE = 1e-6
# The deviation of the log distance between different people, on Pointing'04 with the default descriptor.
LOG_SPREAD = 0.137


def check_rate(far: float) -> None:
    """Refuse a false-accept rate that no threshold can be set for."""
    if not MIN_RATE <= far <= 0.5:
        raise InputError(
            f"The false-accept rate is a share from {MIN_RATE:g} to 0.5, such as 0.001, not {far:g}."
        )


def threshold_for(log_distances: Tensor, far: float, people: int) -> float:
    """The score that a new wrong pair passes with probability `far`, from wrong pairs [P] among `people`.

    A few people give too few pairs to count a rare event, and pairs of the same two people are not
    independent. So this is the stricter of the counted quantile and a Student-t prediction bound that takes
    each two people for one observation.
    """
    logs, pairs = log_distances.double().cpu().numpy(), people * (people - 1) // 2
    bound = logs.mean() + special.stdtrit(pairs - 1, far) * logs.std(ddof=1) * math.sqrt(1 + 1 / people)
    return -math.exp(min(np.quantile(logs, far), bound))


def gallery_threshold(threshold: float, far: float, people: int, log_spread: float = LOG_SPREAD) -> float:
    """The score at which a stranger matches any of `people` as rarely as one wrong pair passes `threshold`.

    Each person is one more chance of a false match, so each gets the rate far / people.
    """
    return threshold * math.exp(log_spread * (special.ndtri(far / people) - special.ndtri(far)))
