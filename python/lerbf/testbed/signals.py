"""The three test signals of Hanna, Krcmar and Mandic's paper on error surfaces."""

from __future__ import annotations

import numpy as np

from lerbf import checks
from lerbf.kernels.signals import RECURSIONS, continue_signal
from lerbf.testbed.noise import NoiseSource
from lerbf.testbed.seeds import child_seed

SIGNALS = tuple(RECURSIONS)
_SETTLING = 256


class SignalSource:
    """A signal to predict, already in its steady state. The drive u is white, Gaussian and unit.

    - "ar4": y(k) = 1.79 y(k-1) - 1.85 y(k-2) + 1.27 y(k-3) - 0.41 y(k-4) + u(k)
    - "nonlinear": y(k) = y(k-1) / (1 + y(k-1)^2) + u(k)^3
    - "henon": y(k) = 1 - 1.4 y(k-1)^2 + 0.3 y(k-2), from a start that the seed picks

    >>> print(f"{SignalSource('ar4', seed=1).generate(100_000).std():.1f}")
    2.6
    """

    def __init__(self, signal: str = "ar4", *, seed: int = 0) -> None:
        self.signal = checks.choice("signal", signal, SIGNALS)
        self._drive = NoiseSource(seed=child_seed(seed, "signal"))
        # A start this near zero always reaches the Henon attractor.
        self._past = 0.02 * self._drive.generate(4).astype(float)
        self.generate(_SETTLING)

    def generate(self, count: int) -> np.ndarray:
        """The next `count` samples."""
        samples = self._drive.generate(count)
        continue_signal(SIGNALS.index(self.signal), self._past, samples)
        return samples
