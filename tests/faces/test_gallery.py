import errno
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from gazesim.errors import InputError
from gazesim.faces.clips import NoFaceError
from gazesim.faces.deciding.gallery import FILE_NAME, Gallery
from gazesim.faces.deciding.identifier import Identifier, Identity, NamedFrame, appearances
from gazesim.faces.deciding.verifier import Verifier
from gazesim.faces.people_folder import calibrate
from gazesim.files.store import load_tensors, save_tensors
from tests.face_scenes import drawn_clip, puppet_reader, stage
from tests.videos import encode

STORED = Path(__file__).with_name("stored")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def gallery(reader, tmp_path):
    return Gallery(tmp_path / "people", reader)


def enrol(gallery, people):
    gallery.add_many({f"p{person}": [drawn_clip(gallery.reader, person)] for person in people})
    return gallery


def assert_same_faces(first, second):
    assert first.names() == second.names()
    for own, other in zip(first.load().faces, second.load().faces, strict=True):
        torch.testing.assert_close(own, other, atol=0.03, rtol=0)


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def names_in(identifier, frames):
    identifier.reset()
    return [[face.name for face in identifier.step(frame, t / 25)] for t, frame in enumerate(frames)]


def test_each_of_many_people_is_named_from_a_new_clip(gallery):
    identifier = Identifier(enrol(gallery, range(20)))
    names = [identifier.identify(drawn_clip(gallery.reader, person, 1))[0] for person in range(22)]
    assert names == [*gallery.names(), None, None]


def test_the_file_is_private_in_a_folder_that_is_not(gallery):
    gallery.path.mkdir(0o755)
    (enrol(gallery, [0]).path / FILE_NAME).chmod(0o644)
    assert (enrol(gallery, [1]).path / FILE_NAME).stat().st_mode & 0o077 == 0


def test_names_that_print_alike_are_one_person(gallery):
    for name in ("Ada O'Neil", "ada\u00a0o\u2019neil", " Ada  O'Neil\u200b", "\uff21da O'Neil"):
        gallery.add(name, drawn_clip(gallery.reader, 0))
    assert (gallery.names(), gallery.load().clips) == (["Ada O'Neil"], [4])
    gallery.remove("ADA O'NEIL")
    assert not len(gallery.load().faces.features)


def test_a_gallery_of_the_first_release_merges_its_spellings_and_keeps_every_face(gallery):
    shutil.copytree(STORED, gallery.path)
    tensors, settings = load_tensors(gallery.path / FILE_NAME, "gallery")
    settings["names"][:2] = ["Ann Lee", "Ann\u00a0Lee"]
    save_tensors(gallery.path / FILE_NAME, "gallery", tensors, settings)
    assert gallery.names() == ["Ann Lee", *settings["names"][2:]]
    assert gallery.load().faces.features.equal(tensors["roster.features"])
    gallery.remove("ann lee")
    assert len(gallery.load().faces.features) == (tensors["roster.owners"] > 1).sum()


