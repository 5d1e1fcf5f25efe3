"""Finding faces and their five landmarks with YuNet, the network of `kornia.contrib.FaceDetector`.

kornia's wrapper downloads in its constructor and rebuilds its anchors in Python on every call, so this module
drives kornia's network and decoder itself.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from kornia.geometry.bbox import nms
from kornia.models.yunet import YuNet
from kornia.models.yunet.processors import PriorBox, decode
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from gazesim.data.windows import cut_windows
from gazesim.faces.reading.alignment import aligned_windows
from gazesim.faces.reading.quality import is_clear
from gazesim.faces.reading.screen import BARE, OTHER, Screen
from gazesim.files.downloads import ModelFile, fetch
from gazesim.geometry import MAX_OVERHANG, iou, squares, to_frame
from gazesim.records import map_tensors, put_rows, take_rows
from gazesim.settings import Part, setting

WEIGHTS = ModelFile(
    "yunet_final.pth",
    "https://github.com/kornia/data/raw/main/yunet_final.pth",
    "ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67",
)
# The anchors and offset scales with which YuNet was trained.
ANCHOR_SIDES = [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]]
ANCHOR_STEPS = [8, 16, 32, 64]
VARIANCES = [0.1, 0.2]


class Detections(NamedTuple):
    """N faces, in frame pixels."""

    boxes: Tensor  # [N, 4]: x, y, w, h
    landmarks: (
        Tensor  # [N, 5, 2]: eyes, nose tip, mouth corners; each pair from the image's left to its right
    )
    scores: Tensor  # [N], from 0 to 1


class FaceDetector(Part):
    """Finds the faces of a uint8 frame [H, W, 3], best first.

    A search proposes boxes in smaller copies of the frame, in which it sees faces from about 12 px. A close
    look at each then gives landmarks whose precision does not depend on the frame's size. A head that lies on
    its side or upside down gets the look that stands it upright.
    """

    min_score: float = setting(0.9, "The score from which a close look counts as a face.", 0, 1)
    search_size: int = setting(640, "The longer side, in pixels, of the copy that is searched.", 16, 16384)
    least_scale: float = setting(
        0.5, "A large frame is shrunk no further than this, to find small faces,", 0, 1
    )
    largest_search: int = setting(2048, "unless the copy would be longer than this.", 16, 16384)
    coarse_scale: float = setting(0.35, "Each further search, for larger faces, is at this share.", 0.01, 0.9)
    candidate_score: float = setting(0.5, "A search passes on only candidates above this score.", 0, 1)
    close_side: int = setting(128, "Pixels across a close look.", 64, 1024)
    close_span: float = setting(1.4, "Face heights across it.", 1, 4)
    same_face: float = setting(0.3, "Boxes that overlap by more than this are one face.", 0, 1)
    max_tilt: float = setting(0.15, "A face tilted by more radians than this gets a second, turned look.")

    def setup(self) -> None:
        self.network, self.screen = _load_network(), Screen.load()

    def forward(self, frame: Tensor, known: Tensor | None = None) -> Detections:
        """The faces of `frame`, apart from those at the `known` boxes [K, 4]."""
        known = frame.new_zeros(0, 4, dtype=torch.float32) if known is None else known
        boxes = self.search(frame)
        faces = self.look_closely(frame, boxes[_apart(boxes, known, self.same_face)])
        faces = self._stood_upright(frame, faces)
        roll = aligned_windows(faces.landmarks)[:, 4]
        tilted = ((roll.abs() > self.max_tilt) & (faces.scores > self.candidate_score)).nonzero()[:, 0]
        faces = put_rows(faces, tilted, self.look_closely(frame, faces.boxes[tilted], roll[tilted]))
        faces = take_rows(
            faces, (faces.scores >= self.min_score) & _apart(faces.boxes, known, self.same_face)
        )
        return take_rows(faces, _distinct(faces.boxes, faces.scores, self.same_face))

    def screened(self, frame: Tensor, windows: Tensor) -> Tensor:
        """What [N] aligned `windows` [N, 5] show: a `BARE` face, a `COVERED` one, or something `OTHER`."""
        return self.screen(cut_windows(frame, windows, self.screen.side)).argmax(-1)

    def can_judge(self, frame: Tensor, windows: Tensor) -> Tensor:
        """Which [N] aligned `windows` [N, 5] show a bare face that is large and sharp enough."""
        clear = is_clear(frame, windows)
        return clear & (self.screened(frame, windows) == BARE) if clear.any() else clear

    def search(self, frame: Tensor) -> Tensor:
        """Rough boxes [N, 4] of likely faces."""
        longer = max(frame.shape[:2])
        scale = min(1.0, max(self.search_size / longer, min(self.least_scale, self.largest_search / longer)))
        levels = [scale, scale * self.coarse_scale]
        while levels[-1] * longer > self.search_size / 2:
            levels.append(levels[-1] * self.coarse_scale)
        # Skipping pixels down to twice the wanted resolution spares converting a 4K frame to floats.
        skip = max(int(0.5 / scale), 1)
        image = frame[None, ::skip, ::skip].permute(0, 3, 1, 2) / 255
        extent = image.new_tensor(frame.shape[1::-1])
        found = []
        for level in levels:
            height, width = (max(round(side * level), 1) for side in frame.shape[:2])
            if image.shape[2:] != (height, width):
                image = functional.interpolate(image, (height, width), mode="bilinear", antialias=True)
            shortfall = (0, max(ANCHOR_STEPS[-1] - width, 0), 0, max(ANCHOR_STEPS[-1] - height, 0))
            faces = map_tensors(lambda tensor: tensor[0], self._anchors(functional.pad(image, shortfall)))
            faces = take_rows(faces, faces.scores > self.candidate_score)
            found.append(
                faces._replace(boxes=faces.boxes * (extent / image.new_tensor([width, height])).repeat(2))
            )
        faces = map_tensors(lambda *levels: torch.cat(levels), *found)
        return faces.boxes[_distinct(faces.boxes, faces.scores, self.same_face)]

    def look_closely(self, images: Tensor, boxes: Tensor, roll: Tensor | None = None) -> Detections:
        """The face at each of `boxes` [N, 4], with a score of about 0 where there is none.

        `images` is one frame [H, W, 3] or one image for each box [N, H, W, 3]. `roll` [N], in radians, turns
        the look so that a tilted head is upright in it.
        """
        if not len(boxes):
            return Detections(boxes, boxes.new_zeros(0, 5, 2), boxes.new_zeros(0))
        corner, size = boxes.split(2, -1)
        sides = size.amax(-1) * self.close_span
        windows = squares(corner + size / 2, sides, torch.zeros_like(sides) if roll is None else roll)
        anchors = self._anchors(cut_windows(images, windows, self.close_side))

        # A neighbour's face may reach into the window: only anchors near its middle count.
        centres = (anchors.boxes[..., :2] + anchors.boxes[..., 2:] / 2) * (2 / self.close_side) - 1
        scores = anchors.scores * (centres.abs().amax(-1) < 0.6 / self.close_span)
        score, best = scores.max(-1)
        # Averaging the anchors that agree with the best one steadies the landmarks.
        best_boxes = anchors.boxes.take_along_dim(best[:, None, None], 1)
        weights = (iou(anchors.boxes, best_boxes) > 0.5) * (scores**4 + 1e-12)
        weights = (weights / weights.sum(-1, keepdim=True))[:, None]
        landmarks = (weights @ anchors.landmarks.flatten(2)).view(-1, 5, 2) * (2 / self.close_side) - 1
        size = (weights @ anchors.boxes[..., 2:])[:, 0] * (sides[:, None] / self.close_side)
        centre = to_frame(weights @ centres, windows)[:, 0]
        # Beyond the image there are only its edges drawn out, in which the network can fancy a face.
        extent = centre.new_tensor([images.shape[-2], images.shape[-3]])
        score = score * ((centre > 0) & (centre < extent) & (size >= 1) & (size < MAX_OVERHANG * extent)).all(
            -1
        )
        return Detections(torch.cat([centre - size / 2, size], -1), to_frame(landmarks, windows), score)

    def _stood_upright(self, frame: Tensor, faces: Detections) -> Detections:
        """`faces`, where any that is no upright face has the best of three turned looks that shows one."""
        rows = (self.screened(frame, aligned_windows(faces.landmarks)) == OTHER).nonzero()[:, 0]
        if not len(rows):
            return faces
        quarters = torch.arange(1, 4, device=rows.device).repeat(len(rows))
        turned = self.look_closely(frame, faces.boxes[rows].repeat_interleave(3, 0), quarters * math.pi / 2)
        upright = self.screened(frame, aligned_windows(turned.landmarks)) != OTHER
        scores, best = (turned.scores * upright).view(-1, 3).max(-1)
        best, stands = best + 3 * torch.arange(len(rows), device=rows.device), scores >= self.min_score
        return put_rows(faces, rows[stands], take_rows(turned, best[stands]))

    def _anchors(self, images: Tensor) -> Detections:
        """What each of A anchors sees in `images` [B, 3, H, W], RGB in 0..1, with leading axes [B, A]."""
        output = self.network((images.flip(1) * 255).contiguous(memory_format=torch.channels_last))
        priors = _priors(*images.shape[2:], images.device).repeat(len(images), 1)
        points = decode(output["loc"].flatten(0, 1), priors, VARIANCES).view(len(images), -1, 7, 2)
        boxes = torch.cat([points[:, :, 0], points[:, :, 1] - points[:, :, 0]], -1)
        # kornia multiplies in a predicted overlap, which is near 0.5 for many clear faces and only blurs the
        # decision.
        return Detections(boxes, points[:, :, 2:], output["conf"][..., 1])


def _apart(boxes: Tensor, known: Tensor, overlap: float) -> Tensor:
    return (iou(boxes[:, None], known) <= overlap).all(-1)


def _distinct(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """The rows, best first, that no better box overlaps."""
    if not len(boxes):
        return scores.long()
    return nms(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], -1), scores, overlap)


@lru_cache(maxsize=16)
def _priors(height: int, width: int, device: torch.device) -> Tensor:
    """Anchors [A, 4] as centre and size in pixels."""
    priors = PriorBox(ANCHOR_SIDES, ANCHOR_STEPS, False, (height, width))()
    return (priors * torch.tensor([width, height] * 2)).to(device)


def _load_network() -> nn.Module:
    # On the meta device, because initialising real weights would draw from the global generator.
    with torch.device("meta"):
        network = YuNet("test", pretrained=False)
    network.load_state_dict(torch.load(fetch(WEIGHTS), map_location="cpu", weights_only=True), assign=True)
    for part in list(network.eval().modules()):
        for (name, layer), (next_name, following) in pairwise(list(part.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
                part.add_module(name, fuse_conv_bn_eval(layer, following))
                part.add_module(next_name, nn.Identity())
    return network.requires_grad_(False).to(memory_format=torch.channels_last)
