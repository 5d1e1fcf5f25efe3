"""Exact linear SVMs and SVM-minus in torch: batched, ragged and differentiable."""

from gazesim.svm.fit import fit_svm, fit_svm_minus
from gazesim.svm.layer import SVMLayer
from gazesim.svm.model import ConvergenceError, LinearSVM

__all__ = ["ConvergenceError", "LinearSVM", "SVMLayer", "fit_svm", "fit_svm_minus"]
