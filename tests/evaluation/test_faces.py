import csv
import json

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr, ttest_rel
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from gazesim.data.face_sets import open_face_set
from gazesim.data.face_sets.pairs import read_pairs
from gazesim.evaluation.face_folds import describe_fold
from gazesim.evaluation.face_metrics import face_metrics
from gazesim.evaluation.faces import METHODS, PAPER_METHODS, WITH_BACKGROUND, evaluate_faces
from gazesim.faces.descriptors import Descriptor
from gazesim.similarity import MBGS, Background, Clips, MinDistance
from tests.face_sets import make_clips, miniature_pairs, write_arrays, write_youtube
from tests.processes import run_in_two_processes


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_protocol_equals_a_plain_rendering_of_it(tmp_path):
    pairs = miniature_pairs(4)
    dataset, clips = open_face_set(write_arrays(tmp_path, pairs)), make_clips(pairs)
    result = evaluate_faces(dataset, "features", ["mbgs", "min_dist"])
    fold, same = (np.array([pair[at] for pair in pairs]) for at in (0, 3))
    names = list(clips)
    everything = Clips.of([features for features, _ in clips.values()])
    accuracies = []
    for test in range(1, 5):
        frames = np.concatenate([clips[name][0] for name in dataset.clips(test % 4 + 1)])
        score = MBGS(Background(torch.from_numpy(frames)))
        scores = score.score_pairs(
            everything, [[names.index(a), names.index(b)] for _, a, b, _ in pairs]
        ).numpy()
        np.testing.assert_allclose(result.scores["mbgs"][fold == test], scores[fold == test], atol=2e-3)
        training = (fold != test) & (fold != test % 4 + 1)
        scaled = (scores[:, None] - scores[training].mean()) / scores[training].std()
        accuracies.append(
            SVC(kernel="linear")
            .fit(scaled[training], same[training])
            .score(scaled[fold == test], same[fold == test])
        )

    metrics = face_metrics(result, dataset.person)
    assert metrics["mbgs"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert metrics["mbgs"]["auc"] == pytest.approx(roc_auc_score(same, result.scores["mbgs"]))
    others = [(result.accepted["min_dist"].numpy() == same)[fold == test].mean() for test in range(1, 5)]
    assert metrics["min_dist"]["p_against_mbgs"] == pytest.approx(ttest_rel(others, accuracies).pvalue)


def test_nothing_is_fitted_on_the_test_fold(tmp_path):
    """Spoiling fold 1's labels and one of its clips changes no other pair's score or verdict."""
    methods, pairs = ["stacked", "multi_shot", "mbgs", "default"], miniature_pairs()
    before = evaluate_faces(open_face_set(write_arrays(tmp_path, pairs)), "features", methods)
    dataset = open_face_set(write_arrays(tmp_path, [(*pair[:3], pair[3] ^ (pair[0] == 1)) for pair in pairs]))
    dataset.arrays["features"][dataset.frames_of["Zoë_10/0"]] += 5
    after = evaluate_faces(dataset, "features", methods)
    kept = torch.tensor([pair[0] == 1 and "Zoë_10/0" not in pair for pair in pairs])
    for name in methods:
        torch.testing.assert_close(after.scores[name][kept], before.scores[name][kept], atol=1e-3, rtol=1e-3)
        assert torch.equal(after.accepted[name][kept], before.accepted[name][kept])


def test_youtube_faces_gives_both_tables_in_one_run(cli, tmp_path):
    out = tmp_path / "out"
    code, printed, _ = cli(
        "evaluate", "faces", write_youtube(tmp_path / "YTF (1), a=b", images=True), "--out", out
    )
    assert code == 0 and "Table 1" in printed and "Table 2" in printed
    metrics = json.loads((out / "metrics.json").read_text())
    assert list(metrics) == list(METHODS)
    assert all(0 <= own[key] <= 1 for own in metrics.values() for key in ("auc", "eer", "accuracy"))
    assert min(metrics[name]["auc"] for name in ("mbgs", "svm_minus", "stacked", "default")) > 0.85
    rows = {(row["descriptor"], row["method"]) for row in read_csv(out / "table1.csv")}
    assert rows >= {(name, method) for name in ("lbp", "cslbp", "fplbp") for method in PAPER_METHODS}

    listed, table = read_csv(out / "scores.csv"), read_csv(out / "table2.csv")
    plain, minus = (np.array([float(row[f"{name} lbp"]) for row in listed]) for name in ("mbgs", "svm_minus"))
    assert len(table) == 6 and float(table[0]["svm_minus lbp"]) == pytest.approx(
        np.corrcoef(plain, minus)[0, 1]
    )
    changes = minus.argsort().argsort() - plain.argsort().argsort()
    assert abs(float(read_csv(out / "moved_pairs.csv")[0]["rank_change"])) == np.abs(changes).max()
    clips = make_clips(miniature_pairs())
    found = json.loads((out / "analysis.json").read_text())["rank_correlations"]["lbp"]
    for name, measure in (
        ("yaw_variance", lambda features, pose: pose[:, 0].var()),
        ("appearance_variability", lambda features, pose: np.linalg.norm(np.cov(features.T, bias=True))),
        ("face_area", lambda features, pose: (99 + pose[:, 1].astype(int)).mean()),
    ):
        values = [min(measure(*clips[row[side]]) for side in ("first", "second")) for row in listed]
        assert found[name]["change"]["rho"] == pytest.approx(spearmanr(changes, values).statistic, abs=0.02)
    assert all(
        (out / name).stat().st_size for name in ("roc.png", "roc_fplbp.png", "moved_pairs.png", "config.yaml")
    )


@pytest.mark.parametrize("layout", ["arrays", "youtube"])
def test_images_are_described(layout, cli, tmp_path):
    folder = write_arrays(tmp_path / "in", keep=["frames", "pose"]) if layout == "arrays" else None
    folder = folder or write_youtube(tmp_path / "in", descriptors=False, images=True)
    options = ("descriptor=cslbp", "compare=[]", "methods=[svm_minus]", "+settings.matched=10")
    assert cli("evaluate", "faces", folder, *options, "--out", tmp_path / "out")[0] == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["svm_minus"]["auc"] > 0.7


def test_without_pose_the_rest_still_runs_and_names_stay_text(cli, tmp_path):
    pairs = [(fold, f"={a}", f"={b}", same) for fold, a, b, same in miniature_pairs()]
    folder, out = write_arrays(tmp_path / "in", pairs, keep=["features"]), tmp_path / "out"
    code, _, said = cli("evaluate", "faces", folder, "methods=[mbgs,svm_minus,default]", "--out", out)
    assert code == 0 and "Left out svm_minus: the data set has no head pose" in said
    assert list(json.loads((out / "metrics.json").read_text())) == ["mbgs", "default"]
    assert read_csv(out / "scores.csv")[0]["first"] == "'=Zoë_10/0"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("methods=[best]", "Unknown method"),
        ("--images", "needs images"),
        ("compare=[lbp]", "needs images"),
        ("seed=0", "NaN"),
    ],
)
def test_bad_input_exits_with_one_message_and_writes_nothing(option, message, cli, tmp_path):
    features = open_face_set(write_arrays(tmp_path / "in")).arrays["features"]
    features[7, 2] = np.nan
    code, _, said = cli(
        "evaluate",
        "faces",
        write_arrays(tmp_path / "in", features=features),
        option,
        "--out",
        tmp_path / "out",
    )
    assert code == 2 and message in said and not (tmp_path / "out").exists()


