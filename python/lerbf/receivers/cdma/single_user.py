"""The detector of one user, who knows only their own preamble."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lerbf import checks
from lerbf.kernels.front_end import steer
from lerbf.receivers import quality
from lerbf.receivers.cdma.preambles import Preambles
from lerbf.receivers.cdma.user_window import UserWindow, acquire_user
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN, Detector
from lerbf.receivers.samples import SampleBuffer
from lerbf.storage import Part


class SingleUserTrainer(Part):
    """Checks the options once, and trains a detector for each burst."""

    def __init__(
        self,
        constellation: Constellation,
        preamble: Preambles,
        *,
        num_centers: int | None = None,
        rho: float | None = None,
        step: float | None = None,
        decay: float | None = None,
    ) -> None:
        self.constellation, self.preamble = constellation, preamble
        self.num_centers = num_centers and checks.integer("num_centers", num_centers, 2)
        self.rho = rho and checks.positive("rho", rho)
        self.step = step and checks.number("step", step, 0)
        self.decay = decay and checks.number("decay", decay, 0, 1)

    def train(self, samples: SampleBuffer, tag: int) -> Detector:
        return LinearUserDetector(acquire_user(samples, tag, self.preamble), self.constellation)


class LinearUserDetector(Detector):
    """The linear filter of least square error on the preamble, scaled to be unbiased."""

    def __init__(self, user: UserWindow, constellation: Constellation) -> None:
        self.front, self.constellation = user.front, constellation
        adjoint, (rows, chips) = user.received.conj().T, user.received.shape
        covariance = adjoint @ user.received + 1e-3 * chips * np.eye(chips)
        weights = np.linalg.solve(covariance, adjoint @ user.symbols)
        energy = np.vdot(user.symbols, user.symbols).real
        self._channel = user.symbols.conj() @ user.received / energy
        self._weights = weights / (self._channel @ weights)
        errors = user.received @ self._weights - user.symbols
        self._noise = float(np.vdot(errors, errors).real) / max(rows - chips, 1) + 1e-6

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        points = self.constellation.unit_points
        labels = self.constellation.bits(np.arange(len(points)))
        for first in range(0, len(symbols), RUN):
            run = self.front.read(samples, RUN) @ self._weights
            symbols[first : first + RUN] = run * self.constellation.rms
            distances = np.abs(run[:, None] - points) ** 2
            if llrs.size:
                zero, one = (
                    np.where(labels == bit, distances[..., None], np.inf).min(1) for bit in (0, 1)
                )
                llrs[first : first + RUN] = (zero - one) * samples.parts / (2 * self._noise)
            self._noise += (distances.min(1).mean() + 1e-6 - self._noise) / 32
            steer(self.front.state, np.vdot(points[distances.argmin(1)], run).imag / RUN, 0, 0)
            self.front.move(RUN)

    def is_locked(self) -> bool:
        return quality.is_signal(
            1 / self._noise, self.constellation, np.iscomplexobj(self._weights)
        )

    def status(self) -> dict[str, Any]:
        return {
            "snr_db": -10 * math.log10(self._noise),
            "error_rate": quality.error_rate(
                np.ones(1, self._weights.dtype), self._noise, self.constellation
            ),
            "channel": self._channel / self.front.gain,
            **self.front.status(),
        }
