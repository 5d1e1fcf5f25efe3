import json
from importlib.resources import files

import numpy as np
import pytest

from gazesim.data import tracking_sets
from gazesim.data.tracking_sets import read_dataset
from gazesim.errors import InputError
from tests.layouts import plain_dataset, write_frames, write_rows

BOX = [11, 21, 30, 40]


def test_otb_has_one_based_boxes_partial_ranges_and_several_targets(tmp_path):
    for name, frames in (("David", 770), ("Football1", 81), ("Jogging", 3), ("Human4", 3)):
        write_frames(tmp_path / name / "img", frames)
    write_rows(tmp_path / "David/groundtruth_rect.txt", [BOX] * 471)
    write_rows(tmp_path / "Football1/groundtruth_rect.txt", [BOX] * 74)
    for name in (
        "Jogging/groundtruth_rect.1.txt",
        "Jogging/groundtruth_rect.2.txt",
        "Human4/groundtruth_rect.2.txt",
    ):
        write_rows(tmp_path / name, [BOX] * 3)
    (tmp_path / "Human4/groundtruth_rect.1.txt").touch()
    david, football, *_ = sequences = read_dataset(tmp_path)
    assert [sequence.name for sequence in sequences] == [
        "David",
        "Football1",
        "Human4",
        "Jogging.1",
        "Jogging.2",
    ]
    assert david.boxes[0].tolist() == [10, 20, 30, 40]
    assert next(david.frames()).index == 299
    assert [frame.index for frame in football.frames()] == list(range(74))


def test_uav123_parts_start_where_the_toolkit_says(tmp_path, monkeypatch):
    ranges = json.loads(files("got10k.datasets").joinpath("uav123.json").read_text())["UAV123"]
    for name in ranges:
        write_rows(tmp_path / f"anno/UAV123/{name}.txt", [BOX])
    (tmp_path / "data_seq/UAV123").mkdir(parents=True)

    def regions(path):
        return np.ones((ranges[path.stem]["end_frame"] - ranges[path.stem]["start_frame"] + 1, 4))

    monkeypatch.setattr(tracking_sets, "read_regions", regions)
    found = {own.name: (own.start + 1, own.source.name) for own in tracking_sets._read_uav123(tmp_path)}
    assert found == {name: (own["start_frame"], own["folder_name"]) for name, own in ranges.items()}


def test_lasot_is_found_below_its_classes_with_both_kinds_of_absence(tmp_path):
    folder = tmp_path / "coin" / "coin-3"
    write_frames(folder / "img", 4)
    write_rows(folder / "groundtruth.txt", [BOX] * 4)
    (folder / "full_occlusion.txt").write_text("0,1,0,0")
    (folder / "out_of_view.txt").write_text("0,0,0,1\n")
    (sequence,) = read_dataset(tmp_path)
    assert (sequence.name, sequence.layout, sequence.absent.tolist()) == ("coin-3", "LaSOT", [0, 1, 0, 1])
    (folder / "out_of_view.txt").write_text("0,0,0")
    with pytest.raises(InputError, match="3 values for 4 boxes"):
        read_dataset(tmp_path)


def test_vot_has_polygons_and_a_color_folder(tmp_path):
    write_frames(tmp_path / "color", 2)
    write_rows(tmp_path / "groundtruth.txt", [[10, 10, 30, 10, 30, 20, 10, 20]] * 2)
    (sequence,) = read_dataset(tmp_path)
    assert (sequence.layout, sequence.boxes[0].tolist()) == ("VOT", [9.5, 9.5, 21, 11])


@pytest.mark.parametrize("boxes", [4, 6])
@pytest.mark.parametrize("folder", [False, True])
def test_more_or_fewer_boxes_than_frames_gives_both_counts(tmp_path, boxes, folder):
    write_frames(tmp_path / "clip 0", 5) if folder else plain_dataset(tmp_path, [5])
    write_rows(tmp_path / "clip 0/groundtruth.txt", [BOX] * boxes)
    with pytest.raises(InputError, match=f"{boxes} boxes for 5 frames"):
        read_dataset(tmp_path)


def test_choosing_by_name(tmp_path):
    plain_dataset(tmp_path, [2, 2])
    assert [sequence.name for sequence in read_dataset(tmp_path, {"clip 1"})] == ["clip 1"]
    with pytest.raises(InputError, match="clip 7"):
        read_dataset(tmp_path, {"clip 7"})


def test_a_folder_without_sequences(tmp_path):
    with pytest.raises(InputError, match="no annotated sequence"):
        read_dataset(tmp_path)
