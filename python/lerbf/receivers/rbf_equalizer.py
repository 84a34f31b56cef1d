"""The least-error-rate radial basis function equalizer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.detector import Detector
from lerbf.receivers.equalizer import Equalizer
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.network.detector import WindowDetector
from lerbf.receivers.network.equalizer import WindowEqualizer, find_interferer
from lerbf.receivers.network.options import NetworkOptions
from lerbf.receivers.network.sizes import WindowSizes
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.trellis_detector import TrellisDetector

# For the network whose centers are tied to the channel. Its margin, and so rho, is in nats.
_TIED_STEP, _TIED_RHO = 0.02, 1.5


class RbfEqualizer(Equalizer):
    """A Gaussian RBF network with decision feedback. It puts out posterior means.

    By default its centers are tied to a model of the channel. The paper's free network takes over
    if the preamble shows a co-channel interferer, or if any of these is given:

    - `num_taps`, the window in samples, and `num_feedback`, the decisions fed back;
    - `delay`, in symbols from the tag, which must then be just where the first one begins;
    - `num_centers`, the most that it may have;
    - `start="paper"`, `rule="lms"`, or a `decay` of the step.

    `step` and `rho` are those of the LER rule, in either. `options` are those of `Receiver`.
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        sps: int = 1,
        *,
        num_taps: int | None = None,
        num_feedback: int | None = None,
        delay: int | None = None,
        num_centers: int | None = None,
        start: str = "fitted",
        rule: str = "ler",
        step: float | None = None,
        decay: float | None = None,
        rho: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(constellation, training_sequence, sps, **options)
        self._sizes = WindowSizes(num_taps, delay, num_feedback, self.sps)
        self._network = NetworkOptions(
            self.constellation, self.training, num_centers, start, rule, step, decay, rho
        )

    def tune(self, **settings: float | None) -> None:
        """Change `step`, `decay` or `rho`, now and for later bursts. None is the default."""
        self._network.tune(settings)
        if isinstance(self.detector, WindowDetector):
            self.detector.tune(self._network.settings)
        elif isinstance(self.detector, TrellisDetector):
            self._tune_tied(self.detector)

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        is_free = not (self._sizes.are_defaults and self._network.are_defaults)
        interferer = None if is_free else find_interferer(fit, self.constellation)
        if is_free or interferer:
            return WindowEqualizer(
                front, fit, self.constellation, self._sizes, self._network, interferer
            )
        detector = TrellisDetector(
            samples,
            front,
            fit,
            known,
            self.constellation,
            is_network=True,
            soft_output=self.soft_output,
            payload_length=self.payload_length,
        )
        self._tune_tied(detector)
        return detector

    def _tune_tied(self, detector: TrellisDetector) -> None:
        settings = self._network.settings
        detector.ler = (min(settings.get("step", _TIED_STEP), 1), settings.get("rho", _TIED_RHO))
