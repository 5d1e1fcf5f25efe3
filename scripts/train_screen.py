"""Train the network that screens out covered faces and things that are no upright face, and store it.

    python -m scripts.train_screen --data DATA

Bare faces are the fitting half of FairFace, and covered ones are the same under drawn masks. The others are
what the detector finds in those photographs when they are turned, and in the tuning clips upside down.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, cross_entropy, grid_sample

from benchmarks.harness import argument_parser, in_parallel
from benchmarks.sequences import TUNING
from benchmarks.wild_faces import FITTING, fairface
from gazesim.data.frames import as_frame
from gazesim.data.tracking_sets import read_dataset
from gazesim.data.video import read_image
from gazesim.data.windows import cut_windows
from gazesim.faces.detection import FaceDetector
from gazesim.faces.reading.alignment import aligned_windows
from gazesim.faces.reading.screen import BARE, COVERED, FILE, KIND, OTHER, Screen
from gazesim.files.store import save_tensors
from gazesim.geometry import squares
from scripts.disguises import in_sunglasses, masked

# Crops are kept at twice the network's size, so that they can be moved about.
SIDE = 2 * Screen.side


def found_windows(detector: FaceDetector, frame: Tensor) -> Tensor:
    """The aligned windows of all that the detector takes for a face at a first look."""
    faces = detector.look_closely(frame, detector.search(frame))
    return aligned_windows(faces.landmarks[faces.scores > detector.candidate_score])


def crops_of(frame: Tensor, windows: Tensor) -> list[Image.Image]:
    crops = (cut_windows(frame, windows, SIDE) * 255).byte().permute(0, 2, 3, 1)
    return [Image.fromarray(crop.numpy()) for crop in crops]


def from_photograph(detector: FaceDetector, path: Path, seed: int) -> Iterator[tuple[Image.Image, int]]:
    """Crops of each kind, from one upright face."""
    random, frame = np.random.default_rng(seed), read_image(path)
    for crop in crops_of(frame, found_windows(detector, frame)[:1]):
        shaded = in_sunglasses(crop, random)
        yield from [(crop, BARE)] * 5 + [(shaded, BARE), (crop.rotate(random.uniform(60, 300)), OTHER)]
        yield from ((masked(own, random), COVERED) for own in [crop] * 3 + [shaded] * 2)
    for quarters in (2, random.choice([1, 3])):
        turned = frame.rot90(int(quarters)).contiguous()
        windows = found_windows(detector, turned)
        astray = (windows[:, 4] + quarters * np.pi / 2).cos() < 0.5
        yield from ((crop, OTHER) for crop in crops_of(turned, windows[astray]))


def from_frame(detector: FaceDetector, frame: Tensor) -> list[tuple[Image.Image, int]]:
    """What passes for a face in `frame` when it is upside down, and some places at random."""
    frame, size = frame.flip(0), torch.tensor(frame.shape[1::-1])
    windows = squares(torch.rand(2, 2) * size, 32 + torch.rand(2) * size.min() / 2, 7 * torch.rand(2))
    found = found_windows(detector, frame)
    return [(crop, OTHER) for crop in crops_of(frame, torch.cat([windows, found[found[:, 4].cos() > 0]]))]


def jittered(crops: Tensor) -> Tensor:
    """uint8 `crops` [N, SIDE, SIDE, 3] as the network reads them, moved, mirrored, tinted and with noise."""
    count, crops = len(crops), crops.permute(0, 3, 1, 2) / 255
    matrices = torch.eye(2, 3) + 0.06 * torch.randn(count, 2, 3)
    matrices[::2, :, 0] *= -1
    grid = affine_grid(matrices, list(crops.shape), align_corners=False)
    crops = avg_pool2d(grid_sample(crops, grid, padding_mode="border", align_corners=False), 2)
    crops = crops.lerp(crops.mean(1, keepdim=True), (2 * torch.randn(count, 1, 1, 1) - 1).clamp(-0.3, 1))
    crops = (crops * (0.1 * torch.randn(count, 3, 1, 1)).exp()).clamp(0, 1)
    crops = crops ** (0.25 * torch.randn(count, 1, 1, 1)).exp()
    return crops + 0.02 * torch.rand(count, 1, 1, 1) * torch.randn_like(crops)


def train(crops: Tensor, labels: Tensor, steps: int = 3000, batch: int = 96, rate: float = 3e-3) -> Screen:
    """A new network."""
    screen = Screen()
    optimiser = torch.optim.AdamW(screen.parameters(), rate, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        rows = torch.randint(len(labels), (batch,))
        optimiser.zero_grad()
        cross_entropy(screen(jittered(crops[rows])), labels[rows], label_smoothing=0.01).backward()
        optimiser.step()
        schedule.step()
    return screen


if __name__ == "__main__":
    data, detector = argument_parser(__doc__).parse_args().data, FaceDetector()
    torch.manual_seed(0)
    photographs = list(enumerate(fairface(data, FITTING)))
    parts = in_parallel(lambda own: list(from_photograph(detector, own[1].path, own[0])), photographs)
    for clip in (clip for folder in TUNING for clip in read_dataset(data / folder)):
        parts += [from_frame(detector, frame.pixels) for frame in clip.frames() if frame.index % 25 == 0]
    crops, labels = zip(*(example for part in parts for example in part), strict=True)
    screen = train(torch.stack([as_frame(crop) for crop in crops]), torch.tensor(labels))
    save_tensors(FILE, KIND, screen.state_dict())
    print(f"# Bare, covered and other examples: {torch.tensor(labels).bincount().tolist()}")
