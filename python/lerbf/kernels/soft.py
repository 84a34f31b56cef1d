"""The soft output of every receiver. Its C++ twin is in lib/soft-inl.h."""

from __future__ import annotations

import numpy as np

_IMPOSSIBLE = 1e-30  # a probability that keeps the logarithm finite


def bit_ratios(posteriors: np.ndarray, bits: int) -> np.ndarray:
    """log P(1) / P(0) of each bit, from rows of the points' probabilities."""
    ones = np.arange(posteriors.shape[-1])[:, None] >> np.arange(bits)[::-1] & 1
    return np.log((posteriors @ ones + _IMPOSSIBLE) / (posteriors @ (1 - ones) + _IMPOSSIBLE))
