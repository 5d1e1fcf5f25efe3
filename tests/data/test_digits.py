import urllib.error

import pytest
import torch

from gazesim.data.digit_videos import BOX, HEIGHT, WIDTH, DigitVideos
from gazesim.data.digits import Digits, has_digits, load_digits
from gazesim.errors import InputError
from tests.digit_files import typed_digits, write_idx

DIGITS = typed_digits()
NUMBERED = Digits(torch.arange(50).byte().view(50, 1, 1).expand(-1, 28, 28), torch.arange(50) % 10)


@pytest.mark.parametrize(("place", "packed"), [(".", True), (".", False), ("MNIST/raw", False)])
def test_training_and_test_digits_split_the_test_file(tmp_path, place, packed):
    write_idx(tmp_path / place, NUMBERED, packed=packed)
    train, test = (load_digits(tmp_path, split) for split in ("train", "test"))
    assert has_digits(tmp_path) and test.images[:, 0, 0].tolist() == list(range(0, 50, 5))
    assert sorted(torch.cat([train.images, test.images])[:, 0, 0].tolist()) == list(range(50))
    assert torch.equal(train.labels, train.images[:, 0, 0].long() % 10)


def test_a_training_file_is_used_and_leaves_the_test_digits_as_they_were(tmp_path):
    before = load_digits(write_idx(tmp_path, NUMBERED), "test")
    write_idx(tmp_path, DIGITS, "train")
    assert torch.equal(load_digits(tmp_path, "train").images, DIGITS.images)
    assert torch.equal(load_digits(tmp_path, "test").images, before.images)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("keep", [0, 3, 100])
def test_a_cut_file_is_named(tmp_path, packed, keep):
    path = next(write_idx(tmp_path, DIGITS, packed=packed).glob("*images*"))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"t10k-images.* is damaged"):
        load_digits(tmp_path, "test")


def test_missing_and_mismatched_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="has no t10k-images"):
        load_digits(tmp_path / "absent", "test")
    with pytest.raises(InputError, match=r"\(10, 28, 28\) and 9 labels"):
        load_digits(write_idx(tmp_path, Digits(DIGITS.images, DIGITS.labels[1:])), "test")


def test_without_a_folder_torchvision_downloads_or_says_what_to_do(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise urllib.error.URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", offline)
    with pytest.raises(InputError, match="--data"):
        load_digits(None, "test")
    for part in ("train", "t10k"):
        write_idx(tmp_path / "hub/MNIST/raw", NUMBERED, part, packed=False)
    assert len(load_digits(None, "test").labels) == 10


def pictures(videos):
    return torch.stack([frame.pixels.view(-1, HEIGHT, WIDTH) for frame in videos])


def strokes_intact(videos):
    """For each frame and video, the share of the target's strokes that show, cut out by its true box."""
    shares = []
    for picture, boxes in zip(pictures(videos), videos.boxes, strict=True):
        for frame, (x, y), digit in zip(picture, (boxes[:, :2] - 4).long(), DIGITS.images, strict=True):
            shares.append((frame[y : y + 28, x : x + 28] == digit)[digit > 0].float().mean())
    return torch.stack(shares).view(len(videos), -1)


def test_in_the_authors_form_nothing_covers_the_target():
    videos = DigitVideos(DIGITS, DIGITS, frames=20)
    assert strokes_intact(videos).min() == 1 and (videos.boxes[..., 2:] == BOX).all()
    clean = pictures(DigitVideos(DIGITS, DIGITS, frames=20, noise=0))
    lit = pictures(videos) != clean
    assert (
        lit[clean == 0].float().mean().item() == pytest.approx(0.15, abs=0.005) and not lit[clean > 0].any()
    )
    assert (lit[0] & lit[1]).float().mean() < 0.03


def test_paths_move_two_pixels_a_frame_and_keep_their_clearance():
    videos = DigitVideos(typed_digits(3), DIGITS, noise=0)
    assert videos.boxes.diff(dim=0).norm(dim=2).mean().item() == pytest.approx(2, abs=0.25)
    closest = (videos.paths[:, :, :1] - videos.paths[0, :, 1:]).float().norm(dim=3).amin((0, 2))
    assert closest.min() >= 14 and closest.median() < 18


def test_the_hard_form_covers_the_target_and_moves_the_rest():
    videos = DigitVideos(DIGITS, DIGITS, hard=True, noise=0, frames=100)
    shares = strokes_intact(videos)
    assert shares[0].min() == 1 and shares.amin(0).median() < 0.7
    assert (pictures(videos).diff(dim=0) != 0).sum((2, 3)).float().median() > 2 * (DIGITS.images[8] > 0).sum()
    assert strokes_intact(DigitVideos(DIGITS, DIGITS, hard=True, frames=2))[0].mean().item() == pytest.approx(
        0.7, abs=0.05
    )


@pytest.mark.parametrize("hard", [False, True])
def test_a_seed_repeats_without_the_global_generator(hard):
    before = torch.get_rng_state()
    first, again, other = (
        pictures(DigitVideos(DIGITS, DIGITS, hard=hard, frames=3, seed=seed)) for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.cuda
@pytest.mark.parametrize("hard", [False, True])
def test_cuda_draws_the_same_videos(hard):
    cpu, cuda = (
        pictures(DigitVideos(DIGITS, DIGITS, hard=hard, frames=5, device=name)) for name in ("cpu", "cuda")
    )
    assert torch.equal(cpu, cuda.cpu())
