import pytest
import torch

from gazesim import InputError
from gazesim.files.store import load_tensors, replacing, save_tensors

TENSORS = {"a": torch.arange(6.0).view(2, 3).T, "flag": torch.tensor(True), "none": torch.empty(0, 4)}


@pytest.fixture
def saved(tmp_path):
    save_tensors(tmp_path / "café (1)=2.state", "thing", TENSORS, {"name": "=SUM(A1)"})
    return tmp_path / "café (1)=2.state"


def test_round_trip(saved):
    tensors, settings = load_tensors(saved, "thing")
    torch.testing.assert_close(tensors, TENSORS)
    assert settings == {"name": "=SUM(A1)"}


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-3], lambda data: data[:-3] + b"xyz", lambda data: data.replace(b"A1", b"B1")],
)
def test_damage_is_noticed(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_tensors(saved, "thing")


def test_another_kind_or_a_later_format_is_refused(saved):
    with pytest.raises(InputError, match="holds thing"):
        load_tensors(saved, "gallery")
    save_tensors(saved, "thing", TENSORS, version=99)
    with pytest.raises(InputError, match="upgrade"):
        load_tensors(saved, "thing")


def test_an_interrupted_write_changes_nothing(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(saved) as temporary:
        temporary.write_bytes(b"half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
