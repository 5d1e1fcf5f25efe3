"""Whatever befalls a results folder, inputs survive and its results belong to one run."""

import errno
import multiprocessing
import os
import random
import re
import signal
from itertools import count
from pathlib import Path

import pytest

from gazesim import InputError, Tracker
from gazesim.appearance.rbm import PATCH_RBM
from gazesim.data.scenes import balloons
from gazesim.runs.folder import CHECKPOINT, STAGE, ResultsFolder
from gazesim.training.history import History
from tests.layouts import write_frames

FRAMES = list(balloons(12, 160, 120, targets=1))
TRACK = ["track", "clip", "--box", "40,40,30,30", "--out", "out", "--no-overlay"]
OPTIONAL = {"track": ["overlay.mp4", "mot.txt", "otb/target_1.txt"], "identify": ["labelled-0-a.mp4"]}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gazesim.cli.track_report.save_figure", lambda *_: None)
    write_frames(Path("clip"), FRAMES)


def visible(folder="out"):
    files = (path.relative_to(folder) for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(own): (folder / own).read_bytes() for own in files if own.parts[0] != STAGE}


def write_results(command, mode, number, names, kill_at):
    """A run that signs each file. It is killed before its `kill_at`-th change to the disk."""
    changes = count(1)

    def mortal(change):
        def call(*arguments, **options):
            if next(changes) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(*arguments, **options)

        return call

    for name in ("replace", "unlink", "rmdir", "mkdir"):
        setattr(os, name, mortal(getattr(os, name)))
    folder = ResultsFolder(Path("out"), command)
    try:
        with folder.claim([Path("out/mine.csv")], mode == "overwrite", mode == "resume"):
            with (
                pytest.raises(InputError, match="Another run"),
                ResultsFolder(Path("out"), command).claim([], True),
            ):
                pass
            first = folder.work / (CHECKPOINT if command == "track" else "identities.csv")
            number = first.read_text() if mode == "resume" and first.exists() else str(number)
            for name in (first.name, *names):
                (path := folder.work / name).parent.mkdir(exist_ok=True)
                path.write_text(number)
    except InputError:
        os._exit(2)
    os._exit(0)


@needs_fork
@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_runs_kills_resumes_and_overwrites(seed):
    draw, finished = random.Random(seed), 0
    Path("out").mkdir()
    Path("out/mine.csv").write_text("an input")
    for number in range(40):
        command, mode = (
            draw.choice(["track"] * 3 + ["identify"]),
            draw.choice(["", "resume", "overwrite", "overwrite"]),
        )
        names = draw.sample(OPTIONAL[command], draw.randint(0, len(OPTIONAL[command])))
        arguments = (
            command,
            mode * (mode != "resume" or command == "track"),
            number,
            names,
            draw.randint(1, 40),
        )
        (run := multiprocessing.get_context("fork").Process(target=write_results, args=arguments)).start()
        run.join()
        results = visible()
        assert run.exitcode in (0, 2, -signal.SIGKILL) and results.pop("mine.csv") == b"an input"
        assert len(set(results.values())) <= 1
        if run.exitcode == 0 and mode == "overwrite":
            assert len(results) == 1 + len(names) and set(results.values()) == {str(number).encode()}
            finished += 1
    assert finished > 3


def test_overwriting_a_larger_run_leaves_none_of_it_and_all_of_the_users_files(cli):
    assert cli(*TRACK[:-1], "--box", "90,60,30,30", "--export", "otb", "--export", "mot")[0] == 0
    Path("out/notes.txt").write_text("mine")
    Path("out/faces.csv").write_text("mine too")
    code, out, _ = cli(*TRACK, "--overwrite")
    assert code == 0 and out.rstrip().endswith("in out")
    assert not {"overlay.mp4", "mot.txt", "otb", STAGE} & {path.name for path in Path("out").iterdir()}
    assert (visible()["notes.txt"], visible()["faces.csv"]) == (b"mine", b"mine too")


