import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, cosine

from benchmarks.clip_peers import exact_matches
from benchmarks.svm_problems import generated_clips
from gazesim import similarity
from gazesim.errors import InputError
from gazesim.similarity import MBGS, Background, Clips, Cosine, MinDistance, Stacked, SVMMinus, fit_stack
from tests.svm.oracles import dense_reduction, reference

LENGTHS = [1, 5, 12, 40, 7, 30]
PAIRS = torch.tensor([[0, 1], [3, 2], [2, 3], [5, 3], [1, 5]])
FAMILY = {
    name: lambda background, name=name: getattr(similarity, name)()
    for name in ("MinDistance", "MostFrontal", "NearestPose", "CMSM", "Projection", "Procrustes", "Cosine")
} | {
    "OneShotLDA": similarity.OneShotLDA,
    "OneShotSVM": similarity.OneShotSVM,
    "MultiShot": similarity.MultiShot,
    "MBGS": lambda background: MBGS(background, 20),
    "SVMMinus": lambda background: SVMMinus(background, 20),
    "SVMMinus, whole": lambda background: SVMMinus(background, None),
    "Stacked": lambda background: Stacked([MBGS(background, 20), MinDistance()]),
}


def world(dtype=torch.float64, device="cpu", size=32):
    (features, pose), others = generated_clips(LENGTHS, size), generated_clips([6] * 15, size, seed=1)
    clips = Clips(20 * features.to(dtype), torch.tensor(LENGTHS), pose.to(dtype)).to(device)
    return clips, Background(20 * others[0].to(device, dtype), others[1].to(device, dtype))


@pytest.mark.parametrize("name", FAMILY)
def test_contract(name):
    clips, background = world()
    score = FAMILY[name](background)
    together = score.score_pairs(clips, PAIRS)
    assert together.dtype == torch.float64 and torch.isclose(together[1], together[2])
    for pair, expected in zip(PAIRS[:2], together, strict=False):
        assert score.score_pairs(clips.select(pair), [[0, 1]]).item() == pytest.approx(
            float(expected), abs=1e-6
        )
    for one_sided in (False, True):
        matrix = score.score_all(clips, clips.select(torch.arange(1, 6)), one_sided)
        torch.testing.assert_close(
            matrix[PAIRS[:, 0], PAIRS[:, 1] - 1], score.score_pairs(clips, PAIRS, one_sided)
        )
    assert matrix[3].argmax() == 2
    clips, background = world(torch.float32)
    torch.testing.assert_close(
        FAMILY[name](background).score_pairs(clips, PAIRS), together.float(), atol=2e-3, rtol=2e-3
    )


@pytest.mark.cuda
@pytest.mark.parametrize("name", FAMILY)
def test_cuda_matches_cpu(name):
    worlds = (world(torch.float32, device) for device in ("cpu", "cuda"))
    scores = [FAMILY[name](background).score_pairs(clips, PAIRS).cpu() for clips, background in worlds]
    torch.testing.assert_close(*scores, atol=2e-3, rtol=2e-3)


def split(clips):
    return list(
        zip(
            *([part.numpy() for part in each.split(LENGTHS)] for each in (clips.features, clips.pose)),
            strict=True,
        )
    )


def test_baselines_follow_their_definitions():
    clips, _ = world()
    for pair in PAIRS:
        (a, pose_a), (b, pose_b) = (split(clips)[at] for at in pair)
        distances = cdist(a, b)
        cosines = np.cos(
            subspace_angles(*(np.linalg.svd(each, full_matrices=False)[2][:10].T for each in (a, b)))
        )
        expected = {
            "MinDistance": -distances.min(),
            "MostFrontal": -distances[(pose_a**2).sum(1).argmin(), (pose_b**2).sum(1).argmin()],
            "NearestPose": -distances.flat[cdist(pose_a, pose_b).argmin()],
            "CMSM": cosines.max(),
            "Projection": np.linalg.norm(cosines),
            "Procrustes": -np.sqrt(2 * 10 - 2 * cosines.sum()),
            "Cosine": 1 - cosine(a.mean(0), b.mean(0)),
        }
        assert {
            name: FAMILY[name](None).score_pairs(clips, pair[None]).item() for name in expected
        } == pytest.approx(expected)


