import pytest
import torch
from PIL import Image

from gazesim.appearance.rbm import RBM
from gazesim.data.scenes import balloons

QUICK = ["steps=4", "samples=500"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my pictures=1")
    scene = balloons(4, 160, 120)
    scene.save(folder / "clip.mp4")
    (folder / "below").mkdir()
    Image.fromarray(scene[0].numpy()).save(folder / "below" / "photo.JPG")
    Image.new("L", (3, 2), 90).save(folder / "icon.png")
    (folder / "broken.png").write_text("no picture")
    return folder


@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        ([], {"inputs": 25, "components": 9, "factors": 12, "hidden": 12}),
        (["rbm=binary", "size=8"], {"inputs": 64, "hidden": 64}),
        (["input=glimpses", "factors=6"], {"inputs": 132, "components": 96, "factors": 6, "hidden": 6}),
        (["input=glimpses", "rbm=binary"], {"inputs": 132, "hidden": 500}),
    ],
)
def test_both_machines_train_on_both_inputs(cli, tmp_path, pictures, overrides, sizes):
    code, _, errors = cli("train", pictures, "--out", tmp_path, *QUICK, *overrides)
    assert code == 0
    assert "broken.png" in errors and "icon.png" in errors
    assert RBM.load(tmp_path / "rbm.safetensors").sizes == sizes
    assert Image.open(tmp_path / "filters.png").entropy() > 2


def test_the_logged_metrics_go_on_when_a_run_resumes(cli, tmp_path, pictures):
    command = ["train", pictures, "rbm=binary", "samples=500", "--out", tmp_path]
    assert cli(*command, "steps=40")[0] == 0
    first = (tmp_path / "metrics.csv").read_text().splitlines()
    assert cli(*command, "steps=70", "--resume")[0] == 0
    lines = (tmp_path / "metrics.csv").read_text().splitlines()
    assert lines[:3] == first and [line.split(",")[0] for line in lines] == ["step", "20", "40", "60", "70"]
    assert "data_free_energy" in lines[0] and Image.open(tmp_path / "curve.png").entropy() > 0.5


def test_resuming_carries_on_and_refuses_other_settings(cli, tmp_path, pictures):
    command = ["train", pictures, "--out", tmp_path, *QUICK]
    assert cli(*command)[0] == 0
    first, config = RBM.load(tmp_path / "rbm.safetensors"), (tmp_path / "config.yaml").read_text()
    code, _, errors = cli(*command, "--resume", "factors=10")
    assert (code, (tmp_path / "config.yaml").read_text()) == (2, config)
    assert "other factors" in errors
    assert "steps 4 to 8" in cli(*command[:-2], "samples=500", "steps=8", "--resume")[2]
    assert not torch.equal(RBM.load(tmp_path / "rbm.safetensors").filters, first.filters)


def test_a_folder_without_pictures_is_refused(cli, tmp_path):
    code, _, errors = cli("train", tmp_path, "--out", tmp_path / "out")
    assert code == 2
    assert "holds no images" in errors
    assert not (tmp_path / "out").exists()
