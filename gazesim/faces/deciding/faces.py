"""Described faces and whose they are: what a gallery stores, and what a background is made of."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.faces.reading.grouping import spread
from gazesim.records import map_tensors, take_rows, to_device
from gazesim.similarity import Clips

NOBODY = -1


class Faces(NamedTuple):
    """F faces."""

    features: Tensor  # [F, D]
    pose: Tensor  # [F, 3], in degrees
    people: Tensor  # [F]: each one's person, from 0, or `NOBODY` for an average of many

    @classmethod
    def of(cls, clips: Clips, people: Tensor) -> "Faces":
        """The faces of `clips` of the `people` [C], in order of person."""
        return cls(clips.features, pose_of(clips), people[clips.owner]).by_person()

    def joined(self, others: "Faces") -> "Faces":
        """These and `others`."""
        return map_tensors(lambda *both: torch.cat(both), self, others)

    def by_person(self) -> "Faces":
        """The same faces in order of person."""
        return take_rows(self, self.people.argsort(stable=True))

    def thinned(self, most: int) -> "Faces":
        """At most so many, evenly spaced."""
        return take_rows(self, spread(torch.arange(len(self.people), device=self.people.device), most))

    def to(self, device: torch.device) -> "Faces":
        """The faces on `device`."""
        return to_device(self, device)

    def clips(self, most: int = 128) -> Clips:
        """One clip of each person, in order, with at most so many evenly spaced faces."""
        faces = self.by_person()
        whole = Clips(faces.features, faces.people.unique(return_counts=True)[1])
        strides = -(-whole.lengths // most)
        places = torch.arange(len(whole.owner), device=strides.device) - whole.starts[whole.owner]
        kept = places % strides[whole.owner] == 0
        return Clips(faces.features[kept], whole.owner[kept].bincount(), faces.pose[kept])


def pose_of(clips: Clips) -> Tensor:
    """Yaw, pitch and roll [T, 3]. An angle that the clips lack counts as frontal."""
    pose = clips.features[:, :0] if clips.pose is None else clips.pose
    return pad(pose, (0, 3 - pose.shape[1]))
