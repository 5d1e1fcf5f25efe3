import csv
import json

import av
import numpy as np
import pytest
from PIL import Image

from tests.face_scenes import THRESHOLD, PuppetDetector, stage
from tests.videos import encode

PUPPETS = f"""
_target_: gazesim.faces.descriptors.Descriptor
name: puppets
network: {{_target_: torch.nn.AdaptiveAvgPool2d, output_size: 4}}
size: 32
threshold: {THRESHOLD}
"""


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a face command on puppets, whose descriptor is a plain torch module plugged in from a config."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gazesim.faces.reading.tracks.FaceDetector", PuppetDetector)
    (tmp_path / "own" / "descriptor").mkdir(parents=True)
    (tmp_path / "own" / "descriptor" / "puppets.yaml").write_text(PUPPETS)
    for person in range(4):
        Image.fromarray(stage((person, 9, 9, 64))).save(f"{person}.png")
    Image.fromarray(stage()).save("empty.png")
    return lambda *arguments: cli(*arguments, "--config-dir", "own", "descriptor=puppets", "device=cpu")


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_detectors_settings_take_effect_and_are_saved(run, tmp_path):
    assert run("verify", "0.png", "1.png", "faces.detector.search_size=1920", "--out", "out")[0] == 0
    saved = (tmp_path / "out/config.yaml").read_text()
    assert "search_size: 1920" in saved and "close_span: 1.4" in saved
    code, _, error = run("verify", "0.png", "1.png", "faces.detector.serch_size=1920")
    assert code == 2 and "Did you mean search_size?" in error


def test_verify_exits_0_for_either_verdict_and_2_without_a_face(run, tmp_path):
    encode(tmp_path / "a.mp4", np.stack([stage((1, 9 + t, 9), (2, 150, 60, 44)) for t in range(8)]))
    code, out, err = run("verify", "a.mp4", "1.png", "--json", "--out", "same")
    verdict = json.loads(out)
    assert (code, verdict["same"], verdict["frames_a"], verdict["frames_b"]) == (0, True, 2, 1)
    assert verdict["score"] > verdict["threshold"] == THRESHOLD
    assert (verdict["a"]["frames"], verdict["a"]["other_people"]) == ([0, 6], 1)
    assert "2 people" in err
    assert Image.open("same/contact_sheet.png").width > 0
    assert json.loads((tmp_path / "same" / "verdict.json").read_text()) == verdict

    code, out, _ = run("verify", "a.mp4", "3.png")
    assert (code, out[:16]) == (0, "Different people")
    code, out, err = run("verify", "1.png", "empty.png", "--json", "--out", "none")
    assert (code, out, err) == (2, "", "gazesim: empty.png has no usable face: no face was found.\n")
    assert not (tmp_path / "none").exists()
    assert run("verify", "1.png", "2.png", "--out", "same")[0] == 2


def test_calibrate_writes_a_file_that_verify_and_identify_accept(run, cli, tmp_path):
    for person in range(5):
        (tmp_path / "known" / str(person)).mkdir(parents=True)
        for side in (48, 72):
            Image.fromarray(stage((10 + person, 9, 9, side))).save(f"known/{person}/{side}.png")
    code, out, err = run("calibrate", "known", "--far", "0.01", "--out", "c")
    assert code == 0
    assert "too few to confirm" in err
    file, metrics = out.split()[-1], json.loads((tmp_path / "c" / "metrics.json").read_text())
    assert (metrics["people"], metrics["far"], metrics["false_rejects"]) == (5, 0.01, 0)
    verdict = json.loads(run("verify", "1.png", "2.png", "--calibration", file, "--json")[1])
    assert (verdict["same"], verdict["threshold"]) == (False, metrics["threshold"])

    run("gallery", "add", "g", "Ann", "1.png")
    assert "Ann" in run("identify", "g", "1.png", "--calibration", file, "--no-overlay")[1]
    code, out, err = cli("verify", "1.png", "2.png", "--calibration", file, "descriptor=lbp")
    assert (code, out) == (2, "")
    assert "made with descriptor=puppets" in err
    assert (
        "not a gazesim calibration" in run("verify", "1.png", "2.png", "--calibration", "g/people.gallery")[2]
    )


