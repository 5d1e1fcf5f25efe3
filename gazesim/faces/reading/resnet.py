"""Davis King's public-domain face ResNet, read from dlib's own file and run as a batched torch module."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gazesim.files.downloads import ModelFile, fetch

WEIGHTS = ModelFile(
    "dlib_face_recognition_resnet_model_v1.dat",
    "https://github.com/davisking/dlib-models/raw/master/dlib_face_recognition_resnet_model_v1.dat.bz2",
    "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
)
# dlib's input layer subtracts these from 0..255 RGB and divides by 256.
CHANNEL_MEANS = (122.782, 117.001, 104.298)
# Channels of each residual block. A block halves the resolution where it widens, and so does the last.
WIDTHS = (32, 32, 32, 64, 64, 64, 64, 128, 128, 128, 256, 256, 256, 256)
# Outputs of one channel, over the batch, up to which a convolution is quicker with its roles swapped
# (measured).
FEW_POSITIONS = 64


class FaceResNet(nn.Module):
    """Aligned faces [N, 3, 150, 150], RGB in 0..1, to embeddings [N, 128].

    dlib's affine layers are folded into the convolutions before them. The weights are frozen; gradients reach
    the input, and `requires_grad_()` opens them to fine-tuning.
    """

    means: Tensor

    def __init__(self) -> None:
        super().__init__()
        stream = _Stream(fetch(WEIGHTS).read_bytes())
        self.register_buffer("means", torch.tensor(CHANNEL_MEANS).view(3, 1, 1) / 255)
        self.stem = stream.convolution(3, WIDTHS[0], side=7, stride=2)
        self.stem.weight.data *= 255 / 256
        self.blocks = nn.Sequential(*_blocks(stream))
        self.projection = nn.Parameter(stream.projection().view(WIDTHS[-1], -1))
        self.requires_grad_(False)

    def forward(self, crops: Tensor) -> Tensor:
        centred = (crops - self.means).contiguous(memory_format=torch.channels_last)
        # Pooling first gives the same result as rectifying first, on a quarter of the values.
        features = functional.max_pool2d(self.stem(centred), 3, 2).relu_()
        return self.blocks(features).mean((2, 3)) @ self.projection


class _Convolution(nn.Conv2d):
    """The same convolution. On a CPU it picks quicker kernels than torch does for one face or a few."""

    bias: nn.Parameter

    def forward(self, features: Tensor) -> Tensor:
        if not (features.is_cpu and features.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
            return super().forward(features)
        side, stride, margin = self.kernel_size[0], self.stride[0], int(self.padding[0])
        if features[:, 0].numel() > FEW_POSITIONS * stride**2:
            return torch.mkldnn_convolution(
                features, self.weight, self.bias, (margin, margin), self.stride, (1, 1), 1
            )
        # oneDNN rearranges its filters on every call, which here would cost more than the sums. So the few
        # patches play the filters, and the weights, as they lie in memory, play a one-column image.
        padded = functional.pad(features.permute(0, 2, 3, 1), (0, 0, *[margin] * 4))
        patches = padded.unfold(1, side, stride).unfold(2, side, stride).permute(0, 1, 2, 4, 5, 3)
        image = self.weight.permute(0, 2, 3, 1).reshape(1, self.out_channels, 1, -1).permute(0, 3, 1, 2)
        filters = patches.reshape(-1, image.shape[1], 1, 1)
        sums = torch.mkldnn_convolution(image, filters, None, (0, 0), (1, 1), (1, 1), 1)
        return (sums.reshape(*patches.shape[:3], -1).contiguous() + self.bias).permute(0, 3, 1, 2)


class _Block(nn.Module):
    def __init__(self, first: nn.Conv2d, second: nn.Conv2d) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, features: Tensor) -> Tensor:
        branch = self.second(self.first(features).relu_())
        if self.first.stride == (1, 1):
            return branch.add_(features).relu_()
        # dlib adds tensors of different shapes by padding both with zeros.
        shortcut = functional.avg_pool2d(features, 2)
        rows, columns = (shortcut.shape[axis] - branch.shape[axis] for axis in (2, 3))
        branch = functional.pad(branch, (0, columns, 0, rows))
        branch[:, : shortcut.shape[1]] += shortcut
        return branch.relu_()


def _blocks(stream: "_Stream") -> Iterator[_Block]:
    for index, (before, width) in enumerate(zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)):
        stride = 2 if width != before or index == len(WIDTHS) - 1 else 1
        yield _Block(stream.convolution(before, width, 3, stride), stream.convolution(width, width, 3, 1))


class _Stream:
    """Reads layers, input first, from dlib's serialisation of this one network, whose checksum is known.

    A layer is its name and then its parameters. An integer is a byte that holds its length, then its bytes.
    A tensor is a version, four sizes, and little-endian floats.
    """

    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def convolution(self, inputs: int, outputs: int, side: int, stride: int) -> nn.Conv2d:
        self._seek(b"con_4")
        filters, bias = self._tensor().split([outputs * inputs * side * side, outputs])
        self._seek(b"affine_")
        gain, shift = self._tensor().chunk(2)
        # On the meta device, because initialising real weights would draw from the global generator.
        layer = _Convolution(inputs, outputs, side, stride, padding=side // 2 * (stride == 1), device="meta")
        weight = filters.view(layer.weight.shape) * gain.view(-1, 1, 1, 1)
        layer.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        layer.bias = nn.Parameter(bias * gain + shift)
        return layer

    def projection(self) -> Tensor:
        self._seek(b"fc_2")
        self._integer(), self._integer()  # The numbers of outputs and inputs.
        return self._tensor()

    def _seek(self, name: bytes) -> None:
        self.position = self.content.index(name, self.position) + len(name)

    def _integer(self) -> int:
        start = self.position + 1
        self.position = start + self.content[self.position]
        return int.from_bytes(self.content[start : self.position], "little")

    def _tensor(self) -> Tensor:
        _version, *shape = (self._integer() for _ in range(5))
        values = np.frombuffer(self.content, "<f4", math.prod(shape), self.position)
        self.position += values.nbytes
        return torch.from_numpy(values.astype(np.float32))
