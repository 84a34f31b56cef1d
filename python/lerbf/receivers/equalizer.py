"""What the equalizers share: their arguments, and the start from a preamble or from none."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.receivers.channel_fit import ChannelFit, acquire
from lerbf.receivers.detector import Detector
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import Preamble
from lerbf.receivers.receiver import Receiver
from lerbf.receivers.samples import SampleBuffer

MAX_SPS = 8


class Equalizer(Receiver):
    """A receiver for one user's symbols, at 1 to 8 samples each. Subclasses add `_detector`."""

    def __init__(
        self, constellation: Any, training_sequence: ArrayLike, sps: int = 1, **options: Any
    ) -> None:
        training = checks.finite_array("training_sequence", training_sequence)
        super().__init__(constellation, training, checks.integer("sps", sps, 1, MAX_SPS), **options)
        self._preamble = Preamble(self.constellation.unit_points[self.training])

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        """Go on from the symbols `known`, with `front` at the next one's first tap."""
        raise NotImplementedError

    def _train(self, samples: SampleBuffer, tag: int) -> Detector:
        front, fit = acquire(samples, tag, self._preamble, self.sps)
        return self._detector(samples, tag, front, fit, self.training)
