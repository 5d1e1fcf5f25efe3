import csv

import numpy as np
import pytest
from got10k.datasets import VOT

from gazesim.data.annotations import parse_box, read_regions, upright_boxes
from gazesim.errors import InputError
from gazesim.files.tables import read_rows, write_table

BOXES = [[10.5, 20, 30, 40], [11, 21.25, 30, 41]]


def read(tmp_path, text):
    (tmp_path / "boxes.txt").write_bytes(text.encode())
    return read_regions(tmp_path / "boxes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "10.5,20,30,40\n11,21.25,30,41",
        "10.5\t20\t30\t40\r\n11\t21.25\t30\t41\r\n",
        "  10.5   20 30 40 \n\n11 21.25 30 41\n\n",
        "\ufeff10.5; 20; 30; 40\r11;21.25;30;41;\r;;;;\r",
        "10,5;20,0;30,0;40,0\n11,0;21,25;30,0;41,0\n",
        "10,5 20,0 30,0 40,0\n11,0 21,25 30,0 41,0\n",
        "10.5,\t20,\t30,\t40\n11,\t21.25,\t30,\t41\n",
        "10.5,20,30,40\n11\t21.25\t30\t41\n",
        'My boxes\n,,,\n# by eye\n"x","y","w","h"\n"10.5","20","30","40"\n1.1e1,21.25,30,41\n',
        "Frame,Width (px),Height (px),X,Y,note\n1,30,40,10.5,20,fine\n2,30,41,11,21.25,\n",
        "x_min,y_min,x_max,y_max\n10.5,20,40.5,60\n11,21.25,41,62.25\n",
        ",x,y,w,h\n0,10.5,20,30,40\n1,11,21.25,30,41\n",
    ],
)
def test_boxes_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).tolist() == BOXES


def test_absent_frames_keep_their_place(tmp_path):
    boxes = read(tmp_path, "1,2,3,4\nNaN,NaN,NaN,NaN\n,,,\n0,0,0,0\n5,6,7,8\n")
    assert np.isnan(boxes).all(1).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no boxes"),
        ("1,2,3,4\n1,2,3\n", "Line 2 .* has 3 values"),
        ("1,2,3,4\n1,2,x,4\n", "Line 2 .* 'x'"),
        ("1,2O,3,4\n1,2,3,4\n", "Line 1 .* '2O'"),
        ("1,1,399,182,121,229,1,-1,-1,-1\n", "has 10 values"),
        ("x,y,w,h\n1,5,2,3,4\n", "more values than the header"),
        ("frame,x,y,w,h\n1,1,2,3,4\n3,1,2,3,4\n", "Line 3 .* not the next frame"),
        ("10,10,40,50\n20,15,50,55\n30,20,61,60\n" * 2, "two corners"),
        ('x,y,w,h\n"1,122",2,3,4\n', "Line 2 .* thousands"),
        ("1.122;2,5;3;4\n", "Line 1 .* thousands"),
        ("1,2,3,4\n#DIV/0!,2,3,4\n", "Line 2 .* '#DIV/0!'"),
        ("1,2,3,4\n1,,3,4\n", "Line 2 .* all of x,y,w,h"),
        ("cx,cy,w,h\n1,2,3,4\n", "cx"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_polygons_become_the_boxes_that_got10k_makes():
    polygons = np.array([[10, 0, 30, 20, 20, 30, 0, 10], [5, 5, 25, 5, 25, 15, 5, 15.0]])
    np.testing.assert_allclose(upright_boxes(polygons), VOT._corner2rect(None, polygons))


def test_typed_boxes():
    for text in ("-5,10,40,40.5", " -5, 10, 40, 40.5", "(-5 10 40 40.5)", "-5;10;40;40,5"):
        assert parse_box(text) == (-5, 10, 40, 40.5)
    with pytest.raises(InputError, match="x,y,w,h"):
        parse_box("1,2,3")


def test_names_stay_text_in_tables(tmp_path):
    names = ["=SUM(A1)", "+1", "-x", "@a", "'=b", "../x", "<b>", 'a,"b";c', "Zoë", "it's", "a;b"]
    write_table(tmp_path / "t.csv", ["x", "name", "y", "z"], [(-1.5, name, 0, 0) for name in names])
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        stored = list(csv.reader(file))[1:]
    assert all(number == "-1.5" and name[0] not in "=+-@" for number, name, *_ in stored)
    assert [line.cells[1] for line in read_rows(tmp_path / "t.csv")[1:]] == names


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("otb_comma/groundtruth_rect.txt", (291, 4)),
        ("otb_tab/groundtruth_rect.txt", (500, 4)),
        ("otb_two_targets/jogging-1.txt", (307, 4)),
        ("vot2013_rect/groundtruth.txt", (415, 4)),
        ("vot2018_polygon/groundtruth.txt", (175, 8)),
        ("uav123_nan/bike2.txt", (553, 4)),
        ("dtb70_zero_rows/Car6.txt", (381, 4)),
        ("lasot/coin-3.txt", (1020, 4)),
    ],
)
def test_real_files(real_data, name, shape):
    path = real_data / "annotations" / name
    expected = np.array(path.read_text().replace(",", " ").split(), float).reshape(shape)
    np.testing.assert_array_equal(read_regions(path), expected)


def test_a_real_file_of_corners_is_not_misread(real_data):
    with pytest.raises(InputError, match="two corners"):
        read_regions(real_data / "annotations/corners/groundtruth.txt")
