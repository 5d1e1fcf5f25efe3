import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, map_coordinates, uniform_filter
from skimage.feature import local_binary_pattern

from gazesim.errors import InputError
from gazesim.faces.lbp import CSLBP, FPLBP, LBP

FAMILY = [(LBP, 1770), (CSLBP, 480), (FPLBP, 560)]


@pytest.fixture(scope="module")
def images():
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(3, 100, 100)), (0, 1.5, 1.5))
    return torch.from_numpy((128 + 150 * smooth).clip(0, 255).astype(np.uint8))


def ring_sample(image, radius, position):
    rows, columns = np.mgrid[:100, :100].astype(float)
    angle = position * np.pi / 4
    return map_coordinates(
        image / 255, [rows - radius * np.sin(angle), columns + radius * np.cos(angle)], order=1
    )


def test_lbp_equals_scikit_images_up_to_the_order_of_bins(images):
    theirs = local_binary_pattern(images[0].numpy(), 8, 1, "nri_uniform")[1:-1, 1:-1].astype(int)
    ours = LBP().codes(images[:1].float())[0].numpy()
    together = np.zeros((59, 59))
    np.add.at(together, (ours, theirs), 1)
    assert together.max(1).sum() / ours.size > 0.995  # The rest are ties that rounding breaks.
    assert sorted(together.argmax(1)) == list(range(59))
    first_cell = np.bincount(ours[:17, :20].ravel(), minlength=59)
    np.testing.assert_allclose(LBP()(images)[0, :59], np.sqrt(first_cell / first_cell.sum()), atol=1e-6)


def test_cslbp_and_fplbp_follow_their_definitions(images):
    image, grey = images[0].numpy(), images[:1].float()
    bits = [ring_sample(image, 1, at) - ring_sample(image, 1, at + 4) > 0.01 for at in range(4)]
    expected = sum(bit << place for place, bit in enumerate(bits))[1:-1, 1:-1]
    assert (CSLBP().codes(grey)[0].numpy() == expected).mean() > 0.999
    squares = [
        9 * uniform_filter((ring_sample(image, 4, at) - ring_sample(image, 5, at + 1)) ** 2, 3)
        for at in range(8)
    ]
    expected = sum((squares[at] - squares[at + 4] > 0.01) << at for at in range(4))[6:-6, 6:-6]
    assert (FPLBP().codes(grey)[0].numpy() == expected).mean() > 0.999


@pytest.mark.parametrize(("kind", "size"), FAMILY)
def test_contract(kind, size, images):
    batched = kind()(images)
    assert batched.shape == (3, size) and kind()(images[:0]).shape == (0, size)
    assert torch.equal(kind()(images[1:2]), batched[1:2])
    assert torch.equal(kind()(images[:, None].expand(-1, 3, -1, -1) / 255), batched)
    for crops in (images[:, :37, :61], torch.zeros(1, 100, 100)):
        assert kind()(crops).shape[1] == size and kind()(crops).isfinite().all()
    with pytest.raises(InputError, match="Face crops must be"):
        kind()(images[0])


@pytest.mark.cuda
@pytest.mark.parametrize(("kind", "size"), FAMILY)
def test_cuda_matches_cpu(kind, size, images):
    assert (kind().cuda()(images.cuda()).cpu() - kind()(images)).abs().mean() < 1e-3
