"""Finding targets by optical flow, with no box given.

Dense Lucas-Kanade flow between two frames, less the camera's share, shows what moves and how far. The pixels
that changed give each thing's outline over both frames, and its flow says which part belongs to the first.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad

from gazesim.data.annotations import Box
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.settings import Part, setting

# Four levels with this window follow about 20 pixels.
PYRAMID_LEVELS = 4
WINDOW = 7
ITERATIONS = 3
# The squared gradient that noise of 2 grey levels gives. Flatter places keep the flow of the level above.
GRADIENT_FLOOR = (2 / 255) ** 2
CAMERA_FITS = 8
LEAST_FLOW = 0.6
LEAST_CHANGED_PIXELS = 12
# An affine camera model is off by about this much.
SHAKE = 0.7
# This share of a thing's change on each side is left out of its box, which ignores stray pixels.
STRAY = 0.005
# A square that slides along one axis changes along half of its rim.
LEAST_MOVING_RIM = 0.35


class MotionFinder(Part):
    """Finds what moves against the camera. Lengths are in pixels of the shrunken frame."""

    most_targets: int = setting(8, "The strongest movers that are taken.", 1)
    search_frames: int = setting(300, "Frames that are looked through.", 2)
    frame_gap: int = setting(
        3, "The two frames lie this far apart, so that slow things move by a pixel.", 1, 100
    )
    working_side: int = setting(320, "Frames are shrunk to this longer side.", 32, 4096)
    least_change: float = setting(0.047, "A pixel has changed at this share of the full range,", 0, 1)
    noise_multiple: float = setting(6.0, "or at this many times the median change in a noisy video.")
    least_strength: float = setting(4.0, "The least summed change: 5 x 5 pixels at a sixth of full contrast.")
    least_share: float = setting(0.15, "Beside the strongest mover, weaker ones than this are shadows.", 0, 1)
    most_moving: float = setting(0.6, "More than this share of the frame moving is a cut or a flash.", 0, 1)

    def forward(self, frames: Iterable[VideoFrame]) -> tuple[int, list[Box]]:
        """The number of the first frame in which things move against the camera, and boxes around them."""
        recent: deque[VideoFrame] = deque(maxlen=self.frame_gap + 1)
        seen = 0
        for seen, frame in zip(range(1, self.search_frames + 1), frames, strict=False):
            recent.append(frame)
            if seen > self.frame_gap and (boxes := self.boxes(recent[0].pixels, frame.pixels)):
                return recent[0].index, boxes[: self.most_targets]
        raise InputError(f"Nothing moves in the first {seen} frames: give a later --start, or a --box.")

    def boxes(self, first: Tensor, second: Tensor) -> list[Box]:
        """Boxes in the uint8 frame `first` [H, W, 3] around what moves by `second`, the strongest first."""
        if first.shape != second.shape:
            return []
        before, after = _shrink(first, self.working_side), _shrink(second, self.working_side)
        flow = optical_flow(before, after)
        camera = _camera_flow(flow, before)
        inside = _warp(torch.ones_like(after), camera, "zeros")[0] > 0.999
        change = _change(before, _warp(after, camera)) * inside
        own = (flow - camera).numpy()
        threshold = max(self.least_change, self.noise_multiple * float(change.median()))
        changed = (change > threshold).numpy() & (np.hypot(*own) > LEAST_FLOW)
        if changed.mean() > self.most_moving:
            return []
        scale = np.array(first.shape[1::-1]) / before.shape[:0:-1]
        found = []
        for pixels in _group(changed, before, self.least_change):
            strengths, (rows, columns) = change.numpy()[pixels], pixels.nonzero()
            shift = np.median(own[:, pixels], axis=1)
            low, high = (
                _outline(np.stack([columns, rows]), strengths, share) for share in (STRAY, 1 - STRAY)
            )
            start, end = low - shift.clip(max=0), high + 1 - shift.clip(min=0)
            box = np.concatenate([start * scale, np.maximum(end - start, 2) * scale]).round()
            found.append((float(strengths.sum()), tuple(box.tolist())))
        found.sort(reverse=True)
        return [
            box
            for strength, box in found
            if strength >= max(self.least_strength, self.least_share * found[0][0])
        ]


def _change(before: Tensor, after: Tensor) -> Tensor:
    """How much [H, W] each pixel changed, beyond what a shake of the camera does to a sharp edge."""
    return (
        ((after - before).abs() - SHAKE * torch.minimum(_slope(before), _slope(after))).amax(0).clamp(min=0)
    )


def _group(changed: np.ndarray, image: Tensor, least_change: float) -> Iterator[np.ndarray]:
    """The `changed` pixels [H, W] of each thing."""
    from scipy import ndimage  # Slow to import, and most runs are given their boxes.

    # Lone pixels are noise.
    changed = changed & (ndimage.uniform_filter(changed.astype(float), 3) > 0.3)
    near = ndimage.binary_dilation(changed, np.ones((WINDOW, WINDOW)))
    # A thing of one colour changes only at its two ends. They are joined by the plain area between them.
    plain, count = ndimage.label(_slope(image).amax(0).numpy() < least_change / 2)
    rim = (plain > 0) & ~ndimage.binary_erosion(plain > 0)
    rims, moving = (np.bincount(plain[part], minlength=count + 1) for part in (rim, rim & near))
    enclosed = (moving > LEAST_MOVING_RIM * rims) & (np.bincount(plain.ravel()) < plain.size / 4)
    labels = ndimage.label(near | enclosed[plain])[0] * changed
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= LEAST_CHANGED_PIXELS):
        yield labels == label + 1


def _outline(positions: np.ndarray, strengths: np.ndarray, share: float) -> np.ndarray:
    """The x and y below which `share` of the change at `positions` [2, N] lies."""
    totals = (np.bincount(axis, strengths).cumsum() for axis in positions)
    return np.array([np.searchsorted(total, share * total[-1]) for total in totals])


def optical_flow(first: Tensor, second: Tensor) -> Tensor:
    """The shift [2, H, W] in x and y that takes each pixel of `first` [C, H, W] to its place in `second`."""
    pyramid = [torch.stack([first, second])]
    while len(pyramid) < PYRAMID_LEVELS and min(pyramid[-1].shape[2:]) > 2 * WINDOW:
        pyramid.append(avg_pool2d(_mean_over(pyramid[-1], 3), 2))
    flow = first.new_zeros(2, *pyramid[-1].shape[2:])
    for before, after in reversed(pyramid):
        flow = 2 * interpolate(flow[None], before.shape[1:], mode="bilinear")[0]
        dy, dx = torch.gradient(before, dim=(1, 2))
        xx, xy, yy = _mean_over(torch.stack([dx * dx, dx * dy, dy * dy]).mean(1), WINDOW)
        xx, yy = xx + GRADIENT_FLOOR, yy + GRADIENT_FLOOR
        for _ in range(ITERATIONS):
            # Each pixel's error is linearised about its own flow, and each window solves for one flow.
            shift = before - _warp(after, flow) + dx * flow[0] + dy * flow[1]
            x, y = _mean_over(torch.stack([dx * shift, dy * shift]).mean(1), WINDOW) + GRADIENT_FLOOR * flow
            flow = torch.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)
    return flow


def _camera_flow(flow: Tensor, image: Tensor) -> Tensor:
    """The affine flow [2, H, W] that most textured pixels agree with, by reweighted least squares."""
    basis = torch.cat([_grid(flow), torch.ones_like(flow[0])[..., None]], -1).flatten(0, 1)
    observed = flow.flatten(1).T
    gradient = _slope(image).square().mean(0).flatten()
    # A flat place says little about the camera, but a still target on a flat ground is not the camera either.
    texture = 0.05 + gradient / (gradient + GRADIENT_FLOOR)
    fitted = observed.median(0).values.expand_as(observed)
    for _ in range(CAMERA_FITS):
        weighted = (
            basis * (texture / (1 + (observed - fitted).square().sum(-1) / LEAST_FLOW**2) ** 2)[:, None]
        )
        fitted = basis @ torch.linalg.solve(weighted.T @ basis, weighted.T @ observed)
    return fitted.T.reshape(flow.shape)


def _slope(image: Tensor) -> Tensor:
    return torch.hypot(*torch.gradient(image, dim=(1, 2)))


def _shrink(frame: Tensor, longer_side: int) -> Tensor:
    factor = min(1, longer_side / max(frame.shape))
    size = [max(2, round(side * factor)) for side in frame.shape[:2]]
    return interpolate(frame.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)[0] / 255


def _mean_over(maps: Tensor, side: int) -> Tensor:
    padded = pad(maps, [side // 2] * 4, mode="replicate")
    return avg_pool2d(avg_pool2d(padded, (side, 1), 1), (1, side), 1)


def _grid(like: Tensor) -> Tensor:
    rows, columns = (torch.linspace(-1, 1, side) for side in like.shape[1:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


def _warp(image: Tensor, flow: Tensor, outside: str = "border") -> Tensor:
    steps = 2 / (torch.tensor(flow.shape[:0:-1]) - 1)
    grid = _grid(flow) + flow.permute(1, 2, 0) * steps
    return grid_sample(image[None], grid[None], padding_mode=outside, align_corners=True)[0]
