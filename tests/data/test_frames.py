import numpy as np
import pytest
import torch
from PIL import Image

from gazesim import InputError
from gazesim.data.frames import Frames, as_frame

RGB = np.random.default_rng(0).integers(0, 256, (12, 17, 3), np.uint8)
RGB.flags.writeable = False
FORMS = {
    "read-only": RGB,
    "reversed strides": RGB[..., ::-1].copy()[..., ::-1],
    "channels first": torch.tensor(RGB).permute(2, 0, 1).contiguous(),
    "float array": RGB / 255,
    "float tensor": (torch.tensor(RGB).permute(2, 0, 1) / 255).requires_grad_(),
    "16 bits": RGB.astype(np.uint16) * 257,
    "big-endian": (RGB.astype(np.uint16) * 257).astype(">u2"),
    "plain integers": RGB.astype(int),
    "RGBA": np.dstack([RGB, RGB[..., 0]]),
    "PIL": Image.fromarray(RGB),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frame(form):
    assert np.array_equal(as_frame(FORMS[form]).numpy(), RGB)


@pytest.mark.parametrize(
    "wrap", [np.array, Image.fromarray, lambda grey: Image.fromarray(grey * np.uint16(257))]
)
def test_grey_fills_three_channels(wrap):
    assert np.array_equal(as_frame(wrap(RGB[..., 0])).numpy(), RGB[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "NoneType"),
        (RGB.astype(float), "0 to 1"),
        (np.full((5, 5), np.nan), "nan"),
        (RGB[None], "shape"),
        (RGB[:0], "17x0"),
        (np.broadcast_to(np.uint8(0), (10**5, 10**5, 3)), "16384"),
    ],
)
def test_unusable_frames_are_refused(image, message):
    with pytest.raises(InputError, match=message):
        as_frame(image)


def test_gathering_repeats_each_frames_own_edges():
    frames = Frames.each([as_frame(RGB), as_frame(RGB[2:7, 3:8])])
    line = torch.tensor([[-3.0, 1.5, 99]] * 2)
    pixels = frames.gather(line, line).numpy()
    assert np.array_equal(pixels[0], RGB[[0, 1, 11]][:, [0, 1, 16]])
    assert np.array_equal(pixels[1], RGB[[2, 3, 6]][:, [3, 4, 7]])
