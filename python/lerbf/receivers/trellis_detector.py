"""The detector of both equalizers: it searches a fitted model, tracks it, and refits it."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from lerbf.receivers import quality
from lerbf.receivers.channel_fit import MARGIN, ChannelFit, fit_channel
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN, Detector, NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import MAX_TAPS, Preamble
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.trellis_model import design_trellis
from lerbf.receivers.trellis_state import TrellisState

_FIRST_REVIEW, _REVIEW = 1024, 4096
_LONGEST_FIT = 1 << 17  # symbols that one fit serves at most


class TrellisDetector(Detector):
    """Goes on from the symbols `known`, to which `fit` was made and after which `front` stands."""

    def __init__(
        self,
        samples: SampleBuffer,
        front: FrontEnd,
        fit: ChannelFit,
        known: np.ndarray,
        constellation: Constellation,
        *,
        is_network: bool,
        soft_output: bool,
    ) -> None:
        self.front = front
        self.constellation = constellation
        self.is_network = is_network
        self.soft_output = soft_output
        self.ler = (0.0, 1.0)  # the step, and rho in nats
        self._symbols = 0
        self._start(samples, fit, known, 0)
        self._refit_at = _FIRST_REVIEW

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        self.state.tracker["ler_step"], self.state.tracker["rho"] = self.ler
        self.state.run(self.front, samples, symbols, llrs, learn)
        self._symbols += len(symbols)

    def symbols_to_review(self) -> int:
        return _REVIEW if self._symbols else _FIRST_REVIEW

    def review(self, samples: SampleBuffer, learn: bool) -> None:
        """Refit now and then, and at once when tracking alone has not kept up."""
        noise, signal = self._levels()
        has_changed = not (
            0.6 < noise / self._fit_noise < 1.4 and 0.5 < signal / self._fit_signal < 2
        )
        if learn and (has_changed or self._symbols >= self._refit_at) and self.is_locked():
            self._refit_at = self._symbols + min(16 * self._symbols, _LONGEST_FIT)
            # A payload that is too regular to fit leaves the model as it is.
            with contextlib.suppress(NoPreamble, ValueError):
                self._refit(samples)

    def arrival(self) -> float:
        return self.front.sample + (self._peak - RUN) * self.front.sps

    def is_locked(self) -> bool:
        noise, signal = self._levels()
        is_clear = quality.is_signal(signal / noise, self.constellation, self.state.seen.shape[0])
        return is_clear and float(self.state.tracker["held"]) < 0.5

    def status(self) -> dict[str, Any]:
        noise, signal = self._levels()
        change = (signal / noise) / (self._fit_signal / self._fit_noise)
        rate = quality.error_rate(self.state.target, noise, self.constellation)
        return {
            "snr_db": 10 * math.log10(self._fit_snr * change + 1e-10),
            "error_rate": rate if self.is_locked() else 1 - 1 / len(self.constellation),
            "channel": self._channel,
            "curved": self._curved,
            "num_centers": self.state.table.shape[1],
            **self.front.status(),
        }

    def _levels(self) -> tuple[float, float]:
        return float(self.state.tracker["noise"]), float(self.state.tracker["signal"])

    def _start(self, samples: SampleBuffer, fit: ChannelFit, known: np.ndarray, shift: int) -> None:
        """Design the model, and search one run ahead, from `shift` symbols past the front end."""
        model = design_trellis(fit, self.constellation, self.is_network)
        self.state = TrellisState(
            model,
            self.constellation,
            known,
            is_network=self.is_network,
            soft_output=self.soft_output,
        )
        self._peak = model.filter.lead + fit.peak  # in the window
        self._curved = model.curved
        self._channel = fit.taps.ravel() / (self.front.gain * self.constellation.rms)
        self._fit_noise, self._fit_signal = self._levels()
        self._fit_snr = fit.snr
        self.front.move(shift - model.filter.lead)
        symbols = np.empty((RUN, samples.parts), np.float32)
        llrs = np.empty((RUN, self.constellation.bits_per_symbol * self.soft_output), np.float32)
        self.state.run(self.front, samples, symbols, llrs, True)

    def _refit(self, samples: SampleBuffer) -> None:
        """Fit the latest decisions as if they were a long preamble, and start again from them."""
        decided, seen = self.state.recall(-_FIRST_REVIEW - RUN, 0)
        seen = seen[self._peak :]
        preamble = Preamble(
            self.constellation.unit_points[decided[MARGIN : len(seen) - MARGIN - 8]]
        )
        if preamble.width < MAX_TAPS:
            return
        scale = 1 / np.sqrt(np.vdot(seen, seen).real / seen.size)
        fit = fit_channel(scale * seen, preamble, tracked=True)
        self.front.state["gain"] *= scale
        self._start(samples, fit, decided[:-RUN], self._peak + fit.lag - RUN)
