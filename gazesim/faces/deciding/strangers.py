"""How high strangers score. The upper tail of their scores is close to normal, which gives any threshold."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy import special
from torch import Tensor

from gazesim.errors import InputError

DEFAULT_RATE = 0.001
# The lowest rate that may be asked for. It is far beyond what a folder's worth of pairs can confirm.
MIN_RATE = 1e-6


def check_rate(far: float) -> None:
    """Refuse a false-accept rate that no threshold can be set for."""
    if not MIN_RATE <= far <= 0.5:
        raise InputError(
            f"The false-accept rate is a share from {MIN_RATE:g} to 0.5, such as 0.001, not {far:g}."
        )


class Strangers(NamedTuple):
    """The normal law that the highest scores of wrong pairs follow."""

    mean: float
    deviation: float

    @classmethod
    def through(cls, threshold: float, far: float, deviation: float) -> "Strangers":
        """The law of that `deviation` under which the share `far` passes `threshold`."""
        return cls(threshold + deviation * float(special.ndtri(far)), deviation)

    @classmethod
    def fit(cls, scores: Tensor, far: float, people: int) -> "Strangers":
        """From the `scores` [P] of wrong pairs among so many `people`, to be right at the rate `far`.

        A few people give too few pairs to count a rare event, and pairs of the same two people are not
        independent. So the threshold is the stricter of the counted quantile and a Student-t prediction bound
        that takes each two people for one observation.
        """
        values, pairs = scores.double().cpu().numpy(), people * (people - 1) // 2
        deviation = float(values.std(ddof=1))
        bound = values.mean() - special.stdtrit(pairs - 1, far) * deviation * math.sqrt(1 + 1 / people)
        return cls.through(float(max(np.quantile(values, 1 - far), bound)), far, deviation)

    @classmethod
    def strictest(cls, laws: Sequence["Strangers"], far: float) -> "Strangers":
        """A law whose threshold at the rate `far` holds for all of `laws`."""
        return cls.through(
            max(law.threshold(far) for law in laws), far, median(law.deviation for law in laws)
        )

    def threshold(self, far: float) -> float:
        """The score that strangers pass at the rate `far`."""
        return self.mean - self.deviation * float(special.ndtri(far))

    def chance(self, score: float) -> float:
        """The share of strangers who reach `score`."""
        return float(special.ndtr((self.mean - score) / self.deviation))
