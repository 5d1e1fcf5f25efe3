"""Fit the weights of the default appearance model's confidence, and store them.

    python -m scripts.fit_confidence --data DATA

The examples are the boxes that a tracker assesses on `tracking` and `tracking-tune`, while it follows, strays
and searches. Each half of the clips is tracked with the network that `scripts.train_extent` left in `--out`
and that has not seen it. On clips that it has seen the network is never wrong, and would get all the weight.
"""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.harness import argument_parser
from benchmarks.sequences import TUNING, read_sequences
from gazesim.appearance.confidence import KIND, Confidence
from gazesim.appearance.correlation import TAUGHT
from gazesim.files.store import SHIPPED_WEIGHTS, save_tensors
from scripts.episodes import KINDS, Examples, collect, joined
from scripts.train_extent import halves

Groups = dict[str, tuple[Tensor, float]]


def groups_of(examples: Examples) -> tuple[Groups, Groups]:
    """The examples of following and of recognition, in groups that each carry a fixed share of the loss."""
    right, wrong, sought = examples.overlap > 0.4, examples.overlap < 0.1, examples.sought
    real, puppet, misled, cut, swapped = (~sought & (examples.kind == at) for at in range(len(KINDS)))
    # The first frame after a swap decides whether the newcomer is learned. It is unlike the frame before.
    cues, usual, _ = examples.inputs.chunk(3, -1)
    abrupt = cues[:, 3] < usual[:, 3] / 2
    # The wrong boxes' share is such that about one right box in thirty is doubted.
    followed = {
        "followed": (right & (real | cut), 0.68),
        "followed, puppets": (right & puppet, 0.14),
        "strayed": (wrong & real, 0.06),
        "strayed, puppets": (wrong & puppet, 0.025),
        "misled": (wrong & misled, 0.01),
        "cut": (wrong & cut, 0.015),
        "swapped": (wrong & swapped, 0.1),
        "just swapped": (wrong & swapped & abrupt, 0.08),
    }
    proposed = {
        "found": (right & sought, 0.4),
        "followed": (right & ~sought, 0.1),
        "decoys": (wrong & sought, 0.15),
        "swapped": (wrong & (examples.kind == KINDS.index("swapped")), 0.35),
    }
    return followed, proposed


def regress(inputs: Tensor, right: Tensor, groups: Groups, strength: float = 250) -> tuple[Tensor, Tensor]:
    """The weights and bias of a logistic regression whose examples weigh `strength`, against a unit ridge."""
    shares = sum(rows * share / rows.sum() for rows, share in groups.values())
    scale = inputs.std(0).clamp(min=1e-6)
    model = LogisticRegression(max_iter=2000).fit(inputs / scale, right, strength * shares)
    for name, (rows, _) in groups.items():
        quantiles = np.quantile(model.predict_proba(inputs[rows] / scale)[:, 1], [0.01, 0.1, 0.5, 0.9, 0.99])
        print(f"# {name}: {rows.sum()} examples; at 1, 10, 50, 90 and 99%: {quantiles.round(2)}")
    return torch.from_numpy(model.coef_).float() / scale, torch.from_numpy(model.intercept_).float()


def fit(examples: Examples, first_usual: Tensor) -> dict[str, Tensor]:
    """The tensors of the confidence's file."""
    right, (followed, proposed) = examples.overlap > 0.4, groups_of(examples)
    untaught = (torch.arange(len(first_usual)) >= TAUGHT).repeat(3)
    # What the network usually expects says how clear the target is, and not which one it is.
    untaught[2 * len(first_usual) - 1] = False
    models = regress(examples.inputs, right, followed), regress(examples.inputs * untaught, right, proposed)
    weight, bias = map(torch.cat, zip(*models, strict=True))
    return {"weight": weight, "bias": bias, "first_usual": first_usual}


if __name__ == "__main__":
    options = argument_parser(__doc__).parse_args()
    batches = {"cut": 4, "real": 6, "puppet": 2, "misled": 1, "swapped": 2}
    parts = enumerate(halves(read_sequences(options, TUNING), options.out))
    examples = joined(
        [collect(clips, batches, 4 + half, nudges=0, extent={"file": path}) for half, (clips, path) in parts]
    )
    save_tensors(SHIPPED_WEIGHTS / "confidence.safetensors", KIND, fit(examples, Confidence().first_usual))
