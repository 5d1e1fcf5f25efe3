"""Video tracking that learns where to look, and face-clip similarity that ignores head pose."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazesim.errors import InputError as InputError
    from gazesim.faces.calibration import Calibration as Calibration
    from gazesim.faces.gallery import Gallery as Gallery
    from gazesim.faces.identifier import Identifier as Identifier
    from gazesim.faces.tracks import FaceTracker as FaceTracker
    from gazesim.faces.verifier import Verifier as Verifier
    from gazesim.tracking import Tracker as Tracker

# Names load on first use, so that `import gazesim` and `gazesim --help` do not wait for torch.
_HOMES = {
    "Calibration": "gazesim.faces.calibration",
    "Gallery": "gazesim.faces.gallery",
    "Identifier": "gazesim.faces.identifier",
    "FaceTracker": "gazesim.faces.tracks",
    "Verifier": "gazesim.faces.verifier",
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