@pytest.mark.parametrize("size", [32, 120])
def test_one_shot_lda_follows_its_definition(size):
    clips, background = world(size=size)
    mean, covariance = background.features.mean(0), background.features.T.cov()
    covariance += 0.1 * torch.linalg.eigvalsh(covariance)[-1] * torch.eye(size)
    first, second = clips.means[[3, 2]]
    direction = torch.linalg.solve(covariance, first - mean)
    expected = direction @ (second - (first + mean) / 2) / direction.norm()
    assert similarity.OneShotLDA(background).score_pairs(
        clips, [[3, 2]], one_sided=True
    ).item() == pytest.approx(float(expected))


@pytest.mark.parametrize("matched", [10, 20, None])
def test_mbgs_and_svm_minus_equal_a_numpy_and_libsvm_pipeline(matched):
    clips, background = world()
    (own, own_pose), (other, _) = (map(torch.from_numpy, split(clips)[at]) for at in (3, 2))
    rows = exact_matches(own.numpy(), background.features.numpy(), matched) if matched else slice(None)
    x, pose = torch.cat([own, background.features[rows]]), torch.cat([own_pose, background.pose[rows]])
    y = torch.where(torch.arange(len(x)) < len(own), 1, -1)
    signal = pose @ reference(pose, y, class_weight="balanced")[0]
    for kind, (weight, bias) in (
        (MBGS, reference(x, y)),
        (SVMMinus, dense_reduction(x, y, signal[:, None], 1, 1)),
    ):
        score = kind(background, matched).score_pairs(clips, [[3, 2]], one_sided=True)
        assert score.item() == pytest.approx(float((other @ weight).mean() + bias), abs=2e-3)


def test_each_clip_is_fitted_once_and_scores_frame_by_frame(monkeypatch):
    clips, background = world()
    score, fitted = MBGS(background, 20), []
    expected = clips.average(score.fit(clips).score(clips.features).T).T
    monkeypatch.setattr(score, "fit", lambda own: fitted.append(len(own)) or MBGS.fit(score, own))
    everything = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    torch.testing.assert_close(score.score_pairs(clips, everything, one_sided=True), expected.flatten())
    assert fitted == [6]


def test_few_pairs_among_many_clips_equal_the_matrix():
    clips = Clips(*generated_clips([1] * 80, 8)[:1], torch.ones(80, dtype=torch.long))
    pairs = torch.arange(80).view(40, 2)
    torch.testing.assert_close(Cosine().score_pairs(clips, pairs), Cosine().score_all(clips, clips)[*pairs.T])


def test_a_stack_weighs_scores_whatever_their_units():
    generator = torch.Generator().manual_seed(0)
    same = torch.arange(400) % 2 == 0
    noise, signal = torch.randn(2, 400, generator=generator)
    scores = torch.stack([1e4 * (noise + same + signal / 10) + 5e4, 1e-3 * noise, torch.ones(400)], 1)
    assert ((fit_stack(scores, same).decision(scores)[0] > 0) == same).all()
    clips, _ = world()
    stacked = Stacked([Cosine(), MinDistance()]).train(clips, [[0, 0], [1, 1], [0, 1], [2, 3]], [1, 1, 0, 0])
    assert (stacked.score_pairs(clips, [[4, 4], [4, 5]]) > 0).tolist() == [True, False]


def test_bad_input_is_named():
    clips, background = world()
    for call, message in (
        (lambda: Clips.of([np.ones((2, 3)), np.full((2, 3), np.nan)]), "clip 1 hold NaN"),
        (lambda: Clips.of([np.ones((2, 3)), np.ones((0, 3))]), "at least one frame"),
        (lambda: Clips.of([np.ones((2, 3)), np.ones((2, 4))]), "the same D"),
        (lambda: Cosine().score_pairs(clips, [[0, 6]]), "index the 6 clips"),
        (lambda: MBGS(background).fit(Clips.of([np.ones((2, 3))])), "background's descriptors"),
        (lambda: SVMMinus(background).fit(Clips(clips.features, clips.lengths)), "head pose"),
    ):
        with pytest.raises(InputError, match=message):
            call()
