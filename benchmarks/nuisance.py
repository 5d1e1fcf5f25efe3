"""When SVM-minus helps and when it hurts, beside LEACE (Belrose et al. 2023) and regressing the nuisance out.

Each task has a nuisance that is known in training only. Accuracies are means over five splits.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, StratifiedKFold

from benchmarks.harness import Row, main
from gazesim.data.digits import load_digits
from gazesim.svm import SVMClassifier

# Training rows, labels and nuisance; test rows and labels.
Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def reduced(
    x: np.ndarray, y: np.ndarray, nuisance: np.ndarray, test_x: np.ndarray, test_y: np.ndarray
) -> Split:
    pca = PCA(64, random_state=0).fit(x)
    scale = pca.transform(x).std()
    return pca.transform(x) / scale / 8, y, nuisance, pca.transform(test_x) / scale / 8, test_y


def digits(data: Path, tested: float, seed: int) -> Split:
    """Under 5 or not. A dim frame goes with 90% of the labels in training, and with `tested` in the test."""
    random, whole = np.random.default_rng(seed), load_digits(data / "mnist", "test")
    rows = random.permutation(len(whole.labels))[:2000]
    x, y = whole.images[rows].numpy() / 255, whole.labels[rows].numpy() < 5
    framed = np.where(random.random(2000) < np.repeat([0.9, tested], 1000), y, ~y)
    x[framed, :2] = x[framed, -2:] = 0.5
    x = x.reshape(2000, -1)
    return reduced(x[:1000], y[:1000], framed[:1000], x[1000:], y[1000:])


def heads(data: Path, seed: int) -> Split:
    """Which way a head is turned, for people who were not in training. The person is the nuisance."""
    faces = np.load(data / "faces/pointing04/faces.npz")
    x, person = faces["frames"][:, ::4, ::4].reshape(-1, 625) / 255, faces["subject"]
    y, new = np.digitize(faces["pose"][:, 0], [-40, -10, 10, 40]), person % 5 == seed
    return reduced(x[~new], y[~new], person[~new], x[new], y[new])


def erased(split: Split, whiten: bool) -> float:
    """LEACE, which whitens first, or the plain removal of the directions in which the nuisance moves rows."""
    x, y, nuisance, test_x, test_y = split
    values, axes = np.linalg.eigh(np.cov(x.T))
    whitening = axes / np.sqrt(values) if whiten else np.eye(len(values))
    moves = whitening.T @ (x - x.mean(0)).T @ (nuisance[:, None] == np.unique(nuisance))
    eraser = (
        whitening @ (np.eye(len(values)) - moves @ np.linalg.pinv(moves, 1e-8)) @ np.linalg.inv(whitening)
    )
    return SVMClassifier().fit(x @ eraser, y).score(test_x @ eraser, test_y)


def minus(split: Split, strength: float) -> float:
    x, y, nuisance, test_x, test_y = split
    model = SVMClassifier(lambda_pos=strength, lambda_neg=strength, categorical=True)
    return model.fit(x, y, nuisance=nuisance).score(test_x, test_y)


def cross_validated(split: Split) -> float:
    """Lambda by accuracy on held-out values of the nuisance, or on held-out rows where it has only two."""
    x, y, nuisance = split[:3]
    many = len(np.unique(nuisance)) > 2
    folds = list(GroupKFold(3).split(x, y, nuisance) if many else StratifiedKFold(3).split(x, y))

    def worth(strength: float) -> float:
        return sum(minus((x[own], y[own], nuisance[own], x[rest], y[rest]), strength) for own, rest in folds)

    return minus(split, max((1, 1e-2, 1e-4, 0), key=worth))


METHODS: dict[str, Callable[[Split], float]] = {
    "plain SVM": partial(minus, strength=0),
    "SVM-minus": partial(minus, strength=1),
    "SVM-minus, lambda 1 / N": lambda split: minus(split, 1 / len(split[0])),
    "SVM-minus, cross-validated": cross_validated,
    "LEACE": partial(erased, whiten=True),
    "regressed out": partial(erased, whiten=False),
}


def measure(options: argparse.Namespace) -> Iterator[Row]:
    tasks = {
        "confound reversed": partial(digits, options.data, 0.1),
        "confound persists": partial(digits, options.data, 0.9),
        "unseen people": partial(heads, options.data),
    }
    for task, make in tasks.items() if options.data else ():
        splits = [make(seed) for seed in range(1 if options.quick else 5)]
        for name, method in METHODS.items():
            yield Row(task, name, float(np.mean([*map(method, splits)])), "accuracy", peer="SVM-" not in name)


if __name__ == "__main__":
    main(measure)
