"""Rebuilds docs/images/demo.png, a frame of the overlay that `gazesim demo` writes."""

import tempfile
from pathlib import Path

from PIL import Image

from gazesim.cli.main import main
from gazesim.data.video import Video

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "demo.png"
# Late enough for trails, and the balloons are well spread.
FRAME = 100

with tempfile.TemporaryDirectory() as folder:
    if code := main(["demo", "--out", folder]):
        raise SystemExit(code)
    pixels = Video(Path(folder, "overlay.mp4")).frame(FRAME).pixels
PICTURE.parent.mkdir(parents=True, exist_ok=True)
Image.fromarray(pixels.numpy()).save(PICTURE, optimize=True)
