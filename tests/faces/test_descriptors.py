from copy import deepcopy

import numpy as np
import pytest
import torch
from skimage import data
from torch import nn

from benchmarks.dlib_peer import MISSING, dlib_python, run_dlib
from gazesim.errors import InputError
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.reading.resnet import FaceResNet
from gazesim.faces.reading.stills import describe_stills
from tests.fake_cuda import fake_cuda, no_host_work

# Every sixteenth value that dlib 19.24 gives for `pattern()`.
DLIB_ON_PATTERN = [-0.079339, -0.147272, -0.181454, 0.134367, 0.228555, -0.092254, -0.151635, 0.194432]


def pattern():
    y, x = np.mgrid[:150, :150]
    return np.stack([(x * y) % 256, (3 * x + y) % 256, (x * x + 5 * y) % 256], -1).astype(np.uint8)


def as_crops(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@pytest.fixture(params=["dlib", "lbp", "cslbp", "fplbp", "timm"])
def each(request):
    if request.param == "timm":
        network = pytest.importorskip("timm").create_model("resnet10t", num_classes=0)
        return Descriptor(network, 64, mean=(0.5, 0.4, 0.4), std=0.2, unit_length=True)
    return (
        request.getfixturevalue("descriptor") if request.param == "dlib" else Descriptor.preset(request.param)
    )


def test_the_network_gives_dlibs_recorded_output(descriptor):
    assert descriptor(as_crops([pattern()]))[0, ::16].tolist() == pytest.approx(DLIB_ON_PATTERN, abs=1e-5)


@pytest.mark.skipif(not dlib_python(), reason=MISSING)
def test_the_network_matches_dlib(descriptor, resnet_file):
    noise = np.random.default_rng(0).integers(0, 256, (150, 150, 3), np.uint8)
    images = [data.astronaut()[40:190, 150:300], noise, noise * 0, noise | 255, pattern()]
    expected, _ = run_dlib(resnet_file, np.stack(images), batch=5)
    assert np.abs(descriptor(as_crops(images)).numpy() - expected).max() < 1e-5


def test_loading_leaves_the_global_generator_alone(resnet_file, monkeypatch):
    monkeypatch.setenv("GAZESIM_MODELS", str(resnet_file.parent))
    before = torch.get_rng_state()
    FaceResNet()
    assert torch.equal(torch.get_rng_state(), before)


def test_gradients_reach_the_crop(descriptor):
    crop = as_crops([pattern()]).requires_grad_()
    descriptor(crop).square().sum().backward()
    assert crop.grad.abs().sum() > 0


@torch.no_grad()
def test_a_batch_equals_single_crops_of_any_size(each):
    crops = torch.rand(14, 3, 80, 70, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        each(crops)[[0, 13]], torch.cat([each(crops[:1]), each(crops[13:])]), atol=1e-4, rtol=0
    )


def test_a_signature_accepts_its_own_descriptor_and_no_other(each):
    each.signature().require(deepcopy(each).signature(), "own")
    for other in (Descriptor(nn.AdaptiveAvgPool2d(2), 8), Descriptor(each.network, each.size + 16, mean=0.5)):
        with pytest.raises(InputError, match="cannot be mixed"):
            each.signature().require(other.signature(), "file")


def test_the_default_stays_on_cuda(descriptor):
    own = deepcopy(descriptor)
    with fake_cuda(own), no_host_work():
        assert own(torch.empty(3, 3, 150, 150, device="cuda")).shape == (3, 128)


@pytest.mark.cuda
@torch.no_grad()
def test_cuda_agrees_with_the_cpu(each):
    # cuDNN convolves in TF32 unless the user has switched that off.
    crops, on_gpu = as_crops([data.astronaut()[40:190, 150:300]]), deepcopy(each).cuda()
    assert torch.dist(on_gpu(crops.cuda()).cpu(), each(crops)) < 0.02 * each(crops).norm()
    each.signature().require(on_gpu.signature(), "cpu")


def test_texture_descriptors_get_a_data_sets_crops_as_they_are():
    lbp, images = Descriptor.preset("lbp"), torch.from_numpy(data.camera()[:300, :100]).view(3, 100, 100)
    torch.testing.assert_close(
        describe_stills(lbp, images), lbp.network(images[:, None].expand(-1, 3, -1, -1) / 255)
    )


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="Choose from: dlib"):
        Descriptor.preset("sift")
    with pytest.raises(InputError, match="below 0"):
        Descriptor.preset("lbp", threshold=0.6)
