import csv
import json

import pytest
import torch
from PIL import Image

from gazesim.data.scenes import balloons
from gazesim.experiments.study import summarise
from tests.digit_files import typed_digits, write_idx

SMALL = ("+study.seeds=1", "+study.frames=12")
FIGURES = {"mean_error", "median_error", "variance", "lost_rate"}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("mnist"), typed_digits(10))


@pytest.fixture
def experiment(cli, tmp_path, digits):
    """Runs an experiment, and returns its metrics and its table's rows."""

    def run(name, *arguments, data=digits):
        code, _, message = cli("experiment", name, "--data", data, "--out", tmp_path / "out", *arguments)
        assert code == 0, message
        assert Image.open(tmp_path / "out/figure.png").width > 500
        rows = list(csv.DictReader((tmp_path / "out/table.csv").read_text().splitlines()))
        return json.loads((tmp_path / "out/metrics.json").read_text()), rows

    return run


def test_a_run_is_lost_after_ten_frames_in_a_row_beyond_14_pixels():
    errors = torch.zeros(4, 30)
    errors[0, 5:15] = 15
    errors[1, 0:9] = errors[1, 10:19] = 15
    errors[2] = 14
    expected = {"mean_error": 7, "median_error": 7, "variance": (1500 + 1620) / 29 / 4, "lost_rate": 0.25}
    assert summarise(errors) == pytest.approx(expected)


def test_gaze_policies_reports_every_gaze_beside_the_paper(experiment):
    metrics, rows = experiment("gaze_policies", "tracker=paper", *SMALL)
    for part in (metrics, metrics["hard"], metrics["factored"]):
        for gaze in ("bayesopt", "hedge", "exp3", "random", "centre", "round_robin", "best"):
            assert set(part[gaze]) >= FIGURES and set(part[gaze]["digits"]["9"]) >= FIGURES
    assert metrics["wide"]["hedge"]["median_error"] < 8 and "recognition" not in metrics["wide"]["hedge"]
    assert metrics["hedge"]["mean_error"] < 3 and metrics["hedge"] != metrics["factored"]["hedge"]
    row = next(row for row in rows if (row["part"], row["gaze"], row["digit"]) == ("authors", "hedge", "all"))
    assert (float(row["mean_error"]), float(row["paper_mean_error"])) == (metrics["hedge"]["mean_error"], 3.0)


def test_every_gaze_works_with_the_default_appearance_model(experiment):
    metrics, _ = experiment("gaze_policies", "tracker=default", "+gaze_policies.parts=[authors]", *SMALL)
    assert all(metrics[gaze]["median_error"] < 5 for gaze in metrics) and "recognition" not in metrics["exp3"]


def test_gaze_kernels_sweeps_both_priors_and_three_kernels(experiment):
    metrics, rows = experiment("gaze_kernels", "+gaze_kernels.length_scales=[4]", *SMALL)
    assert len({row["mean_error"] for row in rows}) > 2 and len(rows) == 6
    assert metrics["weak"]["matern32"]["4"]["digits"] == [1] * 10


@pytest.mark.parametrize("gaze", ["bayesopt", "hedge"])
def test_gaze_surfaces_finds_fixations_on_each_digit(experiment, gaze):
    metrics, _ = experiment("gaze_surfaces", f"gaze={gaze}", "+study.seeds=2", "+study.frames=15")
    assert len(metrics) == 10 and all(
        abs(row["best_x"]) < 8 and row["mean_error"] < 2 for row in metrics.values()
    )


def test_gaze_faces_takes_any_video_with_a_box(experiment, tmp_path):
    balloons(12, 320, 240, 1).starting_at([129, 80, 64, 78]).save(path := tmp_path / "=a $b$.mp4")
    metrics, _ = experiment("gaze_faces", "--box", "129,80,64,78", "+study.seeds=2", data=path)
    assert metrics[path.name]["frames"] == 12 and metrics[path.name]["last_overlap"] is None


def test_gaze_faces_keeps_a_real_face(experiment, real_data, monkeypatch):
    monkeypatch.setenv("GAZESIM_MODELS", str(real_data / "models"))
    metrics, _ = experiment("gaze_faces", "+study.seeds=2", data=real_data / "faces/videos/bbaf2n.mpg")
    assert metrics["bbaf2n.mpg"]["last_overlap"] > 0.7


def test_best_follows_and_recognises_handwritten_digits(experiment, real_data):
    options = (
        "+gaze_policies.gazes=[best]",
        "+gaze_policies.parts=[authors]",
        "+study.seeds=3",
        "+study.frames=60",
    )
    best = experiment("gaze_policies", *options, data=real_data / "mnist")[0]["best"]
    assert best["mean_error"] < 1.5 and best["lost_rate"] == 0 and best["recognition"] >= 0.8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gaze_table"], "invalid choice"),
        (["gaze_policies", "+study.seeds=0"], "seeds must be"),
        (["gaze_policies", "+study.frames=5"], "frames must be"),
        (["gaze_policies", "+study.seeds=3"], "fewer than 3 test digits"),
        (["gaze_policies", "+gaze_policies.gazes=[blink]"], "round_robin"),
        (["gaze_policies", "+gaze_policies.colour=red"], "colour"),
        (["gaze_policies", "gaze=hedge"], "runs every gaze"),
        (["gaze_kernels", "--box", "1,2,3,4"], "--box is for gaze_faces"),
        (["gaze_kernels", "+gaze_kernels.length_scales=[x]"], "length_scales"),
        (["gaze_surfaces", "gaze=centre", *SMALL], "learns no reward surface"),
        (["gaze_faces", "--box", "1,2,3,4"], "holds no frames"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(cli, digits, tmp_path, arguments, cause):
    code, _, message = cli("experiment", *arguments, "--data", digits, "--out", tmp_path / "out")
    assert code == 2 and cause in message and not (tmp_path / "out").exists()
