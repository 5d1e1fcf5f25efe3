"""Which pairs SVM-minus ranks unlike MBGS, and what their clips share (the paper's section 7)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata, spearmanr
from torch import Tensor

from gazesim.lowlevel import block_size
from gazesim.similarity import Clips
from gazesim.similarity.clips import gather, similar_lengths

ANGLES = ("yaw", "pitch", "roll")


def measure_clips(clips: Clips, boxes: Sequence[NDArray[np.float64] | None]) -> dict[str, Tensor]:
    """The paper's five kinds of measurement, each [C], as far as the pose and the face `boxes` are known."""
    measured = {"appearance_variability": _covariance_norms(clips)}
    known = [each for each in boxes if each is not None]
    if len(known) == len(boxes):
        measured["face_area"] = torch.tensor([each[:, 2:].prod(1).mean() for each in known])
        measured["translation"] = torch.tensor([each[:, :2].var(0).sum() ** 0.5 for each in known])
    if clips.pose is not None:
        mean = clips.average(clips.pose.double())
        variance = clips.average((clips.pose - mean[clips.owner]).square())
        for kind, values in (("mean", mean), ("variance", variance)):
            measured |= {f"{angle}_{kind}": column for angle, column in zip(ANGLES, values.T, strict=False)}
    return {name: values.cpu() for name, values in measured.items()}


def rank_changes(scores: Mapping[str, Tensor]) -> NDArray[np.float64]:
    """Each pair's rank by SVM-minus less its rank by MBGS [P], where the best score ranks highest."""
    return rankdata(scores["svm_minus"].numpy()) - rankdata(scores["mbgs"].numpy())


def rank_correlations(changes: NDArray[np.float64], measurements: Mapping[str, Tensor]) -> dict[str, Any]:
    """Spearman's correlation of each measurement with the change of rank, and with its size."""
    kinds = {"change": changes, "size_of_change": np.abs(changes)}
    return {
        name: {kind: _spearman(moved, values.numpy()) for kind, moved in kinds.items()}
        for name, values in measurements.items()
    }


def _spearman(first: NDArray[Any], second: NDArray[Any]) -> dict[str, float] | None:
    if not np.ptp(first) or not np.ptp(second):
        return None
    return dict(zip(("rho", "p_value"), map(float, spearmanr(first, second)), strict=True))


def _covariance_norms(clips: Clips) -> Tensor:
    """The Frobenius norm of each clip's covariance, which its smaller Gram matrix shares."""
    norms = clips.means.new_empty(len(clips))
    for group in similar_lengths(clips.lengths, block_size(clips.features[0].nbytes, norms.device)):
        index, real = clips.padded(group)
        centred = (gather(clips.features, index) - clips.means[group, None]) * real[..., None]
        gram = centred @ centred.mT if centred.shape[1] < centred.shape[2] else centred.mT @ centred
        norms[group] = gram.norm(dim=(1, 2)) / clips.lengths[group]
    return norms
