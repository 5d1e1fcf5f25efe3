"""Finding targets by optical flow, with no box given.

Dense Lucas-Kanade flow between two frames, less the camera's share, shows what moves and how far. The pixels
that changed give each thing's outline over both frames, and its flow says which part belongs to the first.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad

from gazesim.data.annotations import Box
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError

# Frames are shrunk to this longer side, and every length below is in its pixels.
WORKING_SIDE = 320
# The two frames lie this far apart, so that slow things move by a pixel.
FRAME_GAP = 3
# Ten seconds. To look later, give a start frame.
SEARCH_FRAMES = 300
# Four levels with this window follow about 20 pixels.
PYRAMID_LEVELS = 4
WINDOW = 7
ITERATIONS = 3
# The squared gradient that noise of 2 grey levels gives. Flatter places keep the flow of the level above.
GRADIENT_FLOOR = (2 / 255) ** 2
CAMERA_FITS = 8
LEAST_FLOW = 0.6
# A pixel has changed at 12 grey levels, or at this many times the median change in a noisy video.
LEAST_CHANGE = 12 / 255
NOISE_MULTIPLE = 6
LEAST_CHANGED_PIXELS = 12
# Next to the strongest mover, weaker ones than this share are leaves and shadows.
LEAST_SHARE = 0.15
# More than this share of the frame moving against the camera is a cut or a flash.
MOST_MOVING = 0.6


def find_moving(frames: Iterable[VideoFrame], most_targets: int = 8) -> tuple[int, list[Box]]:
    """The number of the first frame in which things move against the camera, and boxes around them."""
    if not isinstance(most_targets, int) or most_targets < 1:
        raise InputError(f"motion.most_targets must be 1 or more, not {most_targets!r}.")
    recent: deque[VideoFrame] = deque(maxlen=FRAME_GAP + 1)
    seen = 0
    for seen, frame in zip(range(1, SEARCH_FRAMES + 1), frames, strict=False):
        recent.append(frame)
        if seen > FRAME_GAP and (boxes := moving_boxes(recent[0].pixels, frame.pixels)):
            return recent[0].index, boxes[:most_targets]
    raise InputError(f"Nothing moves in the first {seen} frames: give a later --start, or a --box.")


def moving_boxes(first: Tensor, second: Tensor) -> list[Box]:
    """Boxes in the uint8 frame `first` [H, W, 3] around what moves by `second`, the strongest first."""
    from scipy import ndimage  # Slow to import, and most runs are given their boxes.

    if first.shape != second.shape:
        return []
    before, after = _shrink(first), _shrink(second)
    flow = optical_flow(before, after)
    camera = _camera_flow(flow, before)
    after, inside = _warp(after, camera), _warp(torch.ones_like(after), camera, "zeros")[0] > 0.999
    change = (after - before).abs().amax(0) * inside
    changed = (change > max(LEAST_CHANGE, NOISE_MULTIPLE * float(change.median()))).numpy()
    own = (flow - camera).numpy()
    moving = np.hypot(*own) > LEAST_FLOW
    # Lone pixels are noise.
    changed &= moving & (ndimage.uniform_filter(changed.astype(float), 3) > 0.3)
    if changed.mean() > MOST_MOVING:
        return []
    near = ndimage.binary_dilation(changed, np.ones((WINDOW, WINDOW)))
    labels = ndimage.label(near | (moving & ndimage.binary_dilation(near, iterations=WINDOW)))[0] * changed
    scale = np.array(first.shape[1::-1]) / before.shape[:0:-1]
    found = []
    for label, place in enumerate(ndimage.find_objects(labels), 1):
        if place is not None and (pixels := labels == label).sum() >= LEAST_CHANGED_PIXELS:
            shift = np.median(own[:, pixels], axis=1)
            start = np.array([place[1].start, place[0].start]) - shift.clip(max=0)
            end = np.array([place[1].stop, place[0].stop]) - shift.clip(min=0)
            box = np.concatenate([start * scale, np.maximum(end - start, 2) * scale]).round()
            found.append((float(change.numpy()[pixels].sum()), tuple(box.tolist())))
    found.sort(reverse=True)
    return [box for strength, box in found if strength >= LEAST_SHARE * found[0][0]]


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
    gradient = sum(part.square().mean(0) for part in torch.gradient(image, dim=(1, 2))).flatten()
    # A flat place says little about the camera, but a still target on a flat ground is not the camera either.
    texture = 0.05 + gradient / (gradient + GRADIENT_FLOOR)
    fitted = observed.median(0).values.expand_as(observed)
    for _ in range(CAMERA_FITS):
        weighted = (
            basis * (texture / (1 + (observed - fitted).square().sum(-1) / LEAST_FLOW**2) ** 2)[:, None]
        )
        fitted = basis @ torch.linalg.solve(weighted.T @ basis, weighted.T @ observed)
    return fitted.T.reshape(flow.shape)


def _shrink(frame: Tensor) -> Tensor:
    factor = min(1, WORKING_SIDE / max(frame.shape))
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
