"""Which symbols of a burst are known, and what that means to a detector."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lerbf.kernels.tuner import split
from lerbf.signal.constellation import Constellation

_RULED_OUT = 1e6  # nats: more than any samples can outweigh


class Priors(NamedTuple):
    """What is known of the symbols from `first` on, where the payload's first is number 0.

    `costs[symbol, point]` is in nats. A known value need not be a point: it stands as the nearest
    one, and `offsets[part, symbol]` has the rest. Silence is the known value zero.
    """

    first: int
    costs: np.ndarray
    offsets: np.ndarray


def known_priors(first: int, values: np.ndarray, points: np.ndarray, parts: int) -> Priors:
    """For symbols that are certain to have these values."""
    labels = np.abs(values[:, None] - points).argmin(1)
    costs = np.full((len(values), len(points)), _RULED_OUT, np.float32)
    costs[np.arange(len(values)), labels] = 0
    return Priors(first, costs, split(values - points[labels], parts))


class Frame:
    """A preamble of points, or one row of them a user, then `payload_length` unknown symbols."""

    def __init__(self, constellation: Constellation, labels: np.ndarray) -> None:
        self.labels = labels.astype(np.uint8)
        self.symbols = constellation.points[labels]
        self.unit_symbols = constellation.unit_points[labels]

    def __len__(self) -> int:
        return self.labels.shape[-1]
