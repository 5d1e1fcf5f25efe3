"""The protocol of Wolf and Levy, 2013 (section 7), for pairs of clips in folds that share no person.

Each fold is tested in turn. The next fold's frames are its background. The other folds' pairs, scored against
that same background, train the thresholds and the stacks. Nothing of the test fold enters any of them.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim import similarity
from gazesim.data.face_sets.pairs import FaceSet, Pair
from gazesim.errors import InputError
from gazesim.evaluation.distributed import map_shared
from gazesim.evaluation.face_folds import Fold, describe_fold
from gazesim.evaluation.face_motion import measure_clips
from gazesim.faces.deciding.calibration import Calibration
from gazesim.faces.descriptors import Descriptor, Signature
from gazesim.similarity import MBGS, Background, Clips, Similarity, SVMMinus, fit_stack

# Scores that need no background, and so are the same in every round.
PLAIN: dict[str, Callable[[], Similarity]] = {
    "min_dist": similarity.MinDistance,
    "most_frontal": similarity.MostFrontal,
    "nearest_pose": similarity.NearestPose,
    "cmsm": similarity.CMSM,
    "projection": similarity.Projection,
    "procrustes": similarity.Procrustes,
    "cosine": similarity.Cosine,
}
WITH_BACKGROUND: dict[str, Callable[..., Similarity]] = {
    "oss_lda": similarity.OneShotLDA,
    "oss_svm": similarity.OneShotSVM,
    "multi_shot": similarity.MultiShot,
    "mbgs": MBGS,
    "svm_minus": SVMMinus,
    "mbgs_whole": partial(MBGS, matched=None),
    "svm_minus_whole": partial(SVMMinus, matched=None),
}
# Scores that come from other scores' models.
DERIVED = {
    "stacked": ("mbgs", "svm_minus"),
    "mbgs_one_sided": ("mbgs",),
    "svm_minus_one_sided": ("svm_minus",),
}
# What `gazesim verify` runs after `gazesim calibrate`, and the same without MBGS and SVM-minus.
CALIBRATED = {"default": None, "default_plain": "normalised"}
METHODS = (*PLAIN, *WITH_BACKGROUND, *DERIVED, *CALIBRATED)
# The rows of the paper's Table 1.
PAPER_METHODS = (*list(PLAIN)[:6], "mbgs", "svm_minus", "stacked")
NEED_POSE = {
    "most_frontal",
    "nearest_pose",
    "multi_shot",
    "stacked",
    *(name for name in METHODS if "minus" in name),
}
# Frames of each clip from which `default` is calibrated. It keeps eight folds of YouTube Faces under 1 GB.
CALIBRATION_FRAMES = 32

Scores = dict[str, Tensor]  # by method, [P, K], where K > 1 for a stack


class Settings(NamedTuple):
    """The parameters of MBGS and SVM-minus, at the paper's values."""

    matched: int = similarity.background.MATCHED_FRAMES
    cost: float = 1.0
    lambda_pos: float = 1.0
    lambda_neg: float = 1.0


class FaceScores(NamedTuple):
    """Each pair's results from the round in which it was tested."""

    pairs: list[Pair]  # fold by fold
    scores: dict[str, Tensor]  # by method [P]
    accepted: dict[str, Tensor]  # the verdicts at the training folds' threshold [P]
    measurements: dict[str, Tensor]  # of head motion and the like: the smaller of the two clips' [P]
    skipped: dict[str, str]  # the methods that this data set cannot support, and why


