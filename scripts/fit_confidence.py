"""Fit the weights of the default appearance model's confidence, and store them.

    python -m scripts.fit_confidence --data DATA

The examples are the boxes that a tracker assesses on `tracking` and `tracking-tune`, while it follows, strays
and searches. They are other excerpts than those which `scripts.train_extent` learns from.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from benchmarks.harness import argument_parser
from benchmarks.sequences import TUNING, read_sequences
from gazesim.appearance.confidence import KIND, Confidence
from gazesim.files.store import SHIPPED_WEIGHTS, save_tensors
from scripts.episodes import KINDS, Examples, collect

Groups = dict[str, tuple[Tensor, float]]


def groups_of(examples: Examples) -> tuple[Groups, Groups]:
    """The examples of each of the two products, in groups that each carry a fixed share of the loss."""
    right, wrong, sought = examples.overlap > 0.4, examples.overlap < 0.1, examples.sought
    real, puppet, misled, cut, swapped = (~sought & (examples.kind == at) for at in range(len(KINDS)))
    followed = {
        "followed": (right & (real | cut), 0.66),
        "followed, puppets": (right & puppet, 0.12),
        "strayed": (wrong & real, 0.06),
        "strayed, puppets": (wrong & puppet, 0.03),
        "misled": (wrong & misled, 0.02),
        "cut": (wrong & cut, 0.02),
        "swapped": (wrong & swapped, 0.09),
    }
    proposed = {
        "found": (right & sought, 0.25),
        "followed": (right & (real | swapped), 0.25),
        "decoys": (wrong & sought, 0.2),
        "cut": (wrong & cut, 0.05),
        "swapped": (wrong & swapped, 0.25),
    }
    return followed, proposed


def fit_product(inputs: Tensor, right: Tensor, groups: Groups, ridge: float = 2e-3) -> tuple[Tensor, Tensor]:
    """The weights [2, D] and biases [2] of a product of two logistic factors."""
    shares = sum(rows * share / rows.sum() for rows, share in groups.values())
    mean, deviation = inputs.mean(0), inputs.std(0).clamp(min=1e-6)
    torch.manual_seed(0)
    factors = torch.nn.Linear(inputs.shape[1], 2)
    optimiser = torch.optim.LBFGS(factors.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def predict() -> Tensor:
        return factors((inputs - mean) / deviation).sigmoid().prod(-1)

    def closure() -> Tensor:
        optimiser.zero_grad()
        loss = binary_cross_entropy(predict(), right.float(), shares, reduction="sum")
        loss = loss + ridge * factors.weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    with torch.no_grad():
        for name, (rows, _) in groups.items():
            quantiles = predict()[rows].quantile(torch.tensor([0.01, 0.1, 0.5, 0.9, 0.99])).numpy().round(2)
            print(f"# {name}: {rows.sum()} examples; at 1, 10, 50, 90 and 99%: {quantiles}")
        weight = factors.weight / deviation * inputs.any(0)
        return weight, factors.bias - weight @ mean


def fit(examples: Examples, first_usual: Tensor) -> dict[str, Tensor]:
    """The tensors of the confidence's file."""
    right, (followed, proposed) = examples.overlap > 0.4, groups_of(examples)
    # Recognition reads only the cues against the user's box, which the tracker cannot teach.
    untaught = (torch.arange(len(first_usual)) >= 5).repeat(2)
    products = fit_product(examples.inputs, right, followed), fit_product(examples.inputs * untaught, right, proposed)
    weight, bias = map(torch.cat, zip(*products, strict=True))
    return {"weight": weight, "bias": bias, "first_usual": first_usual}


if __name__ == "__main__":
    clips = read_sequences(argument_parser(__doc__).parse_args(), TUNING)
    examples = collect(clips, {"cut": 3, "real": 10, "puppet": 6, "misled": 2, "swapped": 3}, 3, nudges=0)
    save_tensors(SHIPPED_WEIGHTS / "confidence.safetensors", KIND, fit(examples, Confidence().first_usual))
