"""`track` with detections, measurements, mending, going backward, and several videos."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from gazesim import InputError
from gazesim.data.scenes import balloons
from gazesim.data.tracks import TrackRow, read_tracks
from gazesim.geometry import iou
from gazesim.runs.summary import Scale, summarise
from gazesim.tracking import Engine
from tests.layouts import write_frames
from tests.processes import run_in_two_processes

SCENE = balloons(80, 200, 120, targets=2)
FRAMES = list(SCENE)


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gazesim.cli.track_report.save_figure", lambda *_: None)
    write_frames(Path("clip"), FRAMES)


@pytest.fixture
def batches(monkeypatch):
    """The number of targets in each step of the engine."""
    sizes, step = [], Engine.step
    monkeypatch.setattr(
        Engine, "step", lambda self, state, *rest: sizes.append(len(state.box)) or step(self, state, *rest)
    )
    return sizes


def box(frame, target, shift=0):
    return ",".join(
        f"{value:.1f}" for value in (SCENE.boxes[frame, target] + torch.tensor([shift, shift, 0, 0])).tolist()
    )


def rows(folder):
    return list(read_tracks(Path(folder, "tracks.csv")))


def overlaps(found):
    return torch.stack([iou(torch.tensor(row.box), SCENE.boxes[row.frame, row.target]) for row in found])


def test_detections_on_every_tenth_frame_give_a_track_on_each_and_resume(cli):
    Path("det.txt").write_text(
        "".join(f"{at + 1},-1,{box(at, own, 1)},0.9,-1,-1,-1\n" for at in (0, 10, 20) for own in (0, 1))
    )
    command = ["track", "clip", "--detections", "det.txt", "--export", "mot", "--no-overlay", "--out"]
    assert cli(*command, "whole", "--end", 24)[0] == cli(*command, "parts", "--end", 14)[0] == 0
    assert len(rows("whole")) == 50 == len(Path("whole/mot.txt").read_text().splitlines())
    assert overlaps(rows("whole")).min() > 0.6
    assert cli(*command, "parts", "--end", 24, "--resume")[0] == 0 and rows("parts") == rows("whole")


def test_a_summary_in_real_units(cli):
    assert (
        cli(
            "track",
            "clip",
            "--box",
            box(0, 0),
            "--name",
            "=A",
            "--scale",
            "20px=1cm",
            "--out",
            "o",
            "--no-overlay",
        )[0]
        == 0
    )
    with Path("o/summary.csv").open() as file:
        (summary,) = csv.DictReader(file)
    centres = SCENE.boxes[:, 0, :2] + SCENE.boxes[:, 0, 2:] / 2
    assert float(summary["distance"]) == pytest.approx(
        float(centres.diff(dim=0).norm(dim=1).sum()) / 20, rel=0.05
    )
    assert (float(summary["time_seen"]), summary["unit"], summary["name"]) == (
        pytest.approx(79 / 30, abs=1e-4),
        "cm",
        "'=A",
    )
    assert Path("o/tracks.csv").read_text().splitlines()[0].endswith("gaze_y,name,centre_x,centre_y,angle")


def test_a_path_is_smoothed_and_never_crosses_a_loss_or_a_jump():
    places = np.arange(90) * 2.0 + 500 * (np.arange(90) >= 40) + 300 * (np.arange(90) >= 70)
    jitter = np.random.default_rng(0).normal(0, 1, 90)
    path = [
        TrackRow(at, at / 10, 0, x, jitter[at], 9, 9, 1, int(30 <= at < 40), 0, 0)
        for at, x in enumerate(places)
    ]
    (total,) = summarise(path, {(70, 0)}, Scale())
    assert total.distance == pytest.approx(
        2 * (29 + 29 + 19), rel=0.02
    ) and total.mean_speed == pytest.approx(20, rel=0.02)


def test_scales_as_people_type_them():
    assert {Scale.parse(text) for text in ("50px=2cm", "2 cm = 50 PX", "12,5px=0,5cm")} == {Scale(0.04, "cm")}
    for text in ("50=2", "0px=1cm", "1,200px=1m"):
        with pytest.raises(InputError, match="scale"):
            Scale.parse(text)


def test_a_late_correction_redoes_only_the_end_and_equals_a_fresh_run(cli, batches):
    command = ["track", "clip", "--boxes", "b.csv", "--no-overlay", "--out"]
    Path("b.csv").write_text(first := f"frame,target,x,y,w,h\n0,0,{box(0, 0)}\n")
    assert cli(*command, "mended")[0] == 0
    Path("b.csv").write_text(f"{first}74,0,{box(74, 0, 3)}\n")
    batches.clear()
    assert cli(*command, "mended", "--resume")[0] == 0 and len(batches) < 12
    assert cli(*command, "fresh")[0] == 0 and rows("mended") == rows("fresh")


def test_backward_follows_each_target_from_its_first_box_to_the_start(cli):
    Path("b.csv").write_text(f"frame,target,x,y,w,h\n9,0,{box(9, 0)}\n21,1,{box(21, 1)}\n")
    assert cli("track", "clip", "--boxes", "b.csv", "--backward", "--end", 25, "--out", "o")[0] == 0
    assert [row[:3:2] for row in rows("o")] == [(frame, target) for frame in range(26) for target in (0, 1)]
    assert overlaps(rows("o")).min() > 0.6
    assert (
        cli("track", "clip", "--box", box(5, 0), "--start", 5, "--end", 7, "--backward", "--out", "p")[0] == 0
    )
    assert [row.frame for row in rows("p")] == list(range(8))


def test_several_videos_share_a_step_and_a_bad_one_ends_no_other(cli, batches):
    write_frames(Path("short"), FRAMES[:30])
    Path("bad.mp4").write_text("no video")
    common = ["--box", box(0, 0), "--end", 39, "--no-overlay", "--out"]
    code, _, error = cli("track", "clip", "bad.mp4", "short", *common, "many")
    assert code == 2 and "could not be done: bad.mp4" in error and 2 in batches
    assert error.count("This ran on the CPU.") == 1
    assert cli("track", "clip", *common, "one")[0] == 0 and len(rows("many/short")) == 30
    assert (
        min(
            iou(torch.tensor(a.box), torch.tensor(b.box))
            for a, b in zip(rows("one"), rows("many/clip"), strict=True)
        )
        > 0.9
    )
    assert cli("track", "clip", *common, "many", "--overwrite")[0] == 0 and not Path("many/short").exists()


def test_two_processes_share_the_videos():
    write_frames(Path("other"), FRAMES[:3])
    run_in_two_processes(
        "-m", "gazesim", "track", "clip", "other", "--box", box(0, 0), "--end", "4", "--out", "o"
    )
    assert (len(rows("o/clip")), len(rows("o/other"))) == (5, 3)
