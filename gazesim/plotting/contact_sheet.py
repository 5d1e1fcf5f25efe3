"""A sheet of the faces on which a verdict rests."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from gazesim.faces.clips import THUMBNAIL_SIDE, FaceClip
from gazesim.files.store import replacing
from gazesim.plotting.canvas import Canvas, colour_of

COLUMNS = 8
# Pixels of height for a line of text.
CAPTION = 32
# Characters of a clip's name that fit across the sheet. The end of a path says most.
NAME_LENGTH = 48
WHITE = (255, 255, 255)


def save_contact_sheet(path: Path, headline: str, clips: Sequence[FaceClip]) -> None:
    """Write an image with `headline`, and then each clip's faces with their frame numbers."""
    side = THUMBNAIL_SIDE
    heights = [CAPTION + side * math.ceil(len(clip.frames) / COLUMNS) for clip in clips]
    canvas = Canvas(torch.full((CAPTION + sum(heights), side * COLUMNS, 3), 255, dtype=torch.uint8))
    canvas.label(headline, 0, CAPTION, WHITE)
    for number, clip in enumerate(clips):
        top = 2 * CAPTION + sum(heights[:number])
        canvas.label(clip.name[-NAME_LENGTH:], 0, top, colour_of(number))
        for place, (face, frame) in enumerate(
            zip(clip.thumbnails.cpu().numpy(), clip.frames.tolist(), strict=True)
        ):
            x, y = place % COLUMNS * side, top + place // COLUMNS * side
            canvas.image.paste(Image.fromarray(face), (x, y))
            canvas.label(str(frame), x, y + side, colour_of(number))
    with replacing(path) as temporary:
        canvas.image.save(temporary)
