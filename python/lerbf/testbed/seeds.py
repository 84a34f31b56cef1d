"""From a user's seed to the keys of random streams."""

from __future__ import annotations

import hashlib

import numpy as np

from lerbf import checks


def stream_key(seed: int, purpose: str) -> np.ndarray:
    """A key for the random kernels. Any whole number is a seed, and purposes are independent."""
    text = f"{purpose} {checks.integer('seed', seed):x}"
    return np.frombuffer(hashlib.sha256(text.encode()).digest()[:16], "<u4").astype(np.uint32)


def child_seed(seed: int, purpose: str) -> int:
    """The seed of a part that must be independent of whatever else uses `seed`."""
    return int.from_bytes(stream_key(seed, purpose).tobytes(), "big")
