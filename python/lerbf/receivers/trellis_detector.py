"""The detector of the RBF and sequence equalizers: it searches a model, tracks it, refits it."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from lerbf.receivers import quality
from lerbf.receivers.channel_fit import MARGIN, ChannelFit, fit_channel
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN, NoPreamble
from lerbf.receivers.fading import extrapolate
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import MAX_TAPS, Preamble
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.tracking_detector import TrackingDetector
from lerbf.receivers.trellis_model import design_trellis
from lerbf.receivers.trellis_state import TrellisState

_SHORTEST_FIT, _LONGEST_FIT = 256, 1 << 18  # symbols that one fit serves
_FIRST_REFIT = 1024  # and the most decisions that any refit rests on
_SYMBOLS_A_TAP = 48  # a preamble with this many needs no early refit
_TRACKABLE = 0.2  # relative change in the channel that is left to the kernel


class TrellisDetector(TrackingDetector):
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
        payload_length: int | None,
    ) -> None:
        super().__init__(front, constellation)
        self.is_network = is_network
        self.soft_output = soft_output
        self.payload_length = payload_length
        self._lifetime = _LONGEST_FIT
        self.ler = (0.0, 1.0)  # the step, and rho in nats
        self._known, self._symbols = len(known), 0
        self._start(samples, fit, known, 0)
        is_sound = len(known) >= _SYMBOLS_A_TAP * fit.taps.size and not self._curved
        self._refit_at = _FIRST_REFIT * (16 if is_sound else 1)

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        self.state.tracker["ler_step"], self.state.tracker["rho"] = self.ler
        self._search(samples, symbols, llrs, learn)
        self._symbols += len(symbols)

    def symbols_to_review(self) -> int:
        # Reviews start close together, to catch a fading channel before it is lost.
        return min(
            max(self._symbols, 2 * _SHORTEST_FIT),
            self._refit_at - self._symbols,
            super().symbols_to_review(),
        )

    def review(self, samples: SampleBuffer, learn: bool) -> None:
        """Refit now and then, and at once when tracking alone has not kept up."""
        noise, signal, *_ = self.levels.item()
        is_steady = 0.6 < noise / self._fit_noise < 1.4 and 0.5 < signal / self._fit_signal < 2
        # On a channel that stands still, the kernel's step falls as 1 / n.
        is_hurried = self.state.tracker["step"] > 0.03 + 2.5 * RUN / (self._known + self._symbols)
        is_due = self._symbols >= self._refit_at or self._has_gain_moved()
        if is_steady and not (is_due or is_hurried):
            return
        speed = 0.0
        # A refit to noise would only confirm itself, but a fade needs one most when lock is weak.
        is_fading = self._lifetime <= _FIRST_REFIT and self._is_clear(signal / noise)
        if learn and (is_fading or self.is_locked()):
            # A payload that is too regular to fit leaves the model as it is.
            with contextlib.suppress(NoPreamble, ValueError):
                speed = self._refit(samples)
        # A short fit can miss the fading, so the next may only be twice as far off.
        lifetime = int(_TRACKABLE / speed) if speed else 2 * self._lifetime
        self._lifetime = min(max(lifetime // RUN * RUN, _SHORTEST_FIT), _LONGEST_FIT)
        self._refit_at = self._symbols + min(self._lifetime, 16 * self._symbols)

    def is_locked(self) -> bool:
        """Stricter than the mere ratio of powers, which a search on coloured noise can reach."""
        noise, signal, *_ = self.levels.item()
        target = self.target()
        # An MMSE filter has already averaged over the spectrum.
        snr = 1 / noise - 1 if self._is_filtered else quality.spectral_snr(target, noise)
        is_loud_enough = bool(signal > 0.6 * np.vdot(target, target).real)
        return is_loud_enough and self._is_clear(snr)

    def target(self) -> np.ndarray:
        return self.state.target

    def status(self) -> dict[str, Any]:
        return {
            **super().status(),
            "curved": self._curved,
            "num_centers": self.state.table.shape[1],
        }

    def _start(self, samples: SampleBuffer, fit: ChannelFit, known: np.ndarray, shift: int) -> None:
        """Design the model, and search one run ahead, from `shift` symbols past the front end."""
        model = design_trellis(fit, self.constellation, self.is_network)
        design = model.filter
        self.state = TrellisState(
            model,
            self.constellation,
            known,
            is_network=self.is_network,
            soft_output=self.soft_output,
        )
        self._curved, self._is_filtered = model.curved, model.is_filtered
        self._fitted_at = self._symbols
        signal = float(np.vdot(design.target, design.target).real)
        self._adopt(fit, design.lead + fit.center - RUN, design.error, signal, design.timing_gain())
        self.front.move(shift - design.lead)
        symbols = np.empty((RUN, samples.parts), np.float32)
        llrs = np.empty((RUN, self.constellation.bits_per_symbol * self.soft_output), np.float32)
        self._search(samples, symbols, llrs, True)

    def _search(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        """Run the kernel, and stop short of the payload's end to see whether silence follows."""
        end = (self.payload_length or 0) - self._fitted_at
        to_go = end - int(self.state.tracker["count"])
        if end > 0 and 0 <= to_go < len(symbols):
            head = to_go - to_go % RUN
            self.state.run(self.front, samples, self.levels, symbols[:head], llrs[:head], learn)
            self.state.tracker["silence"] = end * self._is_silent_after(samples, to_go % RUN)
            symbols, llrs = symbols[head:], llrs[head:]
        self.state.run(self.front, samples, self.levels, symbols, llrs, learn)

    def _is_silent_after(self, samples: SampleBuffer, symbols: int) -> bool:
        """Counted from the next symbol to be searched. For on-off keying, silence is a symbol."""
        first = round(self.arrival()) + (RUN + symbols + 6) * self.front.sps
        power = samples.values(first, first + 16 * self.front.sps).astype(complex).var()
        return power * self.front.gain**2 < 0.4 and abs(self.constellation.unit_points.mean()) < 0.1

    def _refit(self, samples: SampleBuffer) -> float:
        """Start again from the latest decisions, as from a preamble. Return the channel's speed."""
        decided, seen = self.state.recall(min(self._symbols - self._fitted_at, _FIRST_REFIT) + RUN)
        center = round(self._center) + RUN
        count = len(decided) - max(RUN, center + 8)
        preamble = Preamble(self.constellation.unit_points[decided[:count]])
        if preamble.width < MAX_TAPS:
            raise NoPreamble("the decisions are too regular")
        scale = 1 / np.sqrt(np.vdot(seen, seen).real / seen.size + 1e-12)
        received = np.zeros((len(seen) + 3 * MARGIN, seen.shape[1]), seen.dtype)
        received[MARGIN:][: len(seen) - center] = scale * seen[center:]
        fit = fit_channel(received, preamble, tracked=True)
        speed = extrapolate(fit, len(decided) - count)
        step = float(self.state.tracker["step"])
        self.front.state["gain"] *= scale
        self._start(samples, fit, decided[:-RUN], center + fit.lag - RUN)
        self.state.tracker["step"] = max(step, self.state.tracker["step"])
        return speed