def test_a_file_names_a_track_from_its_first_frame_and_live_naming_waits(gallery, tmp_path):
    gallery.add("Ann", stage((1, 9, 9)))
    frames = [stage((1, 60 - side // 2, 60 - side // 2, side)) for side in range(30, 60)]
    encode(tmp_path / "v.mp4", np.stack(frames), pixels="yuv444p")
    identifier = Identifier(gallery)
    assert names_in(identifier, frames)[::29] == [[None], ["Ann"]]
    assert [[face.name for face in faces] for _, faces in identifier.run(tmp_path / "v.mp4")] == [
        ["Ann"]
    ] * 30


def test_adding_one_by_one_equals_adding_at_once(gallery, reader, tmp_path):
    enrol(gallery, range(6))
    enrol(gallery, [6])
    gallery.add("p3", moved := drawn_clip(reader, 99))
    at_once = Gallery(tmp_path / "other", reader)
    at_once.add_many({f"p{n}": [drawn_clip(reader, n)] + [moved] * (n == 3) for n in range(7)})
    assert_same_faces(gallery, at_once)
    assert gallery.load().clips[2:4] == [1, 2]


@pytest.mark.parametrize("count", [2, 4, 6])
def test_removing_a_person_leaves_what_never_adding_them_would(gallery, reader, tmp_path, count):
    enrol(gallery, range(count)).remove("p1")
    assert_same_faces(gallery, enrol(Gallery(tmp_path / "never", reader), [0, *range(2, count)]))
    stored = b"".join(path.read_bytes() for path in gallery.path.iterdir())
    assert drawn_clip(reader, 1).features[0].numpy().tobytes() not in stored
    assert drawn_clip(reader, 0).features[0].numpy().tobytes() in stored


def test_an_emptied_gallery_names_nobody_and_fills_again(gallery):
    enrol(gallery, [0]).remove("p0")
    with pytest.raises(InputError, match="Nobody is enrolled"):
        Identifier(gallery)
    with pytest.raises(InputError, match="is called 'p0'"):
        gallery.remove("p0")
    assert enrol(gallery, [1, 2]).names() == ["p1", "p2"]


@needs_fork
def test_a_kill_while_adding_leaves_the_gallery_whole_unlocked_and_without_a_stray_copy(gallery):
    before = (enrol(gallery, range(2)).path / FILE_NAME).read_bytes()

    def die_while_writing():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        enrol(gallery, [2])

    (process := forked(die_while_writing)).join()
    assert process.exitcode == -signal.SIGKILL
    assert (gallery.path / FILE_NAME).read_bytes() == before
    assert len(list(gallery.path.glob("*.gallery"))) == 2
    gallery.remove("p0")
    assert [path.name for path in gallery.path.glob("*.gallery")] == [FILE_NAME]


@needs_fork
def test_additions_at_once_lose_nothing(gallery):
    start = multiprocessing.get_context("fork").Barrier(3)
    for process in [
        forked(lambda n=n: (start.wait(), enrol(gallery, [n]), enrol(gallery, [n + 3]))) for n in range(3)
    ]:
        process.join()
    assert sorted(gallery.names()) == [f"p{n}" for n in range(6)]


def test_a_full_disk_or_a_faceless_clip_changes_nothing(gallery, monkeypatch):
    enrol(gallery, [0])
    with pytest.raises(NoFaceError):
        gallery.add("new", stage((1, 9, 9)), stage())

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        enrol(gallery, [1])
    assert gallery.names() == ["p0"]


def test_a_damaged_or_mismatched_gallery_is_refused_and_left_alone(gallery, reader):
    file, other = enrol(gallery, [0]).path / FILE_NAME, puppet_reader(cells=2)
    for use in (
        lambda: enrol(Gallery(gallery.path, other), [1]),
        lambda: Identifier(gallery.path, reader=other),
    ):
        with pytest.raises(InputError, match="cannot be mixed"):
            use()
    whole = file.read_bytes()
    for damaged in (whole[:-9], whole[:-9] + b"x" * 9, b""):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            enrol(gallery, [1])
        assert file.read_bytes() == damaged
    with pytest.raises(InputError, match="a gallery is a folder"):
        Gallery(file)


def test_names_stay_text(gallery, tmp_path):
    names = ["=SUM(A1)", "../x", "<b>", "Zo\u00eb", "李 雷", "007"]
    gallery.add_many({name: [drawn_clip(gallery.reader, n)] for n, name in enumerate(names)})
    assert gallery.names() == names
    assert list(tmp_path.iterdir()) == [gallery.path]
    gallery.remove(" Zoe\u0308")
    assert len(gallery.names()) == 5
    for name in ("", " ", "a\nb", "\x1b[2J", "x" * 201):
        with pytest.raises(InputError, match="A name is"):
            gallery.add(name, stage())


def test_files_of_the_first_release_still_open(reader):
    identifier = Identifier(STORED, STORED, reader)
    assert names_in(identifier, [stage((1, 9, 9), (7, 120, 9))]) == [["Bob", None]]
    assert Verifier(STORED, reader).verify(stage((7, 9, 9)), stage((7, 9, 9, 64))).same


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_enrolled_are_named_and_strangers_and_unclear_faces_are_not(gallery, reader, calibrated):
    gallery.add_many({"Ann": [stage((1, 9, 9, 64))], "Bob": [stage((2, 9, 9, 64))]})
    known = [(str(n), stage((n, 9, 9, side))) for n in range(10, 16) for side in (48, 72)]
    identifier = Identifier(gallery, calibrate(known, 0.01, reader) if calibrated else None)
    frame = stage((2, 4, 9), (3, 70, 60), (1, 130, 9), (1, 195, 95, 24))
    assert names_in(identifier, [frame] * 3) == [["Bob", None, "Ann", None]] * 3
    scores = [face.score for face in identifier.step(frame, 1)]
    assert scores[0] > identifier.threshold > scores[1]
    assert scores[3] is None
    assert [identifier.identify(stage((person, 30, 9)))[0] for person in (1, 2, 3)] == ["Ann", "Bob", None]


@pytest.mark.parametrize("scenery", [0, 1])
def test_a_name_does_not_outlive_a_cut_by_one_frame(gallery, scenery):
    gallery.add("Ann", stage((1, 9, 9)))
    ann, stranger = (stage((n, 60, 30), scenery=scenery * n, width=480, height=270) for n in (1, 2))
    assert names_in(Identifier(gallery), [ann] * 3 + [stranger] * 3 + [ann]) == [["Ann"]] * 3 + [
        [None]
    ] * 3 + [["Ann"]]


def test_a_name_does_not_outlive_any_of_many_quick_cuts(gallery):
    gallery.add("Ann", stage((1, 9, 9)))
    people = [1, 1, 2, 2, 1, 3, 1, 1, 4, 1, 1, 5, 5]
    frames = [stage((person, 60, 30), width=480, height=270) for person in people]
    assert names_in(Identifier(gallery), frames) == [["Ann" if person == 1 else None] for person in people]


def test_a_name_does_not_survive_a_slow_dissolve(gallery):
    gallery.add("Ann", stage((1, 9, 9)))
    ann, stranger = (stage((n, 60, 30)) / 255 for n in (1, 2))
    names = names_in(Identifier(gallery), [ann + (stranger - ann) * min(t / 15, 1) for t in range(21)])
    assert (names[0], names[-1]) == (["Ann"], [None])


def test_appearances_bridge_short_gaps_and_use_true_times():
    ann, stranger = [Identity(0, "Ann", 0, [])], [Identity(1, None, 0, [])]
    shown = {0: ann, 0.1: [], 0.3: ann, 2.3: ann, 2.4: stranger, 4: ann}
    frames = [NamedFrame(index, *frame) for index, frame in enumerate(shown.items())]
    assert appearances(frames, 0.1) == [("Ann", 0, 2.4), ("Ann", 4, 4.1)]


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(gallery, tmp_path):
    on_gpu = Gallery(tmp_path / "gpu", puppet_reader(device="cuda"))
    for own in (gallery, on_gpu):
        own.add_many({f"p{n}": [stage((n, 9, 9))] for n in range(3)})
    assert_same_faces(gallery, on_gpu)
    assert names_in(Identifier(on_gpu), [stage((2, 9, 9), (5, 120, 9))] * 2) == [["p2", None]] * 2
