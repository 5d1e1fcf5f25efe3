"""The tracker: its step, its slots, and loss and recovery."""

from gazesim.tracking.loss import LossRule
from gazesim.tracking.tracker import Tracker, TrackResult

__all__ = ["LossRule", "TrackResult", "Tracker"]
