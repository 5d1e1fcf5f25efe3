"""`gazesim track --init faces`: the face tracker as the driver of a run."""

from typing import Any

from torch import Tensor

from gazesim.data.video import VideoFrame
from gazesim.faces.reading.tracks import FaceTracker
from gazesim.tracking.session import TIME_DECIMALS, SideTable
from gazesim.tracking.tracker import TrackResult


class FaceDriver:
    """Follows every face. A face that leaves and comes back is a new target."""

    most_targets = 1

    def __init__(self, faces: FaceTracker) -> None:
        self.tracker, self.faces = faces.tracker, faces
        self.names: dict[int, str] = {}
        self.poses = SideTable(("frame", "time", "target", "yaw", "pitch", "roll"), [])
        self.tables = {"faces.csv": self.poses}

    def step(self, frame: VideoFrame) -> tuple[TrackResult, Tensor] | None:
        found = self.faces.step(frame.pixels, frame.time)
        for target, pose in zip(found.sightings.targets.tolist(), found.sightings.pose.tolist(), strict=True):
            degrees = (round(angle, 1) for angle in pose)
            self.poses.rows.append((frame.index, round(frame.time, TIME_DECIMALS), target, *degrees))
        return None if found.result is None else (found.result, found.targets)

    def state(self, frame: int) -> Any:
        return self.faces.state()

    def restore(self, state: Any, frame: int) -> None:
        self.faces.restore(state)
