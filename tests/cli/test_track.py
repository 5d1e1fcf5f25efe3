import csv
import errno

import numpy as np
import pytest
import torch
from PIL import Image

from gazesim.cli import track_report
from gazesim.data.scenes import balloons
from gazesim.data.tracks import read_tracks
from gazesim.data.video import Video
from gazesim.gaze import BayesOpt
from gazesim.geometry import iou
from gazesim.runs.recording import Recording
from gazesim.tracking import Tracker
from tests.layouts import write_frames
from tests.videos import cut, encode

SCENE = balloons(20, 200, 120, targets=2)
HEADER = "frame,time,target,x,y,w,h,confidence,lost,gaze_x,gaze_y,centre_x,centre_y,angle"


def box(frame, target):
    return ",".join(f"{value:.1f}" for value in SCENE.boxes[frame, target].tolist())


BOTH = ["--box", box(0, 0), "--box", box(0, 1)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "cam12:30, take=2 [é].mp4"
    SCENE.save(path)
    return path


@pytest.fixture
def no_plots(monkeypatch):
    """Most of a short run's time goes to its plots."""
    for name in ("save_figure", "trajectories", "reward_surfaces"):
        monkeypatch.setattr(track_report, name, lambda *_: None)


def rows_in(folder):
    return list(read_tracks(folder / "tracks.csv"))


def overlaps(rows):
    return torch.stack([iou(torch.tensor(row.box), SCENE.boxes[row.frame, row.target]) for row in rows])


def test_the_outputs_hold_what_the_python_interface_gives(cli, tmp_path, clip):
    exports = ["--export", "otb", "--export", "mot"]
    assert cli("track", clip, *BOTH, "--out", tmp_path, *exports, "seed=3", "gaze=bayesopt")[0] == 0
    assert (tmp_path / "tracks.csv").read_text().splitlines()[0] == HEADER
    rows = rows_in(tmp_path)
    assert [(row.frame, row.target) for row in rows] == [
        (frame, target) for frame in range(20) for target in (0, 1)
    ]
    assert rows[1].box == tuple(map(float, box(0, 1).split(",")))
    assert rows[-1].time == pytest.approx(19 / 30, abs=1e-5)
    assert overlaps(rows).min() > 0.6

    tracker, (first, *rest) = Tracker(seed=3, policy=BayesOpt()), Video(clip)
    tracker.init(first.pixels, [row.box for row in rows[:2]])
    expected = torch.cat([tracker.update(frame.pixels).boxes for frame in rest])
    np.testing.assert_allclose([row.box for row in rows[2:]], expected, atol=1e-3)

    assert len(list(Video(tmp_path / "overlay.mp4"))) == 20
    assert all(
        Image.open(tmp_path / name).entropy() > 1 for name in ("trajectories.png", "reward_surface.png")
    )
    one_based = np.array([row.box for row in rows]) + np.array([1, 1, 0, 0])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "otb/target_1.txt", delimiter=","), one_based[1::2])
    mot = np.loadtxt(tmp_path / "mot.txt", delimiter=",")
    assert mot[:3, :2].tolist() == [[1, 1], [1, 2], [2, 1]] and mot.shape == (40, 10)
    np.testing.assert_allclose(mot[:, 2:6], one_based)


def test_demo(cli, tmp_path, no_plots):
    code, printed, _ = cli("demo", "--out", tmp_path, "scene.frames=8", "scene.width=320", "scene.height=180")
    assert code == 0
    assert float(printed.split("true boxes:")[1].split()[0]) > 0.8
    assert len(rows_in(tmp_path)) == 24 and len(list(Video(tmp_path / "overlay.mp4"))) == 8


