"""The SVM and SVM-minus as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from gazesim.devices import resolve_device
from gazesim.errors import InputError
from gazesim.svm.fit import fit_svm, fit_svm_minus
from gazesim.svm.problem import as_tensor


class SVMClassifier(ClassifierMixin, BaseEstimator):
    """A linear SVM, of each class against the rest, that can be kept from leaning on a nuisance.

    `C` is `fit_svm`'s cost, and the lambdas, `categorical` and `tol` are `fit_svm_minus`'s. The nuisance is
    needed only in `fit`. Strings in it are always categories. Sparse input is refused.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        lambda_pos: float = 1.0,
        lambda_neg: float = 1.0,
        categorical: bool | None = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.C, self.lambda_pos, self.lambda_neg = C, lambda_pos, lambda_neg
        self.categorical, self.fit_intercept, self.tol, self.device = categorical, fit_intercept, tol, device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, nuisance: Any = None) -> Self:
        """Fit to rows `X` [N, D] with labels `y` of any kind. `nuisance` is [N] or [N, P]."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        check_consistent_length(X, sample_weight, nuisance)
        weights = (
            np.ones(len(X))
            if sample_weight is None
            else check_array(sample_weight, ensure_2d=False, dtype=float)
        )
        if weights.ndim != 1 or not weights.any():
            raise InputError("sample_weight needs one weight for each row, and not all zero.")
        self.classes_ = np.unique(y[weights != 0])
        if len(self.classes_) < 2:
            raise InputError("An SVM needs two classes or more, and these rows have one class.")
        rows = as_tensor(X, resolve_device(self.device))
        # Of two classes, one problem tells both apart.
        labels = np.where(y == self.classes_[len(self.classes_) == 2 :, None], 1, -1)
        problem: dict[str, Any] = {
            "x": rows.new_empty(len(labels), 0, X.shape[1]),
            "y": labels,
            "shared": rows,
        }
        problem |= {"cost": self.C, "bias": self.fit_intercept, "sample_weight": weights, "tol": self.tol}
        if nuisance is None:
            model = fit_svm(**problem)
        else:
            shared, categorical = self._read(nuisance)
            model = fit_svm_minus(
                privileged=shared.new_empty(len(labels), 0, *shared.shape[1:]),
                lambda_pos=self.lambda_pos,
                lambda_neg=self.lambda_neg,
                shared_privileged=shared,
                categorical=categorical,
                **problem,
            )
        self.coef_, self.intercept_ = model.weight.cpu().numpy(), model.bias.cpu().numpy()
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The decision values [N, K], or those of the second class [N] if there are two."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_.T + self.intercept_
        return values[:, 0] if len(self.coef_) == 1 else values

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        values = self.decision_function(X)
        return self.classes_[(values > 0).astype(int) if values.ndim == 1 else values.argmax(1)]

    def _read(self, nuisance: Any) -> tuple[torch.Tensor, bool | None]:
        """The nuisance as numbers, and whether they are categories."""
        values = np.asarray(nuisance)
        values = np.asarray(values.tolist()) if values.dtype == object else values
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.dtype.kind in "biuf" and not self.categorical:
            return as_tensor(values), self.categorical
        if values.ndim != 1:
            raise InputError("A nuisance of categories is one column: join several into one, as 'site-sex'.")
        return as_tensor(np.unique(values.astype(str), return_inverse=True)[1]), True
