"""Sorting the faces of one clip into people, and thinning them."""

import math

import torch
from torch import Tensor


def spread(rows: Tensor, most: int) -> Tensor:
    """At most `most` of `rows`, evenly spaced, with the first and the last."""
    if len(rows) <= most:
        return rows
    return rows[torch.linspace(0, len(rows) - 1, most, device=rows.device).round().long()]


def group_by_person(features: Tensor, targets: Tensor, frames: Tensor, reach: float) -> Tensor:
    """A person's number [N], from 0, for each of N faces in order of time, with `features` [N, D].

    A face joins the nearest person within `reach` who is not already in its frame (`frames` [N]).
    It stays with the person of its track (`targets` [N]) while that one is near enough, so that look-alikes
    do not mix, and leaves when a cut or the tracker has put another face in its place.
    """
    values = features.cpu()
    sums, counts = torch.zeros_like(values), torch.zeros(len(values), 1)
    last_frame, person_of, people, known = torch.full((len(values),), -1), dict[int, int](), [], 0
    for value, target, frame in zip(values, targets.tolist(), frames.tolist(), strict=True):
        distances = (sums[:known] / counts[:known] - value).norm(dim=-1)
        near = (distances <= reach) & (last_frame[:known] != frame)
        if target in person_of and near[person_of[target]]:
            person = person_of[target]
        elif near.any():
            person = int(distances.masked_fill(~near, math.inf).argmin())
        else:
            person, known = known, known + 1
        sums[person] += value
        counts[person] += 1
        last_frame[person], person_of[target] = frame, person
        people.append(person)
    return torch.tensor(people, device=features.device)
