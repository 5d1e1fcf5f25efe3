"""The face ResNet in torch beside dlib's own code, on the same generated crops."""

import argparse
from collections.abc import Iterator

import torch

from benchmarks.dlib_peer import MISSING, dlib_python, run_dlib
from benchmarks.face_inputs import has_weights
from benchmarks.harness import Row, main, rate
from gazesim.cli.console import notice
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.reading.resnet import WEIGHTS
from gazesim.files.downloads import fetch

REPEATS = 3


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not has_weights():
        return
    if not dlib_python():
        notice(f"The peer {MISSING}.")
    descriptor = Descriptor.preset().to(options.device)
    for batch in (1, 12) if options.quick else (1, 12, 96):
        shape, case = (max(batch, 48), 150, 150, 3), f"batches of {batch}"
        crops = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)

        def embed(parts: tuple[torch.Tensor, ...] = crops.split(batch)) -> torch.Tensor:
            return torch.cat(
                [descriptor(part.to(options.device).permute(0, 3, 1, 2) / 255) for part in parts]
            ).cpu()

        embeddings = embed()
        row = rate(case, "gazesim", embed, len(crops), "faces/s", options.device, REPEATS)
        if dlib_python():
            expected, seconds = run_dlib(fetch(WEIGHTS), crops.numpy(), batch, options.threads, REPEATS)
            row.notes["largest difference"] = float(abs(embeddings.numpy() - expected).max())
            yield Row(case, "dlib", len(crops) / seconds, "faces/s", peer=True)
        yield row


if __name__ == "__main__":
    main(measure)
