"""A gallery's faces, and a one-sided SVM-minus model of each person against their look-alikes.

As in section 6 of Wolf and Levy (2013), a model depends only on its person and a background, so it is fitted
before any probe is seen. The background is matched person by person: the faces of the nearest other people. A
change then touches only the few models whose neighbours it changes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.faces.deciding.metric import TURN, weighted_means
from gazesim.records import map_tensors
from gazesim.svm import fit_svm_minus

# People in a background, and faces of each: together about the paper's 250 background frames.
NEIGHBOURS, FACES_EACH = 16, 16
# A person's own faces in their model, at most.
OWN_FACES = 64
# Descriptor values gathered for one batch of models: 64 MB.
BATCH_VALUES = 2**24
# People whose distances to everybody are held at once.
SEARCH_ROWS = 1024


class Roster(NamedTuple):
    """P people with F faces in all, sorted by person."""

    features: Tensor  # [F, D]
    pose: Tensor  # [F, 3], in degrees
    owners: Tensor  # [F]: whose each face is
    neighbours: (
        Tensor  # [P, NEIGHBOURS]: who is in each background, in ascending order after any padding of -1
    )
    weight: Tensor  # [P, D]
    bias: Tensor  # [P]

    @classmethod
    def empty(cls, dimension: int) -> "Roster":
        """Nobody."""
        vectors, numbers = torch.zeros(0, dimension), torch.zeros(0, dtype=torch.long)
        return cls(vectors, torch.zeros(0, 3), numbers, numbers.view(0, NEIGHBOURS), vectors, torch.zeros(0))

    def to(self, device: torch.device) -> "Roster":
        """The roster on `device`."""
        return map_tensors(lambda tensor: tensor.to(device), self)

    def means(self) -> Tensor:
        """Each person's mean descriptor [P, D]."""
        return weighted_means(
            self.features, self.features.new_ones(len(self.owners)), self.owners, len(self.bias)
        )

    def add(self, features: Tensor, pose: Tensor, owners: Tensor) -> "Roster":
        """With more faces, whose `owners` [N] are people so far or the next numbers."""
        new = max(int(owners.max()) + 1 - len(self.bias), 0)
        faces = [torch.cat(pair) for pair in zip(self[:3], (features, pose, owners), strict=True)]
        order = faces[2].argsort(stable=True)
        models = (torch.cat([part, part.new_zeros(new, *part.shape[1:])]) for part in self[3:])
        grown = Roster(*(part[order] for part in faces), *models)
        everyone = torch.arange(len(grown.bias), device=owners.device)
        return grown._refit(torch.isin(everyone, owners), torch.isin(grown.neighbours, owners).any(-1))

    def remove(self, person: int) -> "Roster":
        """As if `person` had never been added. Later people move down by one."""
        others = torch.arange(len(self.bias), device=self.bias.device) != person
        features, pose, owners = (part[self.owners != person] for part in self[:3])
        neighbours, weight, bias = (part[others] for part in self[3:])
        owners, renumbered = (numbers - (numbers > person).long() for numbers in (owners, neighbours))
        stale = (neighbours == person).any(-1)
        return Roster(features, pose, owners, renumbered, weight, bias)._refit(torch.zeros_like(stale), stale)

    def _refit(self, changed: Tensor, stale: Tensor) -> "Roster":
        """Refit the people whose faces `changed` [P], the `stale` [P], and those with a new neighbour."""
        means, stale = self.means(), stale | changed
        if changed.any() and not stale.all():
            farthest = (means[self.neighbours] - means[:, None]).norm(dim=-1).amax(-1)
            nearest = torch.cat(
                [torch.cdist(part, means[changed]).amin(-1) for part in means.split(SEARCH_ROWS)]
            )
            stale |= (nearest < farthest) | (self.neighbours < 0).any(-1)
        rows = stale.nonzero()[:, 0]
        neighbours, weight, bias = (part.clone() for part in self[3:])
        if len(means) == 1:
            # With no background, the model agrees with any probe.
            return self._replace(neighbours=neighbours.fill_(-1), weight=weight.zero_(), bias=bias.fill_(1))
        size = max(BATCH_VALUES // ((OWN_FACES + NEIGHBOURS * FACES_EACH) * means.shape[1]), 1)
        for people in rows.split(min(size, SEARCH_ROWS)) if len(rows) else ():
            neighbours[people] = _nearest(means, people)
            weight[people], bias[people] = self._fit(people, neighbours[people])
        return self._replace(neighbours=neighbours, weight=weight, bias=bias)

    def _fit(self, people: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        own, other = self._faces_of(people[:, None], OWN_FACES), self._faces_of(neighbours, FACES_EACH)
        rows = torch.cat([own, other], 1)
        labels = torch.cat([torch.ones_like(own), -torch.ones_like(other)], 1)
        # Equal weight for both classes, or a person with one photograph would be outvoted by the background.
        shares = [(part >= 0) / (part >= 0).sum(1, keepdim=True) for part in (own, other)]
        weights = torch.cat(shares, 1) * (NEIGHBOURS * FACES_EACH)
        model = fit_svm_minus(
            self.features[rows], labels, self.pose[rows] / TURN, mask=rows >= 0, sample_weight=weights
        )
        return model.weight, model.bias

    def _faces_of(self, people: Tensor, most: int) -> Tensor:
        """Rows [B, N] of up to `most` evenly spaced faces of each of `people` [B, K], padded with -1."""
        start = torch.searchsorted(self.owners, people.contiguous())[..., None]
        count = torch.searchsorted(self.owners, people.contiguous(), right=True)[..., None] - start
        taken = count.clamp(max=most)
        steps = torch.arange(int(taken.max()), device=people.device)
        return torch.where(steps < taken, start + steps * count // taken.clamp(min=1), -1).flatten(1)


def _nearest(means: Tensor, people: Tensor) -> Tensor:
    distances = torch.cdist(means[people], means).scatter_(1, people[:, None], torch.inf)
    found = distances.topk(min(NEIGHBOURS, len(means) - 1), largest=False).indices.sort().values
    return torch.nn.functional.pad(found, (NEIGHBOURS - found.shape[1], 0), value=-1)
