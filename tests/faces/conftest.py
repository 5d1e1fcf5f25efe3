import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from gazesim.faces import detection
from gazesim.faces.clips import FaceReader
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.reading import resnet
from gazesim.faces.reading.tracks import FaceTracker
from gazesim.files.downloads import find
from tests.face_scenes import puppet_reader


def _locate(model):
    """A copy of `model` that is already on this machine. Tests download nothing."""
    # The package is located and never imported: its import needs a setuptools that no longer exists.
    package = find_spec("face_recognition_models")
    folders = [Path(package.origin).with_name("models")] if package else []
    folders += [Path(os.environ["GAZESIM_DATA"], "models")] if "GAZESIM_DATA" in os.environ else []
    path = find(model) or next((own / model.name for own in folders if (own / model.name).is_file()), None)
    return path or pytest.skip(f"needs {model.name}: set GAZESIM_MODELS to its folder")


def _build(model, make):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GAZESIM_MODELS", str(_locate(model).parent))
        return make()


@pytest.fixture(scope="session")
def resnet_file():
    return _locate(resnet.WEIGHTS)


@pytest.fixture(scope="session")
def descriptor():
    return _build(resnet.WEIGHTS, Descriptor.preset)


@pytest.fixture(scope="session")
def detector():
    return _build(detection.WEIGHTS, detection.FaceDetector)


@pytest.fixture(scope="session")
def real_reader(descriptor, detector):
    return FaceReader(descriptor, FaceTracker(detector=detector))


@pytest.fixture
def reader():
    return puppet_reader()
