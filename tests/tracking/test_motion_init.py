import pytest
import torch
from torch.nn.functional import interpolate

from gazesim.data.scenes import balloons
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.geometry import iou
from gazesim.tracking.motion_init import MotionFinder, optical_flow


def texture(height, width, seed=0):
    coarse = torch.rand(1, 3, height // 8, width // 8, generator=torch.Generator().manual_seed(seed))
    return interpolate(coarse, (height, width), mode="bicubic")[0].clamp(0, 1)


def numbered(frames):
    return (VideoFrame(index, 0.0, pixels) for index, pixels in enumerate(frames))


def as_pixels(image):
    return (255 * image).byte().permute(1, 2, 0).contiguous()


def test_flow_recovers_a_known_shift():
    image = texture(160, 200)
    flow = optical_flow(image[:, 20:140, 20:180], image[:, 23:143, 15:175])
    assert flow[:, 10:-10, 10:-10].flatten(1).median(1).values.tolist() == pytest.approx([5, -3], abs=0.05)


def test_every_balloon_is_found():
    scene = balloons(5, seed=4)
    frame, boxes = MotionFinder()(numbered(scene))
    assert (frame, len(boxes)) == (0, 3)
    assert iou(torch.tensor(boxes)[:, None], scene.boxes[0]).amax(0).min() > 0.8


@pytest.mark.parametrize("pan", [0, 2])
@pytest.mark.parametrize("plain", [False, True])
def test_a_plain_or_patterned_thing_before_a_still_or_panning_camera(pan, plain):
    ground = 0.5 * texture(160, 240)
    frames = torch.stack([as_pixels(ground[:, :, pan * at : pan * at + 200]) for at in range(4)])
    for at, frame in enumerate(frames):
        frame[50:90, 60 + at : 110 + at] = 230 if plain else as_pixels(texture(40, 50, seed=1))
    _, (box,) = MotionFinder()(numbered(frames))
    assert iou(torch.tensor(box), torch.tensor([60, 50, 50, 40])) > 0.75


def test_it_waits_for_motion_and_is_not_fooled_by_noise():
    scene, generator = balloons(8, 160, 120, targets=1), torch.Generator().manual_seed(0)
    frames = [scene[max(0, at - 6)] for at in range(14)]
    noisy = [(own + 6 * torch.randn(own.shape, generator=generator)).clamp(0, 255).byte() for own in frames]
    assert 4 <= MotionFinder()(numbered(noisy))[0] <= 7
    with pytest.raises(InputError, match="Nothing moves in the first 7 frames"):
        MotionFinder()(numbered(noisy[:7]))
