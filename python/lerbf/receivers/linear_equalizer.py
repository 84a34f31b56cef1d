"""The linear equalizer, with the rules that the least-error-rate paper compares."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.kernels.linear import RULES
from lerbf.kernels.tracking import MAX_WINDOW
from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.detector import Detector
from lerbf.receivers.equalizer import Equalizer
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.linear_detector import LinearDetector
from lerbf.receivers.mmse import mmse_filter, noise_colour, wiener_span
from lerbf.receivers.samples import SampleBuffer


class LinearEqualizer(Equalizer):
    """A filter that starts as the fitted channel's Wiener filter, and adapts by `algorithm`.

    The rules are "lms", "rls", "lber", "amber" and "difference". `num_taps` counts samples, at one
    or two a symbol. `delay` is in symbols from an exact tag. `rho` is on the constellation's scale.
    None works each out from the preamble. `options` are those of `Receiver`.
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        sps: int = 1,
        *,
        algorithm: str = "lms",
        num_taps: int | None = None,
        delay: int | None = None,
        step: float | None = None,
        rho: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(constellation, training_sequence, sps, **options)
        self.algorithm = checks.choice("algorithm", algorithm, RULES)
        most = MAX_WINDOW * min(self.sps, 2)
        self.num_taps = checks.optional_integer("num_taps", num_taps, 1, most)
        self.delay = checks.optional_integer("delay", delay, 0, MAX_WINDOW - 1)
        self.step: float | None = None
        self.rho: float | None = None
        self.tune(step=step, rho=rho)

    def tune(self, **settings: float | None) -> None:
        """Change `step` or `rho`, now and for later bursts. None is the default."""
        scale, largest = self.constellation.rms, 0.1 if self.algorithm == "rls" else 1
        ranges = {"step": (0, largest), "rho": (1e-4 * scale, 100 * scale)}
        for name, value in settings.items():
            low, high = ranges[checks.choice("a setting", name, ranges)]
            setattr(self, name, None if value is None else checks.number(name, value, low, high))
        if isinstance(self.detector, LinearDetector):
            self.detector.tune(self.step, self.rho)

    def _detector(
        self, samples: SampleBuffer, tag: int, front: FrontEnd, fit: ChannelFit, known: np.ndarray
    ) -> Detector:
        colour = noise_colour(fit)
        size = -(-(self.num_taps or 0) // front.planes)
        if self.delay is None:
            lead, size = wiener_span(fit, colour, size)
        else:
            size = size or min(2 * self.delay + len(fit.taps), MAX_WINDOW)
            lead = fit.lag - self.delay + size - 1
        design = mmse_filter(fit.taps, fit.noise, colour, lead, range(size, size + 1), 0)
        num_taps = self.num_taps or design.taps.size
        detector = LinearDetector(front, fit, design, self.constellation, self.algorithm, num_taps)
        detector.tune(self.step, self.rho)
        detector.rehearse(samples, known)
        return detector
