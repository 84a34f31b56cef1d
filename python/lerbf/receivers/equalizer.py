"""What the equalizers share: their arguments, and the start from a preamble or from none."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.receivers.blind import blind_decisions, check_blind
from lerbf.receivers.channel_fit import ChannelFit, acquire
from lerbf.receivers.detector import Detector, NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import Preamble
from lerbf.receivers.receiver import BLIND_SYMBOLS, Receiver
from lerbf.receivers.samples import SampleBuffer

MAX_SPS = 8


class Equalizer(Receiver):
    """A receiver for one user's symbols, at 1 to 8 samples each. Subclasses add `_detector`."""

    def __init__(
        self, constellation: Any, training_sequence: ArrayLike, sps: int = 1, **options: Any
    ) -> None:
        training = checks.finite_array("training_sequence", training_sequence)
        super().__init__(constellation, training, checks.integer("sps", sps, 1, MAX_SPS), **options)
        self._preamble = self._prepare(self.training) if len(training) else None
        if not self._preamble:
            check_blind(self.constellation)

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        """Go on from the symbols `known`, with `front` at the next one's first tap."""
        raise NotImplementedError

    def _train(self, samples: SampleBuffer, tag: int) -> Detector:
        known, preamble = self.training, self._preamble
        if not preamble:
            known = blind_decisions(samples, tag, BLIND_SYMBOLS, self.constellation, self.sps)
            try:
                preamble = self._prepare(known)
            except ValueError:
                raise NoPreamble("the symbols are too regular for a blind start") from None
        front, fit = acquire(samples, tag, preamble, self.sps)
        return self._detector(samples, tag, front, fit, known)

    def _prepare(self, known: np.ndarray) -> Preamble:
        return Preamble(self.constellation.unit_points[known])
