"""The dear look: SAM 2.1 (Ravi et al. 2024) on one window for each target, with a memory of earlier looks.

`transformers` loops over objects and keeps every frame's output. This calls its encoder, memory attention,
decoder and memory encoder directly, so that all targets are one batch and the memory has a fixed size.
"""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from gazesim.data.frames import Frames
from gazesim.data.windows import cut_each
from gazesim.errors import InputError
from gazesim.lowlevel import has_fast_bfloat16
from gazesim.records import pick
from gazesim.settings import Part, setting, weights

MODEL, REVISION = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
FILES = ["config.json", "model.safetensors"]
# ImageNet's, as SAM 2 was trained, on the scale from 0 to 255.
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Memories(NamedTuple):
    """The first look, and then the latest, oldest first."""

    maps: Tensor  # [B, M, T, 64], float16: each of T places with its share of the mask
    pointers: Tensor  # [B, P, 256]: what the object was

    def added(self, latest: "Memories") -> "Memories":
        """With one more look, and without the oldest but the first."""
        pairs = zip(self, latest, strict=True)
        return Memories(*(torch.cat([own[:, :1], own[:, 2:], new], 1) for own, new in pairs))


class Look(NamedTuple):
    """H hypotheses about each of B windows."""

    masks: Tensor  # [B, H, S / 4, S / 4], logits
    quality: Tensor  # [B, H]: the overlap that the network expects of each
    presence: Tensor  # [B]: the chance that the target is in the window
    tokens: Tensor  # [B, H, 256]
    features: Tensor  # [B, 256, S / 16, S / 16]


