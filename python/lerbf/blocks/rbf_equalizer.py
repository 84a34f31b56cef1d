"""Blocks over `RbfEqualizer`."""

from __future__ import annotations

import numpy as np

from lerbf.blocks.equalizer import EqualizerBlock
from lerbf.receivers import RbfEqualizer


class _RbfEqualizerBlock(EqualizerBlock):
    equalizer_type = RbfEqualizer
    receiver: RbfEqualizer

    def set_step(self, step: float | None) -> None:
        self._tune(step=step)

    def set_decay(self, decay: float | None) -> None:
        self._tune(decay=decay)

    def set_rho(self, rho: float | None) -> None:
        self._tune(rho=rho)

    def _tune(self, **settings: float | None) -> None:
        with self.guard:
            self.receiver.tune(**settings)


class rbf_equalizer_ff(_RbfEqualizerBlock):
    sample_type = np.float32


class rbf_equalizer_cc(_RbfEqualizerBlock):
    sample_type = np.complex64
