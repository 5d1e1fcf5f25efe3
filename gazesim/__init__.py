"""Video tracking that learns where to look, and face-clip similarity that ignores head pose."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazesim.errors import InputError as InputError
    from gazesim.tracking import Tracker as Tracker

# Names load on first use, so that `import gazesim` and `gazesim --help` do not wait for torch.
_HOMES = {
    "InputError": "gazesim.errors",
    "Tracker": "gazesim.tracking",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gazesim' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