class Segmenter(Part):
    """Segments windows. The network is frozen, so trackers share it and saved states leave it out."""

    source: nn.Module | str | Path | None = weights(
        None, "A folder with SAM 2's files; null to download them."
    )
    size: int = setting(320, "Pixels across a window, as the network sees it; a multiple of 32.", 64, 1024)
    recent: int = setting(2, "Looks that are remembered in full, besides the first.", 1, 6)
    pointers: int = setting(4, "Looks of which a summary is remembered, besides the first.", 1, 15)

    def setup(self) -> None:
        if self.size % 32:
            raise InputError(f"Segmenter's size must be a multiple of 32, not {self.size}.")
        if find_spec("transformers") is None:
            raise InputError('The preset deep needs its extra: pip install "gazesim[deep]".')
        self.normal = nn.Buffer(torch.tensor([MEAN, DEVIATION])[..., None, None], persistent=False)

    @property
    def network(self) -> Any:
        """The `Sam2VideoModel`, loaded on first use."""
        if isinstance(self.source, nn.Module):
            there = next(self.source.parameters()).device == self.normal.device
            return self.source if there else self.source.to(self.normal.device)
        return load_network(
            Path(self.source) if self.source else find_weights(), self.size, self.normal.device
        )

    def prompt(self, frames: Frames, windows: Tensor, corners: Tensor) -> Look:
        """What lies between `corners` [B, 2, 2], in the own coordinates of `windows` [B, 5]."""
        network, (levels, _) = self.network, self._encode(frames, windows)
        points = ((corners + 1) * self.size / 2)[:, None]
        labels = torch.arange(2, 4, device=points.device).expand(len(points), 1, 2)
        prompted = levels[-1] + network.no_memory_embedding.view(-1, 1, 1)
        one, several = (self._decode(levels, prompted, points, labels, many) for many in (False, True))
        masks, quality, tokens = (torch.cat([one[at], several[at]], 1) for at in (0, 1, 3))
        return Look(masks, quality, torch.ones_like(one.presence), tokens, one.features)

    def forward(self, frames: Frames, windows: Tensor, memories: Memories) -> Look:
        """Where the remembered targets are in `windows` [B, 5]."""
        network, (levels, places) = self.network, self._encode(frames, windows)
        top = levels[-1]
        count, width = len(top), memories.maps.shape[-1]
        tokens = torch.cat([memories.maps.flatten(1, 2), memories.pointers.view(count, -1, width)], 1)
        attended = network.memory_attention(
            top.flatten(2).permute(2, 0, 1),
            tokens.to(top.dtype).transpose(0, 1),
            places,
            self._memory_places(top)[:, None].expand(-1, count, -1),
            memories.pointers[0].numel() // width,
        )
        nowhere = top.new_zeros(count, 1, 1, 2)
        return self._decode(
            levels, attended[0].mT.reshape_as(top), nowhere, -1 + nowhere[..., 0].long(), True
        )

    def remember(self, look: Look, chosen: Tensor) -> Memories:
        """One memory of each window, with the hypothesis `chosen` [B] of `look` as the target."""
        network = self.network
        mask = interpolate(pick(look.masks, chosen)[:, None], self.size, mode="bilinear").sigmoid()
        mask = mask * network.config.sigmoid_scale_for_mem_enc + network.config.sigmoid_bias_for_mem_enc
        maps = network.memory_encoder(look.features, mask.to(look.features.dtype))[0]
        pointer = network.object_pointer_proj(pick(look.tokens, chosen))
        return Memories(maps.flatten(2).mT[:, None].half(), pointer[:, None].half())

    def first_memories(self, look: Look, chosen: Tensor) -> Memories:
        """Memories that are full of one look."""
        # A soft mask tells the network that the object is ambiguous, and it then follows a part of it.
        maps, pointers = self.remember(look._replace(masks=look.masks * 1000), chosen)
        return Memories(maps.repeat(1, 1 + self.recent, 1, 1), pointers.repeat(1, 1 + self.pointers, 1))

    def _encode(self, frames: Frames, windows: Tensor) -> tuple[list[Tensor], Tensor]:
        """Three maps [B, C, G, G] of `windows`, finest first, and the coarsest's places [T, B, C]."""
        network, pixels = self.network, 255 * cut_each(frames, windows, self.size)
        seen = network.get_image_features(((pixels - self.normal[0]) / self.normal[1]).to(network.dtype))
        pairs = zip(seen.fpn_hidden_states, network.backbone_feature_sizes, strict=True)
        return [own.permute(1, 2, 0).unflatten(2, size) for own, size in pairs], seen.fpn_position_encoding[
            -1
        ]

    def _decode(self, levels: list[Tensor], top: Tensor, points: Tensor, labels: Tensor, many: bool) -> Look:
        network = self.network
        sparse, dense = network.prompt_encoder(points, labels, None, None)
        places = network.get_image_wide_positional_embeddings().expand(len(top), -1, -1, -1)
        masks, quality, tokens, presence = network.mask_decoder(top, places, sparse, dense, many, levels[:-1])
        presence = presence.flatten().float().sigmoid()
        return Look(masks[:, 0].float(), quality[:, 0].float(), presence, tokens[:, 0], levels[-1])

    def _memory_places(self, top: Tensor) -> Tensor:
        """Where and when [tokens, 64] each token of the memories was seen. Time is counted in looks."""
        network = self.network
        places = network.memory_encoder.position_encoding(top[:1].shape, top.device, top.dtype)
        # SAM 2's last embedding is for the look that was prompted.
        ages = network.memory_temporal_positional_encoding[[-1, *reversed(range(self.recent))], 0]
        maps = (places.flatten(2).mT + ages).flatten(0, 1)
        span, half = network.config.max_object_pointers_in_encoder - 1, top.shape[1] // 2
        since = torch.tensor([span, *range(self.pointers, 0, -1)], device=top.device)[:, None] / span
        angles = since / 10_000 ** (torch.arange(half, device=top.device) // 2 * 2 / half)
        waves = torch.cat([angles.sin(), angles.cos()], -1).to(top.dtype)
        pointers = network.temporal_positional_encoding_projection_layer(waves)
        return torch.cat([maps, pointers.repeat_interleave(top.shape[1] // maps.shape[1], 0)])


def find_weights() -> Path:
    """The folder of SAM 2's files: under `GAZESIM_MODELS`, or else from the Hugging Face hub."""
    if models := os.environ.get("GAZESIM_MODELS"):
        for name in (Path(MODEL).name, MODEL, "."):
            if all(Path(models, name, file).expanduser().is_file() for file in FILES):
                return Path(models, name).expanduser()
    return _download()


@cache
def _download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path([hf_hub_download(MODEL, file, revision=REVISION) for file in FILES][-1]).parent
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"Cannot download {MODEL} ({type(error).__name__}). Put {' and '.join(FILES)} from "
            f"huggingface.co/{MODEL} in a folder and set GAZESIM_MODELS to that folder."
        ) from error


def resized(config: Any, size: int) -> Any:
    """A `Sam2VideoConfig` for pictures of `size` pixels across."""
    config.image_size = config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_config.image_size = [size, size]
    config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [size // 16] * 2
    return config


@cache
def load_network(folder: Path, size: int, device: torch.device) -> Any:
    """The network in `folder`, for pictures of `size` pixels across, in bfloat16 where that is faster."""
    from transformers import Sam2VideoConfig, Sam2VideoModel
    from transformers.utils import logging

    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise InputError(f"{folder} lacks SAM 2's {' and '.join(missing)}.")
    dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        with torch.inference_mode(False), torch.random.fork_rng([]):
            config = resized(Sam2VideoConfig.from_pretrained(folder), size)
            network: Any = Sam2VideoModel.from_pretrained(
                folder, config=config, dtype=dtype, use_kernels=False
            )
            return network.to(device).eval().requires_grad_(False)
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