@torch.no_grad()
def evaluate_faces(
    dataset: FaceSet,
    source: str | Descriptor,
    methods: Collection[str] = METHODS,
    settings: Settings = Settings(),  # noqa: B008 (it is immutable)
    device: torch.device | str = "cpu",
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
) -> FaceScores:
    """Score `dataset` with a descriptor, or with the stored one that `source` names, in all processes."""
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"Unknown method {unknown[0]!r}. Choose from: {', '.join(METHODS)}.")
    device = torch.device(device)
    with TemporaryDirectory(prefix="gazesim-") as scratch:
        folds = [
            describe_fold(dataset, fold, source, Path(scratch, f"{fold}.npy"))
            for fold in progress(dataset.folds)
        ]
        posed = folds[0].pose is not None
        skipped = {
            name: "the data set has no head pose" for name in methods if name in NEED_POSE and not posed
        }
        wanted = [name for name in METHODS if name in methods and name not in skipped]

        def shared(work: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
            return map_shared(lambda share: [work(item) for item in progress(share)], items)

        @lru_cache(maxsize=1)
        def scorers(test: int) -> dict[str, Similarity]:
            return _background_scorers(folds[(test + 1) % len(folds)], wanted, settings, device)

        tests, signature = range(len(folds)), None if isinstance(source, str) else source.signature()
        plain = shared(lambda fold: _score_plain(dataset, fold, wanted, device), folds)
        rounds = [(test, other) for test in tests for other in tests if other != (test + 1) % len(folds)]
        matched = shared(lambda at: _score_fold(scorers(at[0]), folds[at[1]], device), rounds)
        scorers.cache_clear()
        calibrated = shared(
            lambda test: _score_calibrated(dataset, folds, test, wanted, signature, device), tests
        )

    table = {at: plain[at[1]][0] | own for at, own in zip(rounds, matched, strict=True)}
    verdicts = {
        name: [_decide(name, test, table, folds) for test in tests]
        for name in wanted
        if name not in CALIBRATED
    }
    for name in (name for name in wanted if name in CALIBRATED):
        if refusals := [own for own in calibrated if isinstance(own, str)]:
            skipped[name] = refusals[0]
        else:
            verdicts[name] = [own[name] for own in calibrated]
    if not verdicts:
        raise InputError(f"None of the methods asked for can run: {'; '.join(set(skipped.values()))}.")
    return FaceScores(
        sorted(dataset.pairs, key=lambda pair: pair.fold),
        {name: torch.cat([scores for scores, _ in own]) for name, own in verdicts.items()},
        {name: torch.cat([accepted for _, accepted in own]) for name, own in verdicts.items()},
        {
            name: torch.cat([own[name] for _, own in plain])
            for name in plain[0][1]
            if all(name in own for _, own in plain)
        },
        skipped,
    )


def _score_plain(
    dataset: FaceSet, fold: Fold, wanted: list[str], device: torch.device
) -> tuple[Scores, Scores]:
    """The scores that need no background, and the pairs' measurements."""
    clips = fold.clips(device)
    scores = {
        name: PLAIN[name]().score_pairs(clips, fold.pairs).cpu()[:, None] for name in PLAIN if name in wanted
    }
    measured = measure_clips(clips, [dataset.face_boxes(name) for name in fold.names])
    return scores, {name: values[fold.pairs].amin(1) for name, values in measured.items()}


def _background_scorers(
    fold: Fold, wanted: list[str], settings: Settings, device: torch.device
) -> dict[str, Similarity]:
    needed = {*wanted, *(part for name in wanted for part in DERIVED.get(name, ()))} & set(WITH_BACKGROUND)
    background: Background | None = fold.background(device) if needed else None
    scorers = {}
    for name in sorted(needed):
        options: dict[str, Any] = {"cost": settings.cost} if "svm" in name or "mbgs" in name else {}
        if name in ("mbgs", "svm_minus"):
            options["matched"] = settings.matched
        if "minus" in name:
            options |= {"lambda_pos": settings.lambda_pos, "lambda_neg": settings.lambda_neg}
        scorers[name] = WITH_BACKGROUND[name](background, **options)
    return scorers


def _score_fold(scorers: dict[str, Similarity], fold: Fold, device: torch.device) -> Scores:
    if not scorers:
        return {}
    clips, pairs = fold.clips(device), fold.pairs.to(device)
    scores = {}
    for name, scorer in scorers.items():
        members = scorer.members if isinstance(scorer, similarity.Stacked) else [scorer]
        sides = torch.stack([member.sides(clips, pairs) for member in members], 2).cpu()
        scores[name], scores[f"{name}_one_sided"] = sides.mean(1), sides[:, 0]
    if "mbgs" in scores and "svm_minus" in scores:
        scores["stacked"] = torch.cat([scores[part] for part in DERIVED["stacked"]], 1)
    return scores


def _score_calibrated(
    dataset: FaceSet,
    folds: list[Fold],
    test: int,
    wanted: list[str],
    signature: Signature | None,
    device: torch.device,
) -> dict[str, tuple[Tensor, Tensor]] | str:
    """The scores and verdicts of `gazesim verify`, calibrated on all folds but `test`; or why there are none.

    The threshold is the calibration's own, set for few false accepts and not for accuracy.
    """
    if not set(CALIBRATED) & set(wanted):
        return {}
    known = folds[:test] + folds[test + 1 :]
    people = [dataset.person(name) for fold in known for name in fold.names]
    if len(set(people)) == len(people):
        return "calibration needs each clip's person, from `subject` or from names like Person/N"
    others = Clips.join([fold.clips(device, CALIBRATION_FRAMES) for fold in known])
    clips, pairs, results = folds[test].clips(device), folds[test].pairs.to(device), {}
    for name in (name for name in CALIBRATED if name in wanted):
        try:
            calibration = Calibration.fit(others, people, signature=signature, score=CALIBRATED[name])
        except InputError as error:
            return str(error).rstrip(".")
        scores = calibration.score_pairs(clips, pairs).cpu()
        results[name] = scores, scores >= calibration.threshold
    return results


def _decide(
    name: str, test: int, table: dict[tuple[int, int], Scores], folds: list[Fold]
) -> tuple[Tensor, Tensor]:
    """The test fold's scores and verdicts. As in the paper, a linear SVM on the scores sets the threshold."""
    training = [other for round_, other in table if round_ == test != other]
    stack = fit_stack(
        torch.cat([table[test, other][name] for other in training]),
        torch.cat([folds[other].same for other in training]),
    )
    scores = table[test, test][name]
    decision = stack.decision(scores)[0]
    return scores[:, 0] if scores.shape[1] == 1 else decision, decision > 0
