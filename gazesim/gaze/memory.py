"""The rewards that a Gaussian process is conditioned on, in a table of W rows that never grows."""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.gaze.base import nearest


class Memory(NamedTuple):
    """Rows fill from the first. A row of n rewards has an n-th of the noise variance."""

    gazes: Tensor  # [B, W, 2]
    rewards: Tensor  # [B, W], the mean of the row's rewards
    counts: Tensor  # [B, W], 0 for an empty row
    times: Tensor  # [B, W], how many rewards came before the row's latest
    total: Tensor  # [B, 1], how many rewards there have been

    @classmethod
    def empty(cls, batch: int, rows: int, device: torch.device) -> "Memory":
        """A memory of no rewards."""
        floats = [torch.zeros(batch, rows, *tail, device=device) for tail in ((2,), (), ())]
        whole = [torch.zeros(batch, width, dtype=torch.long, device=device) for width in (rows, 1)]
        return cls(*floats, *whole)

    def replace_oldest(self, gaze: Tensor, reward: Tensor) -> "Memory":
        """Add `gaze` [B, 1, 2] and its `reward` [B, 1]. A full table forgets its oldest row."""
        row = self.total % self.counts.shape[1]
        return self._write(row, gaze, reward, torch.ones_like(reward))

    def pool_nearest(self, gaze: Tensor, reward: Tensor) -> "Memory":
        """Add `gaze` [B, 1, 2] and its `reward` [B, 1]. A full table averages them into the nearest row."""
        row = torch.where(self.total < self.counts.shape[1], self.total, nearest(gaze, self.gazes))
        old = self._take(row)
        count = old.counts + 1
        gaze = old.gazes + (gaze - old.gazes) / count.unsqueeze(2)
        return self._write(row, gaze, old.rewards + (reward - old.rewards) / count, count)

    def latest(self, rows: int) -> "Memory":
        """At most `rows` rows, the last written, and without those that are empty for every target."""
        rows = min(rows, max(int(self.total.max()), 1))
        if rows >= self.counts.shape[1]:
            return self
        return self._take(torch.where(self.counts > 0, self.times, -1).topk(rows).indices)

    def _take(self, rows: Tensor) -> "Memory":
        gazes = self.gazes.gather(1, rows.unsqueeze(2).expand(-1, -1, 2))
        columns = (column.gather(1, rows) for column in (self.rewards, self.counts, self.times))
        return Memory(gazes, *columns, self.total)  # type: ignore[call-arg]

    def _write(self, row: Tensor, gaze: Tensor, reward: Tensor, count: Tensor) -> "Memory":
        return Memory(
            self.gazes.scatter(1, row.unsqueeze(2).expand(-1, -1, 2), gaze),
            self.rewards.scatter(1, row, reward),
            self.counts.scatter(1, row, count),
            self.times.scatter(1, row, self.total),
            self.total + 1,
        )
