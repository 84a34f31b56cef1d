"""The equalizer that searches whole sequences."""

from __future__ import annotations

import numpy as np

from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.detector import Detector
from lerbf.receivers.equalizer import Equalizer
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.trellis_detector import TrellisDetector


class SequenceEqualizer(Equalizer):
    """Sequence estimation over centers fitted to the preamble. It puts out decided points.

    `options` are those of `Receiver`.

    >>> sent = np.random.default_rng(0).choice([-1.0, 1.0], 1000)
    >>> received = 50 * np.convolve(sent, [0.4, 0.8, 0.4]) + 7
    >>> symbols = SequenceEqualizer([-1, 1], sent[:128]).receive(received)
    >>> bool((symbols[128:1000] == sent[128:]).all())
    True
    """

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        return TrellisDetector(
            samples,
            front,
            fit,
            known,
            self.constellation,
            is_network=False,
            soft_output=self.soft_output,
            payload_length=self.payload_length,
        )
