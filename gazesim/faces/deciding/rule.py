"""What a verdict is held to: a score, how strangers fare under it, and the rate at which they may pass."""

from pathlib import Path
from typing import NamedTuple

from gazesim.errors import InputError
from gazesim.faces.clips import FaceReader
from gazesim.faces.deciding.calibration import Calibration
from gazesim.faces.deciding.scorer import check_score
from gazesim.faces.deciding.shipped import Shipped
from gazesim.faces.deciding.strangers import DEFAULT_RATE, Strangers, check_rate
from gazesim.faces.descriptors import FALSE_ACCEPT_RATE
from gazesim.similarity import MeanDistance, Similarity

# The deviation of strangers' plain distance on Pointing'04, as a share of a descriptor's own threshold.
PLAIN_SPREAD = 0.12


class Rule(NamedTuple):
    """`measured` is false under a threshold set by hand, where `strangers` and `far` are only assumed."""

    scorer: Similarity
    strangers: Strangers
    far: float
    method: str  # the score, in words
    measured: bool = True

    def threshold(self, people: int = 1) -> float:
        """The score that a stranger reaches, against any of so many `people`, at the rate `far`."""
        return self.strangers.threshold(self.far / people)

    def is_unsure(self, score: float, below: float = 1.0, above: float = 0.4) -> bool:
        """Whether `score` is within so many of the strangers' deviations `below` or `above` the threshold."""
        return -below < (score - self.threshold()) / self.strangers.deviation < above


def open_calibration(calibration: Calibration | str | Path | None, reader: FaceReader) -> Calibration | None:
    """`calibration`, loaded if it is a path, on the reader's device, and checked to fit its descriptor."""
    if calibration is None:
        return None
    opened = calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)
    if opened.signature is None:
        raise InputError("This calibration does not say which descriptor it is for: give `fit` a signature.")
    opened.signature.require(reader.signature, "The calibration" if opened is calibration else calibration)
    return opened.to(reader.device)


def choose_rule(
    reader: FaceReader, calibration: Calibration | None, far: float | None, score: str | None
) -> Rule:
    """The calibration's rule, or else the descriptor's own threshold, or else the shipped background's."""
    if far is not None:
        check_rate(far)
    if score is not None:
        check_score(score)
    if calibration:
        if score not in (None, own := calibration.scorer.score):
            raise InputError(f"The calibration is for score={own}: calibrate again with score={score}.")
        return Rule(calibration.scorer, calibration.strangers, far or calibration.far, calibration.method)
    name, threshold = reader.descriptor.name, reader.descriptor.threshold
    if threshold is not None:
        if far is not None or score not in (None, "distance"):
            raise InputError(
                f"The descriptor {name} has a fixed threshold, so it takes no --far or score. "
                "Leave out descriptor.threshold, or run `gazesim calibrate` with it and pass the file."
            )
        strangers = Strangers.through(threshold, FALSE_ACCEPT_RATE, -PLAIN_SPREAD * threshold)
        return Rule(MeanDistance(), strangers, FALSE_ACCEPT_RATE, "distance of means", measured=False)
    if (shipped := Shipped.find(reader.signature)) is None:
        raise InputError(
            f"The descriptor {name} has no threshold: "
            "run `gazesim calibrate` with it and pass the file, or set descriptor.threshold."
        )
    scorer = shipped.scorer(score).to(reader.device)
    return Rule(scorer, shipped.strangers[scorer.score], far or DEFAULT_RATE, scorer.method)
