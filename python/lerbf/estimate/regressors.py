"""What can be worked out from known symbols alone, once for all bursts."""

from __future__ import annotations

import numpy as np

from lerbf.signal.windows import lagged

MIN_TRAINING = 16
MAX_FITTED_TAPS = 32
_MIN_TAPS = 4
_SYMBOLS_A_TAP = 4
_MOST_ENHANCEMENT = 30  # of a tap's variance, over that with white symbols
_LEAST_UNLIKE_DC = 0.01  # the share of a constant that the lags must leave unexplained


class Regressors:
    """Known symbols, with the least-squares solutions for the channels that they can identify.

    The longest has `width` taps.
    """

    def __init__(self, symbols: np.ndarray) -> None:
        if len(symbols) < MIN_TRAINING:
            raise ValueError(
                f"training_sequence has {len(symbols)} symbols, too few to fit a channel: "
                f"it needs {MIN_TRAINING} at least, and 128 do well"
            )
        self.symbols = symbols
        self.centered = symbols - symbols.mean()
        self._solutions: list[tuple[np.ndarray, ...]] = [()] * (MAX_FITTED_TAPS + 1)
        self.width = min(len(symbols) // _SYMBOLS_A_TAP, MAX_FITTED_TAPS)
        while not self._identifies(self.width):
            if self.width == _MIN_TAPS:
                raise ValueError(
                    "training_sequence cannot identify a channel, because it is constant or "
                    "repeats within a few symbols: use a pseudo-random one"
                )
            self.width = max(self.width * 3 // 4, _MIN_TAPS)

    def __len__(self) -> int:
        return len(self.symbols)

    def for_taps(self, count: int) -> tuple[np.ndarray, ...]:
        """The lagged symbols, their pseudo-inverse, and each tap's variance in unit noise."""
        if not self._solutions[count]:
            matrix = lagged(self.symbols, count)
            adjoint = matrix.conj().T
            inverse = np.linalg.inv(adjoint @ matrix + 1e-9 * len(matrix) * np.eye(count))
            self._solutions[count] = matrix, inverse @ adjoint, inverse.diagonal().real.copy()
        return self._solutions[count]

    def _identifies(self, count: int) -> bool:
        """Whether the lags can be told from each other, and from DC."""
        matrix, solver, variances = self.for_taps(count)
        unlike_dc = 1 - (matrix.sum(0) @ solver.sum(1)).real / len(matrix)
        return bool(
            variances.max() * len(matrix) < _MOST_ENHANCEMENT and unlike_dc > _LEAST_UNLIKE_DC
        )
