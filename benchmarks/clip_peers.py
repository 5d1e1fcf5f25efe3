"""MBGS and SVM-minus in NumPy and libsvm, written for speed: the peer of the similarity benchmark."""

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC


def exact_matches(clip: NDArray, background: NDArray, count: int, offsets: NDArray | None = None) -> NDArray:
    """Every frame's nearest background frame, then second nearest, without repeats, cut at `count`.

    `offsets`, half the background's squared lengths, can be computed once for all clips.
    """
    offsets = np.einsum("sd,sd->s", background, background) / 2 if offsets is None else offsets
    distances = -clip @ background.T
    distances += offsets
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.take_along_axis(distances, nearest, 1).argsort(1)
    by_turn = np.take_along_axis(nearest, order, 1).T.ravel()
    return by_turn[np.sort(np.unique(by_turn, return_index=True)[1])[:count]]


def libsvm_model(x: NDArray, y: NDArray) -> tuple[NDArray, float]:
    """The weight and bias of a linear SVM."""
    model = SVC(kernel="linear").fit(x, y)
    return model.coef_[0], model.intercept_[0]


def libsvm_minus_model(x: NDArray, y: NDArray, pose: NDArray) -> tuple[NDArray, float]:
    """SVM-minus, with the same rank-2 whitening as gazesim's."""
    # In degrees the pose SVM takes libsvm seconds. Scaled down it is quick, and nearly the same direction.
    pose = pose / pose.std()
    confidences = pose @ SVC(kernel="linear", class_weight="balanced").fit(pose, y).coef_[0]
    contrasts = np.zeros((2, len(y)), dtype=x.dtype)
    for contrast, members in zip(contrasts, (y > 0, y < 0), strict=True):
        own = confidences[members]
        contrast[members] = (own - own.mean()) / (own.std() or 1)
    _, sizes, basis = np.linalg.svd(contrasts @ x, full_matrices=False)
    shrink = 1 / np.sqrt(1 + sizes**2) - 1
    weight, bias = libsvm_model(x + (x @ basis.T * shrink) @ basis, y)
    return weight + (basis @ weight * shrink) @ basis, bias
