"""Each data set's figures against got10k's own reports, on the same files."""

from types import SimpleNamespace

import numpy as np
import pytest
from got10k.experiments import ExperimentGOT10k, ExperimentOTB, ExperimentUAV123
from got10k.utils.metrics import poly_iou

from gazesim.data.scenes import balloons
from gazesim.data.tracking_sets import read_dataset
from gazesim.evaluation.got10k_adapter import Got10kTracker
from gazesim.evaluation.tracking import evaluate
from gazesim.evaluation.tracking_metrics import frame_errors, overall, polygon_overlap, score
from gazesim.tracking import Tracker
from tests.layouts import write_frames, write_rows

SIZE = (160, 120)


def truth_and_guess(frames, seed):
    """Boxes that overhang every side at times."""
    random = np.random.default_rng(seed)
    truth = np.hstack([random.uniform(-10, 140, (frames, 2)), random.uniform(30, 60, (frames, 2))]).round(1)
    return truth, (truth + random.normal(0, [12, 12, 5, 5], truth.shape)).round(2)


def toolkit(kind):
    """An experiment without its constructor, which downloads the data set."""
    experiment = kind.__new__(kind)
    experiment.nbins_iou, experiment.nbins_ce = 21, 51
    return experiment


@pytest.mark.parametrize("kind", [ExperimentOTB, ExperimentUAV123])
def test_otb_and_uav123(tmp_path, kind):
    experiment, guesses, curves = toolkit(kind), [], []
    for name, frames in (("a", 30), ("b", 50)):
        truth, guess = truth_and_guess(frames, frames)
        truth[5:9] = 0 if kind is ExperimentOTB else np.nan
        places = (f"{name}/img", f"{name}/groundtruth_rect.txt")
        places = places if kind is ExperimentOTB else (f"data_seq/UAV123/{name}", f"anno/UAV123/{name}.txt")
        write_frames(tmp_path / places[0], frames)
        write_rows(tmp_path / places[1], truth)
        guesses.append(guess - [1, 1, 0, 0])
        curves.append(
            experiment._calc_curves(*experiment._calc_metrics(np.vstack([truth[0], guess[1:]]), truth))
        )
    sequences = read_dataset(tmp_path)
    errors = [frame_errors(*pair, SIZE) for pair in zip(guesses, sequences, strict=True)]
    ours = overall(errors, sequences[0].layout)
    np.testing.assert_allclose(ours.success, np.mean([own[0] for own in curves], 0), atol=1e-12)
    np.testing.assert_allclose(ours.precision, np.mean([own[1] for own in curves], 0), atol=1e-12)


def write_got10k(root, name, frames, truth, cover):
    folder = root / "val" / name
    write_frames(folder, frames)
    write_rows(folder / "groundtruth.txt", truth)
    for label, values in (("cover", cover), ("absence", cover == 0), ("cut_by_image", 0 * cover)):
        np.savetxt(folder / f"{label}.label", values, "%d")
    (folder / "meta_info.ini").write_text(f"[METAINFO]\nresolution: {SIZE}\n")
    with (root / "val" / "list.txt").open("a") as names:
        names.write(name + "\n")


def got10k_experiment(tmp_path, monkeypatch):
    monkeypatch.setattr(ExperimentGOT10k, "plot_curves", lambda *_: None)
    return ExperimentGOT10k(
        str(tmp_path / "data"), "val", str(tmp_path / "results"), str(tmp_path / "reports")
    )


def test_got10k(tmp_path, monkeypatch):
    guesses = []
    for name, frames in (("a", 30), ("b", 50)):
        truth, guess = truth_and_guess(frames, frames)
        write_got10k(tmp_path / "data", name, frames, truth, (np.arange(frames) + 1) % 9)
        write_rows(tmp_path / f"results/GOT-10k/other/{name}/{name}_001.txt", guess)
        write_rows(tmp_path / f"results/GOT-10k/other/{name}/{name}_time.txt", np.ones(frames))
        guesses.append(guess)
    theirs = got10k_experiment(tmp_path, monkeypatch).report(["other"])["other"]["overall"]
    errors = [
        frame_errors(*pair, SIZE) for pair in zip(guesses, read_dataset(tmp_path / "data"), strict=True)
    ]
    ours = overall(errors, "GOT-10k").figures()
    assert (ours["average_overlap"], ours["success_50"]) == pytest.approx((theirs["ao"], theirs["sr"]))


def test_the_adapter_inside_the_toolkit_scores_as_evaluate_does(tmp_path, monkeypatch):
    for seed in range(2):
        scene = balloons(6, *SIZE, targets=1, seed=seed)
        write_got10k(tmp_path / "data", f"s{seed}", scene, scene.boxes[:, 0], np.full(6, 8))
    experiment = got10k_experiment(tmp_path, monkeypatch)
    experiment.run(Got10kTracker())
    theirs = experiment.report(["gazesim"])["gazesim"]["overall"]["ao"]
    ours = evaluate(Tracker(), read_dataset(tmp_path / "data")).metrics()
    assert ours[ours["headline"]] == pytest.approx(theirs, abs=1e-3)
    assert theirs > 0.7


def test_polygon_overlap_is_shapelys():
    boxes, around = truth_and_guess(100, 0)
    angles = np.random.default_rng(0).uniform(0, np.pi, (100, 1)) * (np.arange(100) > 9)[:, None]
    corners = (
        (around[:, 2:3] * [-1, 1, 1, -1] + 1j * around[:, 3:] * [-1, -1, 1, 1]) / 2 * np.exp(1j * angles)
    )
    polygons = (
        np.stack([corners.real, corners.imag], -1) + (around[:, :2] + around[:, 2:] / 2)[:, None]
    ).reshape(-1, 8)
    ours = polygon_overlap(boxes, polygons, np.tile([0.0, 0, *SIZE], (100, 1)))
    np.testing.assert_allclose(ours, poly_iou(boxes, polygons, SIZE), atol=1e-9)


def test_lasot_counts_an_absent_frame_as_a_miss_and_a_plain_set_leaves_it_out(tmp_path):
    truth = np.tile([10.0, 10, 40, 40], (4, 1))
    guess = truth + np.array([[0], [0], [10], [0]]) * [1, 0, 0, 0]
    sequence = SimpleNamespace(boxes=truth, absent=np.array([0, 0, 0, 1], bool), layout="LaSOT")
    lasot = score(frame_errors(guess, sequence, SIZE)).figures()
    assert (lasot["precision"], lasot["normalised_precision"], lasot["success_75"]) == (3 / 4, 2 / 4, 2 / 4)
    sequence.layout = "plain"
    assert score(frame_errors(guess, sequence, SIZE)).figures()["precision"] == 1
