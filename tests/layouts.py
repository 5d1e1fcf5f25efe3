"""Small data sets, laid out as the real ones are distributed."""

import io

import numpy as np
from PIL import Image

from gazesim.data.scenes import balloons


def write_frames(folder, frames):
    """`frames` is a scene, or a count of blank frames."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(frames, int):
        Image.new("RGB", (160, 120)).save(blank := io.BytesIO(), "jpeg")
        for number in range(frames):
            (folder / f"{number + 1:06}.jpg").write_bytes(blank.getvalue())
    else:
        for number, frame in enumerate(frames):
            Image.fromarray(frame.numpy()).save(folder / f"{number + 1:06}.jpg")


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.asarray(rows), "%.3f", delimiter=",")


def plain_dataset(root, lengths=(9, 6, 7)):
    """Videos of different lengths and sizes, each with its groundtruth.txt."""
    for number, length in enumerate(lengths):
        scene = balloons(length, 160 + 16 * number, 120, targets=1, seed=number)
        write_rows(root / f"clip {number}" / "groundtruth.txt", scene.boxes[:, 0])
        scene.save(root / f"clip {number}" / "video.mp4")
    return root
