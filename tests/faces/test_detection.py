import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from scipy import ndimage
from skimage import data

from gazesim.data.frames import as_frame
from gazesim.data.windows import cut_windows
from gazesim.faces.reading.alignment import FRONTAL, aligned_windows, head_pose
from gazesim.faces.reading.quality import is_clear
from gazesim.faces.reading.stills import describe_stills
from gazesim.geometry import squares, to_frame

PORTRAIT = Image.fromarray(data.astronaut()[:256, 96:352])


def windows_in(detector, image):
    return aligned_windows(detector(as_frame(image)).landmarks)


def test_windows_match_scipys_resampling_inside_and_beyond_the_frame():
    frame = np.array(PORTRAIT)
    windows = squares(
        torch.tensor([[120.0, 100], [250, 5], [-90, 400]]), torch.full((3,), 40.0), torch.tensor([0.4, -2, 0])
    )
    for crop, (x, y, _, _, angle) in zip(
        cut_windows(as_frame(frame), windows, 40), windows.tolist(), strict=True
    ):
        down, across = np.mgrid[:40, :40] - 19.5
        points = complex(x - 0.5, y - 0.5) + (across + 1j * down) * np.exp(1j * angle)
        expected = ndimage.map_coordinates(
            frame[..., 1] / 255, [points.imag, points.real], order=1, mode="nearest"
        )
        np.testing.assert_allclose(crop[1], expected, atol=1e-3)


def test_shrinking_averages_fine_stripes():
    stripes = torch.zeros(400, 400, 3, dtype=torch.uint8)
    stripes[::3] = 255
    crop = cut_windows(
        stripes, squares(torch.tensor([[200.0, 200]]), torch.tensor([300.0]), torch.zeros(1)), 100
    )
    torch.testing.assert_close(crop, torch.full_like(crop, 1 / 3), atol=0.01, rtol=0)


def test_alignment_recovers_the_window_that_made_the_landmarks():
    windows = squares(
        torch.tensor([[50.0, 80], [900, 20]]), torch.tensor([120.0, 33]), torch.tensor([0.3, -1])
    )
    landmarks = to_frame(2 * torch.tensor(FRONTAL), windows)
    torch.testing.assert_close(aligned_windows(landmarks), windows, atol=1e-3, rtol=0)
    expected = torch.tensor([[0, 0, math.degrees(0.3)], [0, 0, math.degrees(-1)]])
    torch.testing.assert_close(head_pose(landmarks, windows), expected, atol=3, rtol=0)


def test_the_network_gives_what_kornias_detector_gives(detector, monkeypatch):
    from kornia.contrib import FaceDetector

    monkeypatch.setattr("kornia.contrib.face_detection.YuNet", lambda *_, **__: detector.network)
    best = FaceDetector()(as_frame(PORTRAIT).permute(2, 0, 1)[None].float())[0][0]
    torch.testing.assert_close(
        detector(as_frame(PORTRAIT)).landmarks[0], best[4:14].view(5, 2), atol=6, rtol=0
    )


@pytest.mark.parametrize("scale", [0.3, 3, 12])
def test_a_face_is_found_at_any_size(detector, scale):
    (found,) = windows_in(detector, PORTRAIT.resize((round(256 * scale),) * 2))
    (expected,) = windows_in(detector, PORTRAIT)
    assert torch.dist(found[:2] / scale, expected[:2]) < 4
    assert found[2] - math.log(scale) == pytest.approx(float(expected[2]), abs=0.1)


def test_a_close_up_and_a_tilted_head_are_found(detector):
    assert len(windows_in(detector, PORTRAIT.crop((65, 45, 195, 190)).resize((900, 1000)))) == 1
    tilt = windows_in(detector, PORTRAIT.rotate(-20))[0, 4] - windows_in(detector, PORTRAIT)[0, 4]
    assert math.degrees(tilt) == pytest.approx(20, abs=5)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (63, 65), (240, 320)])
def test_frames_without_a_face_give_none(detector, shape):
    noise = torch.randint(256, (*shape, 3), generator=torch.Generator().manual_seed(0)).byte()
    assert len(detector(noise).boxes) == len(detector(noise * 0).boxes) == 0


def test_small_blurred_smeared_and_pixelated_faces_are_unclear_and_dim_ones_are_not(detector):
    window, pixels = windows_in(detector, PORTRAIT), np.array(PORTRAIT)
    tiny = PORTRAIT.resize((48, 48), Image.Resampling.BOX)
    assert is_clear(as_frame(PORTRAIT), window)
    assert is_clear(as_frame(pixels // 4), window)
    assert not is_clear(as_frame(PORTRAIT.filter(ImageFilter.GaussianBlur(3))), window)
    assert not is_clear(as_frame(ndimage.uniform_filter1d(pixels, 15, axis=1)), window)
    assert not is_clear(as_frame(tiny.resize((256, 256))), window)
    assert not is_clear(as_frame(tiny.resize((256, 256), Image.Resampling.NEAREST)), window)
    grain = np.random.default_rng(0).normal(0, 16, (256, 256, 1))
    assert not is_clear(
        as_frame((ndimage.gaussian_filter(pixels, (3, 3, 0)) + grain).clip(0, 255) / 255), window
    )
    small = PORTRAIT.resize((72, 72))
    assert not is_clear(as_frame(small), windows_in(detector, small))


def test_tight_and_loose_crops_of_a_face_are_described_alike(descriptor, detector):
    crops = [
        PORTRAIT.crop((130 - half, 120 - half, 130 + half, 120 + half)).resize((128, 128))
        for half in (55, 120)
    ]
    tight, loose = describe_stills(descriptor, torch.stack([as_frame(crop) for crop in crops]), detector)
    assert torch.dist(tight, loose) < 0.3


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(detector):
    frame = as_frame(PORTRAIT)
    found = deepcopy(detector).cuda()(frame.cuda())
    torch.testing.assert_close(found.landmarks.cpu(), detector(frame).landmarks, atol=0.5, rtol=0)
    assert is_clear(frame.cuda(), aligned_windows(found.landmarks))
