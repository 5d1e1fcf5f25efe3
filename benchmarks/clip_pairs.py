"""Matching and SVM-minus scores at the scale of a YouTube Faces fold, beside NumPy and libsvm.

The clips are generated. A real fold has about 320 clips of 181 frames on average, 500 pairs and a background
of 60,000 frames. The peer scores the first clips of the same fold, because the whole would take it minutes.
"""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.clip_peers import exact_matches, libsvm_minus_model
from benchmarks.harness import Row, main, rate
from benchmarks.svm_problems import generated_clips
from gazesim.data.face_sets.arrays import FaceArrays
from gazesim.faces.lbp import LBP
from gazesim.similarity import Background, Clips, SVMMinus
from gazesim.similarity.background import MATCHED_FRAMES

PAIRS_PER_CLIP = 500 / 320


def fold(count: int, seed: int) -> tuple[Clips, Tensor]:
    """`count` clips whose lengths are skewed like YouTube Faces', and pairs that use every one."""
    generator = torch.Generator().manual_seed(seed)
    quantiles = torch.special.ndtri((torch.arange(16) + 0.5) / 16)
    lengths = (48 + (4.55 + 0.87 * quantiles).exp()).long().repeat(-(-count // 16))[:count]
    features, pose = generated_clips(lengths.tolist(), seed=seed)
    first = torch.arange(round(count * PAIRS_PER_CLIP)) % count
    return Clips(features, lengths, pose), torch.stack(
        [first, torch.randint(count, first.shape, generator=generator)], 1
    )


def peer_scores(clips: Clips, pairs: Tensor, background: Clips, matches: list) -> np.ndarray:
    """Two-sided scores, fitting each clip once. Appends each clip's exact matches to `matches`."""
    table, table_pose = background.features.numpy(), background.require_pose().numpy()
    offsets, models = np.einsum("sd,sd->s", table, table) / 2, []
    lengths = clips.lengths.tolist()
    for own, pose in zip(clips.features.split(lengths), clips.require_pose().split(lengths), strict=True):
        matches.append(rows := exact_matches(own.numpy(), table, MATCHED_FRAMES, offsets))
        labels = np.repeat([1, -1], [len(own), len(rows)])
        models.append(
            libsvm_minus_model(np.vstack([own, table[rows]]), labels, np.vstack([pose, table_pose[rows]]))
        )
    weights, biases = map(np.array, zip(*models, strict=True))
    sides = weights @ clips.means.numpy().T + biases[:, None]
    return (sides + sides.T)[*pairs.numpy().T] / 2


def real_agreement(folder: Path, device: torch.device) -> float:
    """The share of exact matches found among real LBP descriptors: Pointing'04, shifted 49 ways."""
    arrays = FaceArrays(folder).arrays
    frames, tested = torch.from_numpy(arrays["frames"]), torch.from_numpy(arrays["subject"]) <= 3

    def shifted(faces: Tensor) -> Tensor:
        return torch.stack([LBP()(faces.roll(shift, (1, 2))) for shift in product(range(7), repeat=2)], 1)

    table, clips = shifted(frames[~tested][:1224]).flatten(0, 1), shifted(frames[tested][::8]).split(4)
    clips = [own.flatten(0, 1) for own in clips]
    found = Background(table.to(device)).match(Clips.of(clips).to(device)).tolist()
    exact = [exact_matches(own.numpy(), table.numpy(), MATCHED_FRAMES) for own in clips]
    return float(np.mean([np.isin(*both).mean() for both in zip(found, exact, strict=True)]))


def measure(options: Namespace) -> Iterator[Row]:
    device = options.device
    others = fold(64 if options.quick else 332, seed=1)[0]
    case = f"{len(others.features):,} background frames"
    moved = others.to(device)
    (few, few_pairs), exact, results = fold(16, seed=2), [], {}
    yield rate(
        case,
        "NumPy and libsvm",
        lambda: results.update(peer=peer_scores(few, few_pairs, others, exact)),
        len(few_pairs),
        "pairs/s",
        torch.device("cpu"),
        repeats=1,
        peer=True,
    )

    # A new background each time, so that its sketch is paid for and no match is remembered.
    speeds = []
    for count in (16, 160) if options.quick else (32, 320):
        clips, pairs = fold(count, seed=2)
        clips = clips.to(device)

        def work(clips: Clips = clips, pairs: Tensor = pairs) -> None:
            SVMMinus(Background(moved.features, moved.pose)).score_pairs(clips, pairs)

        speeds.append(
            rate(case, f"gazesim, {len(pairs)} pairs", work, len(pairs), "pairs/s", device, repeats=1)
        )
        yield speeds[-1]
    yield Row("ten times the pairs", "gazesim", 10 * speeds[0].value / speeds[1].value, "times the time")

    background, few = Background(moved.features, moved.pose), few.to(device)
    found = background.match(few).tolist()
    share = np.mean([np.isin(own, other).mean() for own, other in zip(found, exact, strict=True)])
    scores = SVMMinus(background).score_pairs(few, few_pairs).cpu().numpy()
    notes = {"correlation of scores": float(np.corrcoef(scores, results["peer"])[0, 1])}
    yield Row("matched frames", "equal to an exact search's", 100 * float(share), "%", notes=notes)

    table = others.features.numpy()
    offsets, parts = np.einsum("sd,sd->s", table, table) / 2, few.features.cpu().split(few.lengths.tolist())
    for method, search, peer in (
        (
            "NumPy",
            lambda: [exact_matches(own.numpy(), table, MATCHED_FRAMES, offsets) for own in parts],
            True,
        ),
        ("gazesim", lambda: background.match(Clips(few.features, few.lengths)), False),
    ):
        yield rate("matching alone", method, search, len(few), "clips/s", device, repeats=1, peer=peer)
    if options.data and not options.quick and (folder := options.data / "faces" / "pointing04").is_dir():
        yield Row(
            "matched frames, real LBP",
            "equal to an exact search's",
            100 * real_agreement(folder, device),
            "%",
        )


if __name__ == "__main__":
    main(measure)
