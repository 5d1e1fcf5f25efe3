"""Train the network that finds the target's extent, from nothing, and store it.

    python -m scripts.train_extent --data DATA

It learns from `tracking` and `tracking-tune`, and from puppets made of their pixels. The first round's
examples come from a tracker without it, and the second's from one that it steers. It also leaves, in `--out`,
one network for each half of the clips that has seen only the other half. Fit the confidence with those next.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.harness import argument_parser, in_parallel
from benchmarks.runs import Run
from benchmarks.sequences import TUNING, read_sequences
from gazesim.appearance.extent import KIND, EdgeNetwork, Reading
from gazesim.files.store import SHIPPED_WEIGHTS, save_tensors
from gazesim.lowlevel import has_fast_bfloat16
from scripts.episodes import Examples, collect, joined


def turned(maps: Tensor, shift: Tensor, way: int) -> tuple[Tensor, Tensor]:
    """An example under the `way`-th of the square's eight symmetries."""
    if way & 1:
        maps, shift = maps.flip(3), shift[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1])
    if way & 2:
        maps, shift = maps.flip(2), shift[:, [0, 3, 2, 1]] * torch.tensor([1, -1, 1, -1])
    return (maps.mT, shift[:, [1, 0, 3, 2]]) if way & 4 else (maps, shift)


def loss(reading: Reading, shift: Tensor, overlap: Tensor) -> Tensor:
    """The overlap's cross-entropy and, where the box touches its target, the edges' error and its spread."""
    error = (reading.shift.float() - shift.clamp(-0.6, 0.6)).abs()
    log_spread = reading.log_spread.float()
    edges = (10 * error + 0.3 * (error.detach() / log_spread.exp() + log_spread)).mean(1)
    return (edges * (overlap > 0.15)).mean() + binary_cross_entropy_with_logits(
        reading.overlap.float(), overlap
    )


def train(examples: Examples, steps: int, batch: int = 128, rate: float = 4e-3) -> EdgeNetwork:
    """A new network, fitted to `examples`."""
    torch.manual_seed(0)
    network = EdgeNetwork().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        rows = torch.randint(len(examples.maps), (batch,))
        maps, shift = turned(examples.maps[rows].float(), examples.shift[rows], step % 8)
        with torch.autocast("cpu", enabled=has_fast_bfloat16(maps.device)):
            reading = network(maps.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        loss(reading, shift, examples.overlap[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format)


def halves(clips: Sequence[Run], folder: Path) -> list[tuple[Sequence[Run], Path]]:
    """Each half of `clips`, with the file in `folder` of the network that has not seen it."""
    return [(clips[half::2], folder / f"extent-without-{half}.safetensors") for half in (0, 1)]


if __name__ == "__main__":
    options = argument_parser(__doc__).parse_args()
    parts, draft = halves(read_sequences(options, TUNING), options.out), options.out / "draft.safetensors"
    options.out.mkdir(parents=True, exist_ok=True)
    save_tensors(draft, KIND, EdgeNetwork().state_dict())
    batches = {"real": 7, "puppet": 11, "misled": 2}
    first = [
        collect(clips, batches, seed, wary=False, extent={"file": draft, "gain": 0})
        for seed, (clips, _) in enumerate(parts)
    ]
    save_tensors(draft, KIND, train(joined(first), 1000).state_dict())
    own = [
        joined(
            [
                first[half],
                collect(clips, {"cut": 2, "swapped": 3} | batches, 2 + half, extent={"file": draft}),
            ]
        )
        for half, (clips, _) in enumerate(parts)
    ]
    jobs = {SHIPPED_WEIGHTS / "extent.safetensors": (joined(own), 5000)}
    jobs |= {path: (own[1 - half], 2500) for half, (_, path) in enumerate(parts)}
    in_parallel(lambda path: save_tensors(path, KIND, train(*jobs[path]).state_dict()), list(jobs))
    print(f"# {sum(len(examples.maps) for examples in own)} examples")