def test_the_real_youtube_faces_pairs_with_generated_clips(real_data, tmp_path):
    pairs = read_pairs(real_data / "faces/ytf/splits.txt")
    dataset = open_face_set(write_arrays(tmp_path, pairs))
    result = evaluate_faces(dataset, "features", ["min_dist", "oss_lda"])
    assert result.pairs == pairs and face_metrics(result, dataset.person)["oss_lda"]["accuracy"] > 0.8


def test_pointing04_reaches_the_reference_figures(real_data, tmp_path):
    """The tested folds alone: AUC needs no threshold, and so no training fold."""
    dataset, cpu = open_face_set(real_data / "faces/pointing04"), torch.device("cpu")
    folds = [
        describe_fold(dataset, fold, Descriptor.preset("lbp"), tmp_path / f"{fold}.npy")
        for fold in dataset.folds
    ]
    rounds = [(fold.clips(cpu), fold.pairs, folds[at - 2].background(cpu)) for at, fold in enumerate(folds)]
    family = WITH_BACKGROUND | {"min_dist": lambda _: MinDistance()}
    for name, auc in {"min_dist": 0.680, "mbgs": 0.843, "svm_minus": 0.848, "svm_minus_whole": 0.894}.items():
        scores = torch.cat(
            [family[name](background).score_pairs(clips, pairs) for clips, pairs, background in rounds]
        )
        assert roc_auc_score(torch.cat([fold.same for fold in folds]), scores) >= auc - 0.015


def test_two_processes_give_one_processs_results(cli, tmp_path):
    folder = write_youtube(tmp_path / "in", miniature_pairs(3, 2, 3))
    command = [
        "evaluate",
        "faces",
        folder,
        "compare=[]",
        "methods=[min_dist,stacked,svm_minus_whole,default]",
        "--out",
    ]
    run_in_two_processes("-m", "gazesim", *command, tmp_path / "two")
    assert cli(*command, tmp_path / "one")[0] == 0
    for name in ("metrics.json", "scores.csv", "analysis.json"):
        assert (tmp_path / "two" / name).read_text() == (tmp_path / "one" / name).read_text()


@pytest.mark.cuda
def test_cuda_matches_cpu(tmp_path):
    dataset = open_face_set(write_arrays(tmp_path))
    on_cpu, on_gpu = (evaluate_faces(dataset, "features", device=device).scores for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=2e-2, rtol=2e-2)
