"""The recent past of a receiver's input."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.front_end import copy_undamaged
from lerbf.storage import Part

MAX_APPEND = 1 << 17


class SampleBuffer(Part):
    """The latest samples, and `history` before them, with damaged ones made zero.

    `data[0]` is the sample `origin` of the stream, and the samples before its start are zeros.
    """

    def __init__(self, parts: int, history: int) -> None:
        self.origin = -history
        self.end = 0
        self._history = history
        self._store = np.zeros((history, parts), np.float32)
        self._damaged_at = np.empty(0, np.int64)
        self._damaged_before = 0

    @property
    def data(self) -> np.ndarray:
        """As the kernels take it: one row a sample, one column if real and two if complex."""
        return self._store[: self.end - self.origin]

    @property
    def parts(self) -> int:
        return self._store.shape[1]

    def values(self, first: int, last: int) -> np.ndarray:
        """A real or complex view of the samples from `first` up to `last`."""
        rows = self.data[first - self.origin : last - self.origin]
        return (rows.view(np.complex64) if self.parts == 2 else rows)[:, 0]

    def append(self, samples: np.ndarray) -> None:
        if len(self._damaged_at):
            self._forget_damage_positions(self.end)
        if self.end - self.origin + len(samples) > len(self._store):
            self._make_room(len(samples))
        given = samples.view(np.float32)
        fresh = self._store[self.end - self.origin :][: len(samples)]
        if copy_undamaged(given, fresh.ravel()):
            self._damaged_at = self.end + np.flatnonzero(
                (fresh != given.reshape(fresh.shape)).any(1)
            )
        self.end += len(samples)

    def take_damage(self, before: int) -> int:
        """How many samples ahead of `before` were damaged, since the last call."""
        if len(self._damaged_at):
            self._forget_damage_positions(before)
        count, self._damaged_before = self._damaged_before, 0
        return count

    def _forget_damage_positions(self, before: int) -> None:
        count = int(np.searchsorted(self._damaged_at, before))
        self._damaged_before += count
        self._damaged_at = self._damaged_at[count:]

    def _make_room(self, count: int) -> None:
        kept = self.data[-self._history :]
        if self._history + count > len(self._store):
            # Room for a second history keeps the copying linear when chunks are small.
            self._store = np.zeros((2 * self._history + count, self.parts), np.float32)
        self._store[: self._history] = kept
        self.origin = self.end - self._history
