"""Deciding whether two clips show the same person."""

from pathlib import Path
from typing import NamedTuple

import torch

from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip, FaceReader, Source
from gazesim.faces.deciding.calibration import Calibration, as_clips


class Verdict(NamedTuple):
    """`same` is whether `score` reaches `threshold`. `a` and `b` hold the faces that were compared."""

    same: bool
    score: float
    threshold: float
    a: FaceClip
    b: FaceClip

    def __bool__(self) -> bool:
        # A tuple is always true, and `if verifier.verify(a, b):` must not accept everybody.
        return self.same


class Verifier:
    """Compares clips by the distance between their mean descriptors, or by a `calibration`'s score."""

    def __init__(
        self, calibration: Calibration | str | Path | None = None, reader: FaceReader | None = None
    ) -> None:
        self.reader = reader or FaceReader()
        self.calibration = open_calibration(calibration, self.reader)
        self.threshold = self.calibration.threshold if self.calibration else own_threshold(self.reader)

    def verify(self, a: Source | FaceClip, b: Source | FaceClip) -> Verdict:
        """The verdict on two clips. Raises `NoFaceError` if either shows no face that can be judged."""
        first, second = self.reader.read(a), self.reader.read(b)
        if self.calibration:
            pair = torch.tensor([[0, 1]], device=self.reader.device)
            score = float(self.calibration.score_pairs(as_clips([first, second]), pair))
        else:
            score = -float(torch.dist(first.features.mean(0), second.features.mean(0)))
        return Verdict(score >= self.threshold, score, self.threshold, first, second)


def open_calibration(calibration: Calibration | str | Path | None, reader: FaceReader) -> Calibration | None:
    """`calibration`, loaded if it is a path, on the reader's device, and checked to fit its descriptor."""
    if calibration is None:
        return None
    opened = calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)
    if opened.signature is None:
        raise InputError("This calibration does not say which descriptor it is for: give `fit` a signature.")
    opened.signature.require(reader.signature, "The calibration" if opened is calibration else calibration)
    return opened.to(reader.device)


def own_threshold(reader: FaceReader) -> float:
    """The threshold of the reader's descriptor, for use without a calibration."""
    if reader.descriptor.threshold is None:
        raise InputError(
            f"The descriptor {reader.descriptor.name} has no threshold: "
            "run `gazesim calibrate` with it and pass the file, or set descriptor.threshold."
        )
    return reader.descriptor.threshold
