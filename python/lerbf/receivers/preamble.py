"""What can be worked out from known symbols alone, once for all bursts."""

from __future__ import annotations

import numpy as np

from lerbf.storage import Part

MIN_TRAINING = 16
MAX_TAPS = 32
_MIN_TAPS = 4


def lagged(values: np.ndarray, count: int) -> np.ndarray:
    """Rows of `count` consecutive values, newest first: the regressors of a convolution.

    >>> lagged(np.arange(4), 3)
    array([[2, 1, 0],
           [3, 2, 1]])
    """
    return values[np.arange(count - 1, len(values))[:, None] - np.arange(count)]


class Preamble(Part):
    """Known symbols, with the inverse that fits the longest channel that they can identify."""

    def __init__(self, symbols: np.ndarray) -> None:
        if len(symbols) < MIN_TRAINING:
            raise ValueError(
                f"training_sequence has {len(symbols)} symbols, too few to fit a channel: "
                f"it needs {MIN_TRAINING} at least, and 128 do well"
            )
        self.symbols = symbols
        self.width = min(len(symbols) // 4, MAX_TAPS)
        while not self._invert():
            if self.width == _MIN_TAPS:
                raise ValueError(
                    "training_sequence cannot identify a channel, because it is constant or "
                    "repeats within a few symbols: use a pseudo-random one"
                )
            self.width = max(self.width * 3 // 4, _MIN_TAPS)

    def __len__(self) -> int:
        return len(self.symbols)

    def _invert(self) -> bool:
        """Say whether the lags can be told from each other, and from DC."""
        self.regressors = lagged(self.symbols, self.width)
        rows = len(self.regressors)
        gram = self.regressors.conj().T @ self.regressors
        self.inverse = np.linalg.inv(gram + 1e-9 * rows * np.eye(self.width))
        sums = self.regressors.sum(0)
        unlike_dc = 1 - (sums @ self.inverse @ sums.conj()).real / rows
        return bool(self.inverse.diagonal().real.max() * rows < 30 and unlike_dc > 0.01)
