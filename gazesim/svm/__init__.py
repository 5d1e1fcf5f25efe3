"""Exact linear SVMs and SVM-minus in torch: batched, ragged and differentiable."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
