"""From each pair's score and verdict to the figures of the paper's Tables 1 and 2."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import ttest_rel

from gazesim.evaluation.faces import FaceScores
from gazesim.metrics import roc, weighted_aucs

# Resamples behind a 95% interval. Its ends then vary by about a twentieth of its width.
RESAMPLES = 200


def face_metrics(
    result: FaceScores, person: Callable[[str], str], seed: int = 0
) -> dict[str, dict[str, float | None]]:
    """Each method's figures. `auc` and `eer` pool all pairs; `fold_auc` and `accuracy` average folds."""
    same, fold = (np.array([getattr(pair, field) for pair in result.pairs]) for field in ("same", "fold"))
    folds = [fold == each for each in np.unique(fold)]
    accuracies = {
        name: np.array([(accepted.numpy() == same)[own].mean() for own in folds])
        for name, accepted in result.accepted.items()
    }
    resamples = _resample_people(
        np.array([[person(pair.first), person(pair.second)] for pair in result.pairs]), same, seed
    )
    metrics: dict[str, dict[str, float | None]] = {}
    for name, tensor in result.scores.items():
        scores = tensor.numpy()
        curve = roc(scores, same)
        low, high = np.quantile(weighted_aucs(scores, same, resamples), [0.025, 0.975]).tolist()
        metrics[name] = {
            "auc": curve.auc,
            "eer": curve.eer,
            "accuracy": float(accuracies[name].mean()),
            "accuracy_std": float(accuracies[name].std(ddof=1)),
            "fold_auc": float(np.mean([roc(scores[own], same[own]).auc for own in folds])),
            "auc_low": low,
            "auc_high": high,
        }
        if "mbgs" in accuracies and name != "mbgs":
            metrics[name]["p_against_mbgs"] = _paired_t_test(accuracies[name], accuracies["mbgs"])
    return metrics


def score_correlations(results: Mapping[str, FaceScores]) -> tuple[list[str], NDArray[np.float64]]:
    """Table 2: the names of the MBGS and SVM-minus scores under each descriptor, and their correlations."""
    scores = {
        f"{method} {descriptor}": result.scores[method].numpy()
        for method in ("mbgs", "svm_minus")
        for descriptor, result in results.items()
        if method in result.scores
    }
    with np.errstate(invalid="ignore", divide="ignore"):
        return list(scores), np.atleast_2d(np.corrcoef(list(scores.values()))) if scores else np.zeros((0, 0))


def _paired_t_test(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    """The two-sided p-value over folds, or None if the difference never varies and there is no statistic."""
    return None if np.ptp(first - second) < 1e-12 else float(ttest_rel(first, second).pvalue)


def _resample_people(people: NDArray[np.str_], same: NDArray[np.bool_], seed: int) -> NDArray[np.int64]:
    """Weights [R, P] of the pairs under resampled people, whose own pairs are not independent."""
    names, numbers = np.unique(people, return_inverse=True)
    first, second = numbers.reshape(-1, 2).T
    counts = np.random.default_rng(seed).multinomial(
        len(names), np.full(len(names), 1 / len(names)), RESAMPLES
    )
    weights = counts[:, first] * np.where(first == second, 1, counts[:, second])
    return weights[weights[:, same].any(1) & weights[:, ~same].any(1)]
