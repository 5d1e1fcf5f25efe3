"""Random SVM problems, and their solutions by libsvm, liblinear and the paper's dense reduction."""

import numpy as np
import torch
from sklearn.svm import SVC, LinearSVC


def problems(batch, rows, features, distance=2.0, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    y = torch.where(torch.rand(batch, rows, generator=generator) < 0.4, 1.0, -1.0).to(dtype)
    y[:, :2] = torch.tensor([1.0, -1.0])
    x = torch.randn(batch, rows, features, generator=generator, dtype=dtype)
    return x + y[..., None] * distance / 2 / features**0.5, y


def with_nuisance(batch, rows, features, seed=0):
    """Problems whose rows leak a 3-D nuisance that is correlated with the label."""
    x, y = problems(batch, rows, features, seed=seed)
    generator = torch.Generator().manual_seed(seed + 1000)
    privileged = torch.randn(batch, rows, 3, generator=generator, dtype=x.dtype) + y[..., None] / 2
    return (
        x + privileged @ torch.randn(batch, 3, features, generator=generator, dtype=x.dtype) / 2,
        y,
        privileged,
    )


def reference(x, y, cost=1.0, bias=True, sample_weight=None, **options):
    x, y = x.double().numpy(), y.numpy()
    if bias:
        model = SVC(kernel="linear", C=cost, tol=1e-9, **options)
    else:
        model = LinearSVC(
            loss="hinge", C=cost, fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0, **options
        )
    model.fit(x, y, sample_weight=None if sample_weight is None else sample_weight.numpy())
    return torch.from_numpy(model.coef_[0].copy()), float(np.ravel(model.intercept_)[0])


def dense_reduction(x, y, signals, lambda_pos, lambda_neg, bias=True):
    """Lemma 5.1 with the full D x D Cholesky factor, for `signals` [N, R]."""
    quadratic = torch.eye(x.shape[1], dtype=x.dtype)
    for label, strength in ((1, lambda_pos), (-1, lambda_neg)):
        rows, c = x[y == label], signals[y == label]
        c = c[:, c.std(0, correction=0) > 1e-9]
        u = (rows - rows.mean(0)).T @ ((c - c.mean(0)) / c.std(0, correction=0))
        quadratic += strength * u @ u.T
    factor = torch.linalg.cholesky(torch.linalg.inv(quadratic))
    weight, intercept = reference(x @ factor, y, bias=bias)
    return factor @ weight, intercept


def objective(x, y, weight, bias, cost=1.0):
    x, weight = x.double(), weight.double()
    return weight @ weight / 2 + cost * (1 - y * (x @ weight + float(bias))).clamp(min=0).sum()


def relative_error(value, expected):
    return float((value.double() - expected.double()).norm() / expected.double().norm())
