"""Stand-ins for faces, so that the logic around the networks is tested without their weights.

A puppet is a square whose red channel is full and whose other two hold a pattern of its own.
"""

from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from gazesim import Tracker
from gazesim.faces.clips import FaceClip, FaceReader
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.detection import Detections, FaceDetector
from gazesim.faces.reading.alignment import FRONTAL
from gazesim.faces.reading.screen import BARE
from gazesim.faces.reading.tracks import FaceTracker
from gazesim.geometry import iou

# Views of one puppet lie within 0.3 of each other, and different puppets about 1 apart.
THRESHOLD = -0.5


@cache
def puppet(person, side=56, blur=0):
    random = np.random.default_rng(person)
    layers = [(4, random.uniform(30, 225, (4, 4, 3))), (24, random.uniform(-50, 50, (24, 24, 1)))]
    pattern = sum(ndimage.zoom(layer, (side / cells, side / cells, 1), order=2) for cells, layer in layers)
    pixels = ndimage.gaussian_filter(pattern, (blur, blur, 0))
    pixels[..., 0] = 255
    return pixels.clip(0, 255).astype(np.uint8)


def stage(*actors, scenery=0, width=224, height=128):
    """A frame with each actor (person, x, y[, side[, blur]]) on a background that `scenery` picks."""
    ground = np.random.default_rng(1000 + scenery).uniform(0, 1, (4, 4, 3)) * (90, 255, 255)
    frame = ndimage.zoom(ground, (height / 4, width / 4, 1), order=1).astype(np.uint8)
    for person, x, y, *looks in actors:
        face = puppet(person, *looks)
        frame[y : y + len(face), x : x + len(face)] = face
    return frame


class PuppetDetector(FaceDetector):
    def setup(self):
        self.searches = 0

    def search(self, frame):
        self.searches += 1
        return self._squares(frame)

    def look_closely(self, images, boxes, roll=None):
        found = torch.cat([self._squares(images), boxes.new_ones(1, 4)])
        overlap, best = iou(boxes[:, None], found).max(-1)
        boxes = found[best]
        landmarks = boxes[:, None, :2] + boxes[:, None, 2:] * (boxes.new_tensor(FRONTAL) + 0.5)
        return Detections(boxes, landmarks, (overlap > 0.2).float())

    def screened(self, frame, windows):
        return torch.full((len(windows),), BARE, device=windows.device)

    def _squares(self, frame):
        parts = ndimage.find_objects(ndimage.label(frame[..., 0].cpu().numpy() > 170)[0])
        boxes = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in parts]
        return (
            torch.tensor([box for box in boxes if min(box[2:]) > 8], device=frame.device).float().view(-1, 4)
        )


def puppet_descriptor(cells=4, threshold=THRESHOLD):
    return Descriptor(nn.AdaptiveAvgPool2d(cells), 32, name="puppets", threshold=threshold)


def puppet_reader(device="cpu", **options):
    return FaceReader(puppet_descriptor(**options), FaceTracker(Tracker(device=device), PuppetDetector()))


def drawn_clip(reader, person, sitting=0, frames=12):
    """A clip whose descriptors are drawn around a point of the person's own, with no images."""
    size = len(reader.signature.response)
    centre = torch.randn(size, generator=torch.Generator().manual_seed(person)) * 0.2
    random = torch.Generator().manual_seed(1000 * person + sitting + 10**6)
    pose = torch.randn(frames, 3, generator=random) * 20
    features = centre + torch.randn(frames, size, generator=random) * 0.03
    blank = torch.zeros(frames, 0)
    return FaceClip(
        f"{person}/{sitting}", reader.signature, features, pose, torch.arange(frames), blank, blank
    )
