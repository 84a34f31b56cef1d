"""What a `Receiver` asks of the detector that it trains for each burst."""

from __future__ import annotations

from typing import Any

import numpy as np

from lerbf.kernels.front_end import RUN
from lerbf.receivers.samples import SampleBuffer
from lerbf.storage import Part

__all__ = ["LATENCY", "MAX_LEAD", "RUN", "TAG_SLACK", "Detector", "NoPreamble"]

LATENCY = 127  # symbols from a tag in to the same tag out
TAG_SLACK = 12  # symbols that a tag may lie from the preamble's first
MAX_LEAD = 30  # symbols that a symbol may arrive later than the tag implies


class NoPreamble(Exception):
    """The samples at a tag do not hold the preamble. The text says why."""


class Detector(Part):
    """Decides the payload of one burst, from its first symbol on, in runs of `RUN` symbols.

    Its results must not depend on how many runs it is asked for at a time. For the run that starts
    with symbol j of the burst, preamble included, the samples up to the tag plus `LATENCY` + j
    symbols have arrived. Training counts as the payload's first run.
    """

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        """Fill `symbols`, whose length is a multiple of `RUN`, on the constellation's scale.

        Fill `llrs` too, unless its size is zero: log P(1) / P(0), with the bits on the last axis.
        """
        raise NotImplementedError

    def symbols_to_review(self) -> int:
        """How long to go, from training or from a review, to the next: a multiple of `RUN`."""
        return 1 << 15

    def review(self, samples: SampleBuffer, learn: bool) -> None:
        """Do the upkeep that is too rare for the kernel."""

    def arrival(self) -> float | None:
        """The sample at which the next symbol arrives, if this detector follows the sender's clock.

        The receiver then keeps that within `MAX_LEAD`, give or take 2, by dropping or adding
        output items at reviews, which must be close enough for that.
        """
        return None

    def is_locked(self) -> bool:
        raise NotImplementedError

    def status(self) -> dict[str, Any]:
        """At least `snr_db`, `error_rate`, `channel`, and the front end's status."""
        raise NotImplementedError
