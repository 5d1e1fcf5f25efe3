import os
from pathlib import Path

import pytest
import torch

from gazesim.cli.main import main


def pytest_configure():
    # The test tensors are small, and parallel workers would otherwise fight over the cores.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos, faces and digits."""
    if "GAZESIM_DATA" not in os.environ:
        pytest.skip("needs real data: set GAZESIM_DATA to its folder")
    return Path(os.environ["GAZESIM_DATA"]).resolve()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
