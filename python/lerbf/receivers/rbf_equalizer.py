"""The least-error-rate radial basis function equalizer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.detector import Detector
from lerbf.receivers.equalizer import Equalizer
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.trellis_detector import TrellisDetector

# For the network whose centers are tied to the channel. Its margin, and so rho, is in nats.
_TIED_STEP, _TIED_RHO = 0.02, 1.5


class RbfEqualizer(Equalizer):
    """A Gaussian RBF network with decision feedback. It puts out posterior means.

    `step` and `rho` are those of the LER rule. `options` are those of `Receiver`.
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        sps: int = 1,
        *,
        step: float | None = None,
        rho: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(constellation, training_sequence, sps, **options)
        self.step = None if step is None else checks.number("step", step, 0, 1)
        self.rho = None if rho is None else checks.number("rho", rho, 0.2, 20)

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        detector = TrellisDetector(
            samples,
            front,
            fit,
            known,
            self.constellation,
            is_network=True,
            soft_output=self.soft_output,
        )
        detector.ler = (_TIED_STEP if self.step is None else self.step, self.rho or _TIED_RHO)
        return detector
