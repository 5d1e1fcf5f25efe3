"""Stored files: written whole or not at all, as safetensors with a kind, a format version and a checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gazesim.errors import InputError

SHIPPED_WEIGHTS = Path(__file__).parent.parent / "weights"
# How the name of a temporary file begins, as a pattern.
UNFINISHED = "." + "[0-9a-f]" * 32


@contextmanager
def naming(path: Path, temporary: Path | None = None) -> Iterator[None]:
    """Inside, a failure to write, such as a full disk, names `path` if it names no file or `temporary`."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename) in ("None", "<none>", str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def replacing(path: str | Path, private: bool = False) -> Iterator[Path]:
    """A temporary path that replaces `path` when the block succeeds. Until then `path` is untouched.

    A `private` file is never readable by anyone but its owner.
    """
    path = Path(path).resolve()
    temporary = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        with naming(path, temporary):
            if private:
                temporary.touch(0o600)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if path.exists() and not private:
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(path: Path) -> None:
    """Delete what killed runs of `replacing` left beside `path`. Nobody else may be writing there."""
    for temporary in path.resolve().parent.glob(UNFINISHED + path.suffix):
        temporary.unlink()


def write_json(path: str | Path, content: Any) -> None:
    """Write `content` as indented JSON."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_tensors(
    path: str | Path,
    kind: str,
    tensors: Mapping[str, Tensor],
    settings: Any = None,
    version: int = 1,
    private: bool = False,
) -> None:
    """Store `tensors` and the JSON value `settings` in that `version` of a `kind` such as "gallery"."""
    # Copies, because safetensors refuses tensors that share memory.
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps(settings)
    metadata = {"kind": kind, "format": str(version), "settings": text, "crc": _checksum(own, text)}
    with replacing(path, private) as temporary:
        temporary.write_bytes(save(own, metadata))


def load_tensors(path: str | Path, kind: str, version: int = 1) -> tuple[dict[str, Tensor], Any]:
    """The tensors, on the CPU, and the settings that `save_tensors` stored, in `version` or earlier."""
    if not Path(path).is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a gazesim {kind} file ({error}).") from error
    if metadata.get("kind") != kind:
        raise InputError(
            f"{path} is not a gazesim {kind} file: it holds {metadata.get('kind', 'other data')}."
        )
    if metadata.get("format") not in [str(known + 1) for known in range(version)]:
        raise InputError(f"{path} has format version {metadata.get('format')}: upgrade gazesim to open it.")
    if metadata.get("crc") != _checksum(tensors, metadata.get("settings", "")):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return tensors, json.loads(metadata["settings"])


def _checksum(tensors: Mapping[str, Tensor], settings: str) -> str:
    crc = zlib.crc32(settings.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.numpy().tobytes(), crc)
    return str(crc)
