"""Video tracking that learns where to look, and face-clip similarity that ignores head pose."""

import lazy_loader

# Names are listed in __init__.pyi and load on first use, so that `gazesim --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
