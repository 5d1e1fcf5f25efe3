"""How well scores separate matching pairs from others: the ROC curve, its area and the equal error rate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gazesim.errors import InputError


class ROC(NamedTuple):
    """The error rates of accepting scores at or above each threshold, from the strictest threshold down."""

    false_accepts: NDArray[np.float64]
    true_accepts: NDArray[np.float64]
    thresholds: NDArray[np.float64]

    @property
    def auc(self) -> float:
        """The area under the curve: the chance that a matching pair outscores another, with ties as halves."""
        return float(np.diff(self.false_accepts) @ (self.true_accepts[1:] + self.true_accepts[:-1]) / 2)

    @property
    def eer(self) -> float:
        """The rate at which false accepts equal false rejects, interpolated along the curve."""
        return float(np.interp(1, self.false_accepts + self.true_accepts, self.false_accepts))


def roc(scores: ArrayLike, same: ArrayLike, weights: ArrayLike | None = None) -> ROC:
    """The curve of `scores` [P] for pairs that are or are not the `same` [P], each counted `weights` times."""
    # Importing scikit-learn takes most of a second, which commands that draw no curve should not pay.
    from sklearn.metrics import roc_curve

    labels = np.asarray(same, dtype=bool)
    counted = labels if weights is None else labels[np.asarray(weights) > 0]
    if counted.all() or not counted.any():
        raise InputError("An ROC curve needs both matching and non-matching pairs.")
    return ROC(*roc_curve(labels, np.asarray(scores, dtype=float), sample_weight=weights))