def test_named_targets_are_added_corrected_and_removed_within_a_range(cli, tmp_path, clip):
    names = ["=SUM(A1)", "../$x^$ <b>"]
    lines = [
        f"6,{names[1]},{box(6, 1)}",
        f"9,{names[0]},{box(9, 0)}",
        "12,0,,,,",
        f"15,0,{box(15, 0)}",
        "99,0,,,,",
    ]
    (tmp_path / "boxes.csv").write_text("\n".join(["frame,target,x,y,w,h", *lines]))
    given = ["--box", "80,2,20,20", "--name", names[0], "--boxes", tmp_path / "boxes.csv"]
    code, _, errors = cli("track", clip, *given, "--start", 3, "--end", 17, "--out", tmp_path / "out")
    assert code == 0 and "frame 99 on were not used" in errors
    rows = rows_in(tmp_path / "out")
    assert [row.frame for row in rows if row.target == 0] == [*range(3, 12), 15, 16, 17]
    assert [row.frame for row in rows if row.target == 1] == list(range(6, 18))
    assert overlaps(row for row in rows if row.frame >= 9).min() > 0.6
    with (tmp_path / "out/tracks.csv").open() as file:
        assert {row["name"] for row in csv.DictReader(file)} == {"'" + names[0], names[1]}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_broken_run_loses_nothing_and_resumes_to_identical_boxes(
    cli, tmp_path, clip, monkeypatch, no_plots, failure
):
    (tmp_path / "boxes.csv").write_text(f"frame,target,x,y,w,h\n2,1,{box(2, 1)}\n5,0,,,,\n12,0,{box(12, 0)}")
    out = tmp_path / "run=1, (é)"
    command = ["track", clip, "--box", box(0, 0), "--boxes", tmp_path / "boxes.csv", "--out", out]
    assert cli(*command)[0] == 0
    whole = {name: (out / name).read_bytes() for name in ("tracks.csv", "overlay.mp4")}

    add = Recording.add

    def fail_after_the_second_batch(self, batch):
        add(self, batch)
        if batch[0].frame.index:
            raise failure

    with monkeypatch.context() as patch:
        patch.setattr(Recording, "add", fail_after_the_second_batch)
        assert cli(*command, "--overwrite")[0] in (2, 130)
    assert {name: (out / name).read_bytes() for name in whole} == whole
    (out / "tracks.csv").unlink()
    assert cli(*command, "--resume")[0] == 0
    assert (out / "tracks.csv").read_bytes() == whole["tracks.csv"]
    assert len(list(Video(out / "overlay.mp4"))) == 20


def test_a_finished_run_can_be_extended_but_not_with_other_settings(cli, tmp_path, clip, no_plots):
    command = ["track", clip, "--no-overlay", "--box", box(0, 0), "--out"]
    assert cli(*command, tmp_path / "whole")[0] == cli(*command, tmp_path / "parts", "--end", 9)[0] == 0
    before = {path: path.read_bytes() for path in (tmp_path / "parts").rglob("*.*")}
    for other in (["seed=1"], ["gaze=random"], ["--box", box(0, 1)], ["--end", 5]):
        assert cli(*command, tmp_path / "parts", "--resume", *other)[0] == 2
    assert "not empty" in cli(*command, tmp_path / "parts")[2]
    assert {path: path.read_bytes() for path in (tmp_path / "parts").rglob("*.*")} == before
    for _ in range(2):
        assert cli(*command, tmp_path / "parts", "--resume")[0] == 0
        assert rows_in(tmp_path / "parts") == rows_in(tmp_path / "whole")
    assert not (tmp_path / "parts/overlay.mp4").exists()
    (tmp_path / "parts/tracks.csv").write_text(HEADER)
    assert "changed or deleted" in cli(*command, tmp_path / "parts", "--resume")[2]


def test_a_target_found_again_at_once_is_listed_with_that_reason(cli, tmp_path, no_plots):
    write_frames(tmp_path / "frames", [SCENE[at].roll(120 * (at >= 5), 1) for at in range(9)])
    cli("track", tmp_path / "frames", "--box", box(0, 0), "--no-overlay", "--out", tmp_path / "out")
    with (tmp_path / "out/doubtful.csv").open() as file:
        (doubt,) = csv.DictReader(file)
    assert doubt["first_frame"] == "5" and "found again" in doubt["reason"]


def test_a_vanished_target_is_listed_as_doubtful_and_left_out_of_the_mot_export(cli, tmp_path, no_plots):
    write_frames(tmp_path / "frames", [SCENE[at] * (at < 8) for at in range(20)])
    given = ["--box", box(0, 0), "--fps", 2, "--export", "mot", "--no-overlay"]
    code, printed, _ = cli("track", tmp_path / "frames", *given, "--out", tmp_path / "out")
    with (tmp_path / "out/doubtful.csv").open() as file:
        (doubt,) = csv.DictReader(file)
    assert code == 0 and f"{doubt['first_frame']}-19" in printed
    assert doubt["reason"].endswith("lost")
    assert 8 <= int(doubt["first_frame"]) <= 12 and float(doubt["end"]) == 9.5
    assert len((tmp_path / "out/mot.txt").read_text().splitlines()) == 20 - int(doubt["lost_frames"])


