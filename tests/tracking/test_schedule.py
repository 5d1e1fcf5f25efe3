import pytest

from gazesim.data.tracks import Event, TrackRow
from gazesim.errors import InputError
from gazesim.runs.review import MOST_POINTS, review
from gazesim.tracking import Tracker
from gazesim.tracking.schedule import Edit, Schedule, read_edits

BOX = (1.5, 2.0, 30.0, 40.0)


def read(tmp_path, text):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    return read_edits(tmp_path / "boxes.csv")


@pytest.mark.parametrize(
    "text",
    [
        "frame,target,x,y,w,h\n0,Zoë B,1.5,2,30,40\n9,3,1.5,2,30,40\n12,Zoë B,,,,\n",
        "\ufeffMice\r\n\r\nFrame;Name;X;Y;Width;Height\r\n"
        "0;Zoë B;1,5;2;30;40\r\n9;3;1,5;2;30;40\r\n12;Zoë B\r\n;;;;;\r\n",
        "id\tx1\ty1\tx2\ty2\tframe\nZoë B\t1.5\t2\t31.5\t42\t0.0\n"
        "3.0\t1.5\t2\t31.5\t42\t9\nZoë B\tNaN\tNaN\tNaN\tNaN\t12",
    ],
)
def test_a_file_of_boxes_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == [Edit(0, "Zoë B", BOX), Edit(9, 3, BOX), Edit(12, "Zoë B", None)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [("", "needs the header"), ("1.5,a,1,2,3,4", "Line 2 .* frame number"), ("1,a,1,2,,4", "all of x,y,w,h")],
)
def test_a_faulty_file_of_boxes(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "frame,target,x,y,w,h\n" + lines)


def test_names_take_the_free_numbers_and_contradictions_are_refused():
    tracker = Tracker()
    edits = [
        Edit(5, "late", BOX),
        Edit(0, 0, BOX),
        Edit(0, "early", BOX),
        Edit(9, 2, BOX),
        Edit(7, "first", None),
    ]
    assert Schedule(tracker, edits, ["first"]).names == {0: "first", 1: "early", 3: "late"}
    with pytest.raises(InputError, match="removed at frame 3"):
        Schedule(tracker, [Edit(3, "a", None)])
    with pytest.raises(InputError, match="two different boxes at frame 0"):
        Schedule(tracker, [Edit(0, "a", BOX), Edit(0, "a", (1, 1, 5, 5))])


def test_the_review_joins_nearby_doubts_and_thins_long_paths():
    unsure, lost = {10, 11, 20, 5000}, {21, 22}
    rows = (
        TrackRow(at, at / 10, 7, *BOX, 0.3 if at in unsure else 0.9, int(at in lost), 0, 0)
        for at in range(9000)
    )
    found = review(rows, [Event(23, 7, "found again"), Event(800, 7, "near a look-alike")])
    assert [(own.first_frame, own.last_frame, own.end, own.lost_frames) for own in found.doubts] == [
        (10, 23, 2.3, 2),
        (800, 800, 80, 0),
        (5000, 5000, 500, 0),
    ]
    assert [own.reasons for own in found.doubts[:2]] == [
        ["unsure", "lost", "found again"],
        ["near a look-alike"],
    ]
    assert MOST_POINTS / 2 <= len(found.paths[7]) <= MOST_POINTS
    assert found.paths[7][-1].frame > 8990
