"""The block around `SignalSource`."""

from __future__ import annotations

import numpy as np

from lerbf.blocks.base import Block
from lerbf.testbed.signals import SignalSource


class signal_source_f(Block):
    """A signal to predict: "ar4", "nonlinear" or "henon"."""

    def __init__(self, signal: str = "ar4", *, seed: int = 0) -> None:
        source = SignalSource(signal, seed=seed)
        super().__init__([], [np.float32])
        self.source, self._seed = source, seed
        self.accept_commands({"signal": self.set_signal})

    def set_signal(self, signal: str) -> None:
        """Change to the start of another signal."""
        with self.guard:
            self.source = SignalSource(signal, seed=self._seed)

    def process(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        outputs[0][:] = self.source.generate(len(outputs[0]))
