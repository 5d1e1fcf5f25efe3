"""gazesim as a tracker of the got10k toolkit, which must be installed: `pip install got10k six`."""

from typing import Any

import got10k.trackers
import numpy as np

from gazesim.tracking.tracker import Tracker


class Got10kTracker(got10k.trackers.Tracker):
    """Give it to an experiment's `run`. `first_pixel` is 1 where boxes count from 1, as OTB's do."""

    def __init__(self, tracker: Tracker | None = None, name: str = "gazesim", first_pixel: int = 0) -> None:
        # The same seed gives the same boxes, so the toolkit need not repeat a sequence.
        super().__init__(name, is_deterministic=True)
        self.tracker = tracker or Tracker()
        self.origin = first_pixel * np.array([1.0, 1, 0, 0])

    def init(self, image: Any, box: Any) -> None:
        self.tracker.init(image, box - self.origin)

    def update(self, image: Any) -> np.ndarray:
        return self.tracker.update(image).boxes[0].cpu().numpy() + self.origin
