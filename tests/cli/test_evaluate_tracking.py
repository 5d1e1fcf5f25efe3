import json

import numpy as np
import pytest
import torch

from gazesim.appearance.rbm import RBM
from gazesim.data.tracking_sets import read_dataset
from gazesim.evaluation.tracking import evaluate
from gazesim.tracking import Tracker
from tests.layouts import plain_dataset
from tests.processes import run_in_two_processes


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return plain_dataset(tmp_path_factory.mktemp("data"))


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def without_speed(figures):
    return {
        key: without_speed(own) if isinstance(own, dict) else own
        for key, own in figures.items()
        if key != "fps"
    }


def test_the_outputs_and_the_boxes_of_the_python_interface(cli, tmp_path, dataset):
    assert cli("evaluate", "tracking", dataset, "--out", tmp_path, "seed=3")[0] == 0
    found = metrics(tmp_path)
    assert list(found["sequences"]) == ["clip 0", "clip 1", "clip 2"]
    assert found["auc"] == pytest.approx(np.mean([own["auc"] for own in found["sequences"].values()]))
    assert found["auc"] > 0.7 and found["precision"] == 1
    assert 22 / found["fps"] == pytest.approx(
        sum(own["frames"] / own["fps"] for own in found["sequences"].values())
    )
    assert {"success.png", "precision.png", "config.yaml"} < {path.name for path in tmp_path.iterdir()}

    tracker, sequence = Tracker(seed=3), read_dataset(dataset)[1]
    first, *rest = sequence.frames()
    tracker.init(first.pixels, sequence.boxes[0])
    expected = [tracker.update(frame.pixels).boxes[0].tolist() for frame in rest]
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "boxes/clip 1.txt", delimiter=",")[1:], expected, atol=1e-3
    )


def test_videos_of_different_sizes_and_lengths_share_a_batch(dataset):
    together = evaluate(Tracker(), read_dataset(dataset), batch=3)
    assert [len(outcome.boxes) for outcome in together.outcomes] == [9, 6, 7]
    assert all(outcome.errors.overlap.min() > 0.7 for outcome in together.outcomes)


@pytest.mark.cuda
def test_cuda_scores_as_the_cpu_does(dataset):
    cpu, cuda = (evaluate(Tracker(device=own), read_dataset(dataset), 2).metrics() for own in ("cpu", "cuda"))
    assert cuda["auc"] == pytest.approx(cpu["auc"], abs=0.03)


def test_two_processes_evaluate_and_train_as_one_does(cli, tmp_path, dataset):
    def commands(out):
        train = ["train", str(dataset), "steps=6", "samples=500", "device=cpu"]
        return [
            ["evaluate", "tracking", str(dataset), "batch=2", "device=cpu", "--out", f"{out}/scores"],
            [*train, "--out", f"{out}/factored"],
            [*train, "rbm=binary", "--out", f"{out}/binary"],
        ]

    script = tmp_path / "both.py"
    script.write_text(
        f"from gazesim.cli.main import main\nraise SystemExit(max(map(main, {commands(tmp_path / 'two')})))"
    )
    run_in_two_processes(script)
    assert [cli(*command)[0] for command in commands(tmp_path / "one")] == [0, 0, 0]
    assert without_speed(metrics(tmp_path / "two/scores")) == without_speed(metrics(tmp_path / "one/scores"))
    for kind in ("factored", "binary"):
        one, two = (
            RBM.load(tmp_path / run / kind / "rbm.safetensors").state_dict() for run in ("one", "two")
        )
        torch.testing.assert_close(two, one, atol=1e-4, rtol=0)


def test_a_sweep_with_the_joblib_launcher(cli, tmp_path, dataset):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    assert cli("evaluate", "tracking", dataset, "--out", tmp_path, "-m", "seed=0,1", *launcher)[0] == 0
    for seed in range(2):
        expected = evaluate(Tracker(seed=seed), read_dataset(dataset)).metrics()["average_overlap"]
        assert metrics(tmp_path / str(seed))["average_overlap"] == pytest.approx(expected, abs=1e-4)
