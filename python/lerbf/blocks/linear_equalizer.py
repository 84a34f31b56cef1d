"""Blocks over `LinearEqualizer`."""

from __future__ import annotations

import numpy as np

from lerbf.blocks.equalizer import EqualizerBlock
from lerbf.receivers import LinearEqualizer


class _LinearEqualizerBlock(EqualizerBlock):
    equalizer_type = LinearEqualizer
    receiver: LinearEqualizer

    def set_step(self, step: float | None) -> None:
        with self.guard:
            self.receiver.tune(step, self.receiver.rho)

    def set_rho(self, rho: float | None) -> None:
        with self.guard:
            self.receiver.tune(self.receiver.step, rho)


class linear_equalizer_ff(_LinearEqualizerBlock):
    sample_type = np.float32


class linear_equalizer_cc(_LinearEqualizerBlock):
    sample_type = np.complex64
