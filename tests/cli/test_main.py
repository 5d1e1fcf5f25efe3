import subprocess
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from omegaconf import OmegaConf

from gazesim import Tracker
from gazesim.cli.main import COMMANDS
from gazesim.data.scenes import balloons

CONF = Path(import_module("gazesim.conf").__file__).parent
POLICY = """
from gazesim.gaze import Fixed

class Corner(Fixed):
    def __init__(self, side):
        super().__init__((side, side))
"""


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    balloons(4, 160, 120, 1).starting_at([40, 30, 40, 50]).save("epoch=3.mp4")
    return "epoch=3.mp4"


def test_help_lists_every_command_without_loading_torch():
    program = (
        "import sys; from gazesim.cli.main import main; main(['--help']); assert 'torch' not in sys.modules"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert all(name in shown for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_a_config_and_help(name, cli):
    with initialize_config_module("gazesim.conf", version_base="1.3"):
        assert compose(name.replace(" ", "_")).device == "auto"
    with pytest.raises(SystemExit, match="0"):
        cli(*name.split(), "--help")


@pytest.mark.parametrize(
    "choice",
    [f"{group}={path.stem}" for group in ("tracker", "gaze") for path in sorted((CONF / group).iterdir())],
)
def test_every_tracker_and_gaze_config_builds(choice):
    with initialize_config_module("gazesim.conf", version_base="1.3"):
        assert isinstance(instantiate(compose("track", [choice]).tracker), Tracker)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("gaze=nope", "hedge"),
        ("sed=3", "sed"),
        ("seed=abc", "seed"),
        ("seed=1,2", "multirun"),
        ("device=tpu", "cpu"),
        ("device=cuda:99", "device=cpu"),
        ("+tracker.colour=3", "colour"),
        ("tracker.filter.cont=3", "Did you mean count?"),
        ("+tracker.los.lose=0.1", "Did you mean loss?"),
        ("+trakcer.loss.lose=0.1", "trakcer"),
        ("tracker.filter.count=many", "whole number"),
        ("tracker.appearance.fovea.rate=2", "at most 1"),
        ("tracker.filter=3", "ParticleFilter"),
        ("--boxes", "--boxes"),
    ],
)
def test_a_bad_setting_gets_one_line_and_writes_nothing(cli, clip, extra, message):
    code, _, error = cli("track", clip, "--box", "40,30,40,50", extra)
    assert (code, len(error.splitlines())) == (2, 1)
    assert message in error
    assert [path.name for path in Path().iterdir()] == [clip]


@pytest.mark.parametrize(
    "overrides",
    [
        "tracker.filter.count=333",
        "+tracker.loss.lose=0.0625",
        "gaze=bayesopt +tracker.policy.drift=0.125",
        "tracker=fast tracker.appearance.periphery.rate=0.5",
        "gaze=botorch tracker.policy.acquisition=LogExpectedImprovement",
    ],
)
def test_an_override_takes_effect_and_the_saved_config_rebuilds_the_tracker(cli, clip, overrides):
    assert (
        cli("track", clip, "--box", "40,30,40,50", "--no-overlay", "--out", "out", *overrides.split())[0] == 0
    )
    key, value = overrides.split()[-1].lstrip("+").split("=")
    config, used = OmegaConf.load("out/config.yaml"), Tracker()
    used.load("out/checkpoint.safetensors")
    assert str(OmegaConf.select(config, key)) == value == str(attrgetter(key[len("tracker.") :])(used.engine))
    assert config.tracker.appearance.fovea.reach == used.engine.appearance.fovea.reach
    assert instantiate(config.tracker, _convert_="all").settings == used.settings


def test_a_setting_can_be_swept(cli, clip):
    sweep = ["--multirun", "tracker.filter.count=16,32", "--out", "out", "--no-overlay"]
    assert cli("track", clip, "--box", "-5,30,40,50", *sweep)[0] == 0
    assert [OmegaConf.load(f"out/{run}/config.yaml").tracker.filter.count for run in (0, 1)] == [16, 32]


def test_an_unknown_command_names_the_known_ones(cli):
    code, _, error = cli("evaluate", "cats")
    assert code == 2
    assert "evaluate tracking" in error


def test_a_policy_plugs_in_from_the_users_own_folder(cli, clip):
    Path("my conf/gaze").mkdir(parents=True)
    Path("my conf/own_policy.py").write_text(POLICY)
    Path("my conf/gaze/corner.yaml").write_text(
        "# @package tracker.policy\n_target_: own_policy.Corner\nside: -1\n"
    )
    options = ["--config-dir", "my conf", "gaze=corner", "--no-overlay", "--out", "a=b"]
    assert cli("track", clip, "--box", "40,30,40,50", *options)[0] == 0
    last = Path("a=b/tracks.csv").read_text().splitlines()[-1].split(",")
    assert float(last[9]) == pytest.approx(float(last[3]), abs=2)
    assert "own_policy.Corner" in Path("a=b/config.yaml").read_text()
