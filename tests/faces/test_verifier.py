import numpy as np
import pytest
import torch
from PIL import Image

from gazesim.errors import InputError
from gazesim.faces import clips
from gazesim.faces.clips import NoFaceError
from gazesim.faces.deciding.verifier import Verifier
from tests.face_scenes import puppet_reader, stage
from tests.videos import cut, encode


def film(path, frames):
    encode(path, np.stack(frames), pixels="yuv444p")
    return path


def test_videos_folders_photographs_and_arrays_compare_with_each_other(reader, tmp_path):
    video = film(tmp_path / "a (1), é=2.mp4", [stage((1, 10 + t, 20)) for t in range(14)])
    (folder := tmp_path / "photos").mkdir()
    Image.fromarray(stage((1, 90, 10, 64), scenery=1)).save(folder / "1.png")
    Image.fromarray(stage((1, 20, 30), scenery=2, width=100)).save(folder / "2.PNG")
    (folder / "notes.txt").write_text("not a picture")
    verifier = Verifier(reader=reader)
    for other in (
        folder,
        folder / "1.png",
        stage((1, 5, 5)),
        [stage((1, 5, 5)) / 255],
        Image.open(folder / "1.png"),
    ):
        assert verifier.verify(video, other).same
    verdict = verifier.verify(video, folder)
    assert (verdict.a.frames.tolist(), verdict.b.frames.tolist()) == ([0, 6, 12], [0, 1])
    assert verdict.score == pytest.approx(-torch.dist(verdict.a.features.mean(0), verdict.b.features.mean(0)))
    wrong = verifier.verify(video, stage((2, 10, 20)))
    assert not wrong
    assert wrong.score < wrong.threshold


def test_a_photograph_is_turned_as_its_exif_says(reader, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(stage((1, 10, 20)))).save(
        tmp_path / "phone.jpg", exif=exif, quality=98, subsampling=0
    )
    assert Verifier(reader=reader).verify(tmp_path / "phone.jpg", stage((1, 10, 20))).same


@pytest.mark.parametrize(
    ("actors", "reason"),
    [((), "no face was found"), ([(1, 9, 9, 24)], "too small"), ([(1, 9, 9, 96, 6)], "too blurred")],
)
def test_a_clip_without_a_usable_face_gets_no_verdict(reader, actors, reason):
    with pytest.raises(NoFaceError, match=reason):
        Verifier(reader=reader).verify(stage((1, 9, 9)), [stage(*actors)] * 3)


def test_a_few_unusable_frames_are_skipped_and_counted(reader):
    clip = reader.read(
        [stage((1, 9, 9)), stage((1, 9, 9, 96, 6)), stage(), stage((1, 9, 9, 20)), stage((1, 40, 9))]
    )
    assert (clip.frames.tolist(), clip.skipped, clip.others) == ([0, 4], 2, 0)
    assert "skipped 2" in clip.notes()[0]


def test_of_several_faces_the_most_prominent_is_used_and_named(reader):
    clip = reader.read([stage((1, 9, 9), (2, 120, 30, 80))] * 2)
    assert Verifier(reader=reader).verify(clip, stage((2, 9, 9))).same
    assert "2 people" in clip.notes()[0]
    assert "120,30,80,80 in frame 0" in clip.notes()[0]


def test_people_either_side_of_a_cut_are_not_averaged(reader, tmp_path):
    shots = [stage((1, 60, 30))] * 12 + [stage((2, 60, 30))] * 18 + [stage((1, 60, 30), scenery=1)] * 12
    clip = reader.read(film(tmp_path / "cuts.mp4", shots))
    assert (clip.frames.tolist(), clip.others) == ([0, 6, 30, 36], 1)


def test_a_long_video_is_sampled_ever_more_thinly_to_its_end(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "SAMPLES_PER_DOUBLING", 2)
    assert reader.read(film(tmp_path / "long.mp4", [stage((1, 60, 30))] * 90)).frames.tolist() == [
        0,
        6,
        12,
        24,
        36,
        60,
        84,
    ]


def test_damage_is_reported_and_the_rest_is_used(reader, tmp_path):
    video = film(tmp_path / "broken.mkv", [stage((1, 10 + t, 20), scenery=t) for t in range(30)])
    cut(video, 0.6)
    assert "breaks off" in reader.read(video).notes()[0]
    (tmp_path / "1.png").write_bytes(b"nothing")
    Image.fromarray(stage((1, 9, 9))).save(tmp_path / "2.png")
    clip = reader.read(tmp_path)
    assert clip.frames.tolist() == [1]
    assert "1.png" in clip.notes()[0]


def test_mismatched_parts_give_no_score(reader):
    with pytest.raises(InputError, match="cannot be mixed"):
        reader.read(puppet_reader(cells=2).read(stage((1, 9, 9))))
    with pytest.raises(InputError, match="no threshold"):
        Verifier(reader=puppet_reader(threshold=None))
    with pytest.raises(InputError, match="not int"):
        reader.read(3)