def test_identify_writes_tables_and_a_video_with_sound_and_names_stay_text(run, cli, tmp_path):
    for name, photo in (("=SUM(A1)", "1.png"), ("[red]<b>, x=1", "2.png"), ("a=b", "0.png")):
        assert run("gallery", "add", "g", name, photo)[0] == 0
    assert "[red]<b>, x=1" in cli("gallery", "list", "g")[1]
    assert cli("gallery", "remove", "g", "a=b")[0] == 0
    shots = [stage((1, 9, 9), (0, 120, 40))] * 5 + [stage((2, 60, 30), scenery=1)] * 5
    encode(tmp_path / "v.mp4", np.stack(shots), sound=0.4)

    assert run("identify", "g", "v.mp4", "--out", "o")[0] == 0
    header, *found = rows(tmp_path / "o" / "identities.csv")
    assert ",".join(header) == "video,frame,time,target,name,score,x,y,w,h"
    assert [row[3:5] for row in found] == [["0", "'=SUM(A1)"], ["1", ""]] * 5 + [["2", "[red]<b>, x=1"]] * 5
    assert rows(tmp_path / "o" / "appearances.csv") == [
        ["video", "name", "start", "end"],
        ["v.mp4", "'=SUM(A1)", "0.0", "0.2"],
        ["v.mp4", "[red]<b>, x=1", "0.2", "0.4"],
    ]
    with av.open(str(tmp_path / "o" / "labelled.mp4")) as video:
        assert (video.streams.video[0].frames, len(video.streams.audio)) == (10, 1)


def test_identify_takes_several_videos_and_checks_them_all_first(run, cli, tmp_path):
    run("gallery", "add", "g", "Ann", "1.png")
    assert run("identify", "g", "1.png", "missing.mp4", "--out", "o")[0] == 2
    code, _, err = run("identify", "g", "1.png", "empty.png", "1.png", "--out", "o")
    assert (code, err) == (0, "empty.png: no face was found.\nThis ran on the CPU.\n")
    assert len(list((tmp_path / "o").glob("*.mp4"))) == 3
    assert "no gallery at nowhere" in cli("gallery", "list", "nowhere")[2]


def test_calibrate_reports_errors_by_group_and_far_moves_its_threshold(run, tmp_path):
    for person in range(6):
        (tmp_path / "known" / f"P{person}").mkdir(parents=True)
        for side in (48, 72):
            Image.fromarray(stage((10 + person, 9, 9, side))).save(f"known/P{person}/{side}.png")
    (tmp_path / "g.csv").write_text(
        "Our people\nperson;age\n" + "".join(f"p{n};{'young' if n < 4 else 'Old'}\n" for n in range(6))
    )
    assert run("calibrate", "known", "--groups", "g.csv", "--out", "c")[0] == 0
    assert [row[1:] for row in rows(tmp_path / "c/groups.csv")[1:]] == [
        ["age: Old", "4", "0.0", "2", "0.0"],
        ["age: young", "24", "0.0", "4", "0.0"],
    ]
    lax, strict = (
        json.loads(run("verify", "1.png", "2.png", "--calibration", "c", "--json", "--far", far)[1])
        for far in ("0.1", "0.0001")
    )
    assert lax["threshold"] < strict["threshold"] and lax["chance"] == strict["chance"] > 0.001
    assert (
        "calibrate again with score=mbgs"
        in run("verify", "1.png", "2.png", "--calibration", "c", "score=mbgs")[2]
    )
    assert "takes no --far" in run("verify", "1.png", "2.png", "--far", "0.01")[2]
    (tmp_path / "g.csv").write_text("person,age\nP0,young\n")
    assert "no line for 5 of the people" in run("calibrate", "known", "--groups", "g.csv")[2]
