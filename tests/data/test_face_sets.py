import json

import numpy as np
import pytest
from scipy.io import savemat

from gazesim.data.face_sets import open_face_set
from gazesim.data.face_sets.pairs import read_pairs
from gazesim.errors import InputError
from tests.face_sets import (
    HEADER,
    as_images,
    make_clips,
    miniature_pairs,
    write_arrays,
    write_splits,
    write_youtube,
)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n1, 1, A/1, A/2, 1\n2, 1, B/1, C/0, 0\n",
        "\ufeff1, 1, A/1, A/2, 1\r\n\r\n2, 1, B/1, C/0, 0",
        "My pairs\nfold;pair;a;b;same\n1;1;A\\1;A\\2;TRUE;\n2,0;1;B/1;C/0;0,0;\n",
        "1\t1\tA/1\tA/2\t0\t1\n2\t1\tB/1\tC/0\t1\t0\n",
    ],
)
def test_pair_lists_as_people_save_them(text, tmp_path):
    (tmp_path / "splits.txt").write_bytes(text.encode())
    assert read_pairs(tmp_path / "splits.txt") == [(1, "A/1", "A/2", True), (2, "B/1", "C/0", False)]


@pytest.mark.parametrize(
    "line", ["1, 2, A/1, A/2", "1, 2, A/1, A/2, maybe", "one, 2, A/1, A/2, 1", "1, 2, , A/2, 1"]
)
def test_a_bad_line_is_named(line, tmp_path):
    (tmp_path / "splits.txt").write_text(f"{HEADER}\n{line}\n")
    with pytest.raises(InputError, match="Line 2 of"):
        read_pairs(tmp_path / "splits.txt")


def test_the_real_youtube_faces_list(real_data, tmp_path):
    (tmp_path / "descriptors_DB").mkdir()
    (tmp_path / "splits.txt").write_bytes((real_data / "faces/ytf/splits.txt").read_bytes())
    dataset = open_face_set(tmp_path)
    assert dataset.folds == list(range(1, 11)) and len(dataset.pairs) == 5000
    assert [sum(pair.same for pair in dataset.pairs if pair.fold == fold) for fold in dataset.folds] == [
        250
    ] * 10


@pytest.mark.parametrize("descriptors", [True, False])
def test_youtube_images_and_descriptors_line_up_with_their_poses(descriptors, tmp_path):
    pairs = miniature_pairs(3, 2, 2)
    dataset = open_face_set(write_youtube(tmp_path, pairs, descriptors, images=True))
    clip, (features, pose) = next(iter(make_clips(pairs).items()))
    block = dataset.read(clip, None, margin=True)
    np.testing.assert_allclose(block.pose, pose, rtol=1e-6)
    assert np.abs(block.values[:, 2::5, 2::5, 0] - as_images(features).astype(float)).mean() < 3
    np.testing.assert_array_equal(dataset.read(clip, None).values, block.values[:, 50:150, 50:150])
    assert dataset.face_boxes(clip)[:, 0].tolist() == (200 + pose[:, 0].astype(int)).tolist()
    if descriptors:
        np.testing.assert_allclose(dataset.read(clip, "cslbp").values, features[:, :8], rtol=1e-6)


def test_youtube_pairs_from_the_matlab_file(tmp_path):
    pairs = miniature_pairs(3, 2, 2)
    names = sorted({name for pair in pairs for name in pair[1:3]})
    rows = np.array([[names.index(a) + 1, names.index(b) + 1, same] for _, a, b, same in pairs], dtype=float)
    variables = {
        "Splits": rows.reshape(3, -1, 3).transpose(1, 2, 0),
        "video_names": np.array(names, dtype=object),
    }
    (tmp_path / "meta_data").mkdir()
    savemat(tmp_path / "meta_data" / "meta_and_splits.mat", variables)
    (tmp_path / "descriptors_DB").mkdir()
    assert open_face_set(tmp_path).pairs == pairs


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: savemat(path, {"headpose": np.ones((3, 40))}), r"40 poses.*has \d frames"),
        (lambda path: savemat(path, {"headpose": np.full((3, 4), np.nan)}), "finite numbers"),
        (lambda path: savemat(path, {"other": 1}), "no variable headpose"),
        (lambda path: path.write_bytes(path.read_bytes()[:150]), "Cannot read"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_damaged_youtube_file_is_named(damage, message, tmp_path):
    dataset = open_face_set(write_youtube(tmp_path, miniature_pairs(3, 2, 2)))
    damage(tmp_path / "headpose_DB" / "headorient_apirun_Zoë_10_0.mat")
    with pytest.raises(InputError, match=message):
        dataset.read("Zoë_10/0", "lbp")


def set_clip(folder, frames):
    clips = json.loads((folder / "clips.json").read_text())
    (folder / "clips.json").write_text(json.dumps(clips | {"Zoë_20/0": frames}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: write_arrays(folder, pose=np.ones((5, 3))), r"\d+ of `features`, 5 of `pose`"),
        (lambda folder: write_arrays(folder, keep=["pose"]), "needs an array `frames`"),
        (lambda folder: write_arrays(folder, features=np.array([{}])), "plain NumPy arrays"),
        (lambda folder: (folder / "faces.npz").write_bytes(b"PK\x03\x04 cut short"), "Cannot read"),
        (lambda folder: (folder / "clips.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "clips.json").write_text("{}"), "names the clip 'Zoë_10/0'"),
        (lambda folder: set_clip(folder, [-1]), "frame indices from 0"),
        (lambda folder: set_clip(folder, []), "one or more"),
        (lambda folder: set_clip(folder, [0]), "share no frame"),
        (lambda folder: write_splits(folder, miniature_pairs(2)), "has 2 folds"),
        (
            lambda folder: write_splits(folder, [pair for pair in miniature_pairs() if pair[3]]),
            "both matching",
        ),
        (
            lambda folder: write_splits(folder, [*miniature_pairs(), (2, "Zoë_10/0", "Zoë_20/0", 0)]),
            "share no person",
        ),
        (lambda folder: (folder / "faces.npz").unlink(), "not a face data set"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(damage, message, tmp_path):
    damage(write_arrays(tmp_path))
    with pytest.raises(InputError, match=message):
        open_face_set(tmp_path)
