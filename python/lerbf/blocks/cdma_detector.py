"""Blocks over `CdmaDetector`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf.blocks.receiver import NetworkBlock
from lerbf.receivers.cdma import CdmaDetector


class _CdmaDetectorBlock(NetworkBlock):
    """Chips in, and a symbol or a vector of them out. `options` are those of `CdmaDetector`."""

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        training_start_tag: str,
        spreading_factor: int,
        **options: Any,
    ) -> None:
        detector = CdmaDetector(
            constellation, training_sequence, spreading_factor, dtype=self.sample_type, **options
        )
        super().__init__(detector, training_start_tag)


class cdma_detector_ff(_CdmaDetectorBlock):
    sample_type = np.float32


class cdma_detector_cc(_CdmaDetectorBlock):
    sample_type = np.complex64
