"""The blocks around `NoiseSource`."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from lerbf.blocks.base import Block
from lerbf.testbed.noise import NoiseSource


class _NoiseSourceBlock(Block):
    """Gaussian or impulsive noise. The options are those of `NoiseSource`."""

    sample_type: ClassVar[type]

    def __init__(self, variance: float = 1.0, **options: Any) -> None:
        source = NoiseSource(variance, dtype=self.sample_type, **options)
        super().__init__([], [self.sample_type])
        self.source = source
        self.accept_commands({"variance": self.set_variance})

    def set_variance(self, variance: float) -> None:
        with self.guard:
            self.source.set_variance(variance)

    def set_impulses(self, probability: float, power_db: float) -> None:
        with self.guard:
            self.source.set_impulses(probability, power_db)

    def process(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        outputs[0].view(np.uint8).fill(0)
        self.source.add_to(outputs[0])


class noise_source_f(_NoiseSourceBlock):
    sample_type = np.float32


class noise_source_c(_NoiseSourceBlock):
    sample_type = np.complex64
