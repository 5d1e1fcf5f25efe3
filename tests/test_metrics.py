import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm

from gazesim.errors import InputError
from gazesim.metrics import roc, weighted_aucs


def test_auc_is_the_mann_whitney_statistic_with_ties():
    rng = np.random.default_rng(0)
    same = rng.random(300) < 0.3
    scores = rng.integers(0, 6, 300) + same
    expected = mannwhitneyu(scores[same], scores[~same]).statistic / same.sum() / (~same).sum()
    assert roc(scores, same).auc == pytest.approx(expected)
    weights = rng.integers(0, 4, (3, 300))
    repeated = [roc(scores.repeat(each), same.repeat(each)).auc for each in weights]
    assert weighted_aucs(scores, same, weights).tolist() == pytest.approx(repeated)


def test_eer_of_two_gaussians_and_of_the_extremes():
    quantiles = norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    assert roc(np.r_[quantiles, quantiles + 2], np.arange(2000) >= 1000).eer == pytest.approx(
        norm.cdf(-1), abs=2e-3
    )
    assert [roc(scores, [0, 0, 1, 1]).eer for scores in ([0, 1, 2, 3], [1, 1, 1, 1], [3, 2, 1, 0])] == [
        0,
        0.5,
        1,
    ]


def test_one_kind_of_pair_is_refused():
    with pytest.raises(InputError, match="both matching and non-matching"):
        roc([1, 2], [1, 1])