def test_overwriting_a_larger_sweep_and_a_folder_of_the_first_release(cli):
    assert cli(*TRACK, "--multirun", "seed=0,1,2")[0] == 0
    Path("out/.gazesim.json").unlink()
    assert cli(*TRACK, "--multirun", "seed=3,4", "--overwrite")[0] == 0
    assert {name.split("/")[0] for name in visible()} == {"0", "1", "multirun.yaml"}
    assert cli(*TRACK, "--overwrite")[0] == 0
    assert "tracks.csv" in visible() and not any(name[0].isdigit() for name in visible())


def test_an_input_is_never_replaced(cli):
    assert cli(*TRACK)[0] == 0
    before = visible()
    Path("link.csv").symlink_to("out/tracks.csv")
    for extra in (["--boxes", "out/tracks.csv"], ["--boxes", "link.csv"], ["--out", "clip"]):
        code, _, error = cli(*TRACK, *extra, "--overwrite")
        assert code == 2 and "is an input" in error
    assert visible() == before and len(visible("clip")) == len(FRAMES)


def test_resume_tells_the_truth(cli):
    assert "nothing to resume" in cli(*TRACK[:4], "--resume")[2]
    assert cli(*TRACK, "--end", 7, "--resume")[0] == 0
    write_frames(Path("other"), [*FRAMES[:5], FRAMES[5].flip(0), *FRAMES[6:]])
    assert "another video, up to frame 7" in cli("track", "other", *TRACK[2:], "--resume")[2]
    (tracker := Tracker()).init(FRAMES[0], [40, 40, 30, 30])
    tracker.save(Path("out", CHECKPOINT))
    assert "no run's checkpoint" in cli(*TRACK, "--resume")[2]
    Path("out", CHECKPOINT).unlink()
    assert cli(*TRACK, "--resume")[0] == 0 and visible()["tracks.csv"].count(b"\n") == 1 + len(FRAMES)
    Path("notes").mkdir()
    Path("notes/tracks.csv").write_text("mine")
    assert "holds no run of `track`" in cli(*TRACK, "--out", "notes", "--resume")[2]


@pytest.mark.parametrize(
    ("target", "failure", "message"),
    [
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device"), "No space left on device: '.*json'"),
        ("gazesim.tracking.Tracker.update", MemoryError(), "out of memory on clip"),
        ("gazesim.tracking.Tracker.update", RuntimeError("can't allocate memory"), "out of memory on clip"),
    ],
)
def test_a_full_disk_or_memory_names_the_file(cli, monkeypatch, target, failure, message):
    def fail(*_):
        raise failure

    monkeypatch.setattr(target, fail)
    code, _, error = cli(*TRACK)
    assert code == 2 and re.search(message, error)


def test_typed_frame_numbers_boxes_and_paths(cli):
    Path("b.csv").write_text("frame;target;x;y;w;h\n1 120;Ada;40;40;30;30\n")
    for extra in (["--end", "1 120"], ["--end", "1", "120"], ["--boxes", "b.csv"]):
        assert "frame 1 120" in cli(*TRACK, *extra)[2]
    for corners in ("120,80,150,110", "80,60,150,115"):
        assert "mostly outside" in cli(*TRACK, "--box", corners)[2]
    Path("b.csv").write_text("frame,target,x,y,w,h\n0,Zo\u00eb A,90,60,30,30\n3,zoe\u0308  a,,,,\n", "utf-8")
    (weights := Path("donn\u00e9es (1), x=2.safetensors")).write_bytes(PATCH_RBM.read_bytes())
    assert cli(*TRACK, "--boxes", "b.csv", f"tracker.appearance.rbm={weights}")[0] == 0
    assert visible()["tracks.csv"].decode().count("Zo\u00eb A") == 3


def test_sigterm_stops_training_with_a_failure_and_slurm_does_not_disturb_it(cli, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    command = ["train", "clip", "--out", "out", "steps=6", "samples=500", "checkpoint_every=2"]
    with monkeypatch.context() as patch:
        stop = lambda *arguments: arguments[-1] == 3 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(History, "on_train_batch_start", stop)
        code, _, error = cli(*command)
    assert code == 143 and "SIGTERM" in error and "rbm.safetensors" not in visible()
    code, _, error = cli(*command, "--resume")
    assert code == 0 and "steps 2 to 6" in error and "rbm.safetensors" in visible()
