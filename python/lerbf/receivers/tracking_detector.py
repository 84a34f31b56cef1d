"""What the detectors behind a tracked filter share: their levels, lock and status."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lerbf.kernels.front_end import CLIP
from lerbf.kernels.tracking import LEVELS
from lerbf.receivers import quality
from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import Detector
from lerbf.receivers.front_end import FrontEnd


class TrackingDetector(Detector):
    """A subclass calls `_adopt` with each fit, and passes `front` and `levels` to its kernel."""

    def __init__(self, front: FrontEnd, constellation: Constellation) -> None:
        self.front = front
        self.constellation = constellation

    def target(self) -> np.ndarray:
        """What the latest symbols add to the filter's output, newest first."""
        raise NotImplementedError

    def symbols_to_review(self) -> int:
        return 4096 if abs(self.front.state["clock"]) > 1e-4 else 8192

    def arrival(self) -> float:
        return self.front.sample + self._center * self.front.sps

    def is_locked(self) -> bool:
        noise, signal, *_ = self.levels.item()
        return self._is_clear(signal / noise)

    def status(self) -> dict[str, Any]:
        noise, signal, *_ = self.levels.item()
        rate = 1 - 1 / len(self.constellation)
        if self.is_locked():
            rate = min(quality.error_rate(self.target(), noise, self.constellation), rate)
        change = (signal / noise) / (self._fit_signal / self._fit_noise)
        return {
            "snr_db": 10 * math.log10(self._fit_snr * change + 1e-10),
            "error_rate": rate,
            "channel": self._channel,
            **self.front.status(),
        }

    def _is_clear(self, snr: float) -> bool:
        _, _, held, power, *_ = self.levels.item()
        is_signal = quality.is_signal(snr, self.constellation, np.iscomplexobj(self._channel))
        # Samples that are all clipped look like perfect symbols.
        return is_signal and held < 0.5 and power < (CLIP / 2) ** 2

    def _has_gain_moved(self) -> bool:
        return not 0.25 < self.levels["input"] < 3

    def _adopt(
        self, fit: ChannelFit, center: float, noise: float, signal: float, timing_gain: float
    ) -> None:
        """The next output's symbol arrives `center` symbols past the front end."""
        tolerance = (self.constellation.spacing / self.constellation.rms) ** 2 / 4
        self.levels: np.ndarray = np.array((noise, signal, 0, 1, tolerance, timing_gain), LEVELS)
        self._center = center
        self._channel = fit.taps.ravel() / (self.front.gain * self.constellation.rms)
        self._fit_noise, self._fit_signal, self._fit_snr = noise, signal, fit.snr
