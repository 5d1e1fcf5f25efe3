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
        """The area under the curve: the chance that a matching pair outscores another. Ties count half."""
        return float(np.diff(self.false_accepts) @ (self.true_accepts[1:] + self.true_accepts[:-1]) / 2)

    @property
    def eer(self) -> float:
        """The rate at which false accepts equal false rejects, interpolated along the curve."""
        return float(np.interp(1, self.false_accepts + self.true_accepts, self.false_accepts))


def roc(scores: ArrayLike, same: ArrayLike) -> ROC:
    """The curve of `scores` [P] for pairs that are or are not the `same` [P]."""
    # Importing scikit-learn takes most of a second, which commands that draw no curve should not pay.
    from sklearn.metrics import roc_curve

    labels = np.asarray(same, dtype=bool)
    if labels.all() or not labels.any():
        raise InputError("An ROC curve needs both matching and non-matching pairs.")
    return ROC(*roc_curve(labels, np.asarray(scores, dtype=float)))


def weighted_aucs(
    scores: NDArray[np.floating], same: NDArray[np.bool_], weights: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The AUC [R] of `scores` [P] under each row of `weights` [R, P], as for a bootstrap, from one sort."""
    order = scores[~same].argsort()
    others = scores[~same][order]
    below = np.pad(weights[:, ~same][:, order].cumsum(1), ((0, 0), (1, 0)))
    beaten = (
        below[:, others.searchsorted(scores[same], "left")]
        + below[:, others.searchsorted(scores[same], "right")]
    ) / 2
    return (weights[:, same] * beaten).sum(1) / weights[:, same].sum(1) / below[:, -1]
