from .classifier import SVMClassifier as SVMClassifier
from .fit import fit_svm as fit_svm
from .fit import fit_svm_minus as fit_svm_minus
from .layer import SVMLayer as SVMLayer
from .model import ConvergenceError as ConvergenceError
from .model import LinearSVM as LinearSVM