def test_a_truncated_video_of_odd_size_keeps_its_frames(cli, tmp_path, no_plots):
    path = cut(
        encode(tmp_path / "a.mkv", [frame.numpy()[:119, :199] for frame in SCENE], "ffv1", "gray"), 0.5
    )
    code, _, errors = cli("track", path, "--box", box(0, 0), "--out", tmp_path / "out")
    rows = rows_in(tmp_path / "out")
    assert code == 0 and 5 < len(rows) < 15
    assert f"breaks off after frame {len(rows) - 1}" in errors
    assert len(list(Video(tmp_path / "out/overlay.mp4"))) == len(rows)


def test_a_picture_of_another_size_ends_a_folder(cli, tmp_path, no_plots):
    write_frames(tmp_path / "frames", [SCENE[0], SCENE[1], SCENE[2][:50]])
    code, _, errors = cli("track", tmp_path / "frames", "--box", "-5,10,40,40", "--out", tmp_path / "out")
    assert code == 0 and "000003.jpg is 200x50" in errors
    assert len(rows_in(tmp_path / "out")) == 2


def test_init_motion(cli, tmp_path, clip, no_plots):
    assert cli("track", clip, "--init", "motion", "--end", 8, "--no-overlay", "--out", tmp_path)[0] == 0
    last = torch.tensor([row.box for row in rows_in(tmp_path) if row.frame == 8])
    assert len(last) == 2 and iou(last[:, None], SCENE.boxes[8]).amax(0).min() > 0.6


def test_init_faces_resumes_to_identical_boxes(cli, tmp_path, real_data, no_plots, clip, monkeypatch):
    monkeypatch.setenv("GAZESIM_MODELS", str(real_data / "models"))
    command = [
        "track",
        next((real_data / "faces/videos").glob("pwij3p.*")),
        "--init",
        "faces",
        "--no-overlay",
    ]
    assert cli(*command, "--end", 14, "--out", tmp_path / "whole")[0] == 0
    assert cli(*command, "--end", 6, "--out", tmp_path / "parts")[0] == 0
    assert cli(*command, "--end", 14, "--out", tmp_path / "parts", "--resume")[0] == 0
    assert [(row.frame, row.target) for row in rows_in(tmp_path / "whole")] == [(at, 0) for at in range(15)]
    assert rows_in(tmp_path / "parts") == rows_in(tmp_path / "whole")
    poses = (tmp_path / "whole/faces.csv").read_text()
    assert poses.startswith("frame,time,target,yaw,pitch,roll\n0,0.0,0,") and poses.count("\n") >= 4
    assert (tmp_path / "parts/faces.csv").read_text() == poses
    assert (
        "nothing to track" in cli("track", clip, "--init", "faces", "--end", 2, "--out", tmp_path / "none")[2]
    )


def test_without_a_box_the_first_frame_is_saved_with_a_grid(cli, tmp_path, clip, no_plots):
    code, _, errors = cli("track", clip, "--out", tmp_path)
    assert code == 2 and str(tmp_path / "first_frame.png") in errors
    assert Image.open(tmp_path / "first_frame.png").width > 1000
    assert cli("track", clip, "--out", tmp_path, "--box", box(0, 0), "--end", 0)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--box", "500,10,20,20"], "200x120"),
        (["--box", "5,5,0,20"], "x,y,w,h"),
        (["--box", "5,5,nan,20"], "5,5,nan,20"),
        (["--box", "5,5,20"], "x,y,w,h"),
        ([*BOTH, "--start", 20], "no frame 20"),
        ([*BOTH, "--start", 5, "--end", 4], "--end"),
        ([*BOTH, "--name", "a", "--name", "a"], "own name"),
        ([*BOTH, "--boxes", "gone.csv"], "gone.csv"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(cli, tmp_path, clip, arguments, message):
    code, _, errors = cli("track", clip, *arguments, "--out", tmp_path / "out")
    assert code == 2 and message in errors
    assert len(errors.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.cuda
def test_cuda_tracks_as_the_cpu_does(cli, tmp_path, clip, no_plots):
    for device in ("cpu", "cuda"):
        assert cli("track", clip, *BOTH, "--out", tmp_path / device, f"device={device}")[0] == 0
    cpu, cuda = (torch.tensor([row.box for row in rows_in(tmp_path / own)]) for own in ("cpu", "cuda"))
    assert iou(cpu, cuda).min() > 0.9
