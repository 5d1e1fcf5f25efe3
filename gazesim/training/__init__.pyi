from .fit import fit_rbm as fit_rbm
from .history import History as History
