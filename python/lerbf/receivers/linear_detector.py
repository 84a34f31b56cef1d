"""The linear equalizer's detector: the Wiener filter of a fit, adapted by one of five rules."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.front_end import join, split
from lerbf.kernels.linear import LINEAR, RULES, equalize_linear
from lerbf.kernels.tracking import MAX_WINDOW
from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.mmse import Filter
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.tracking_detector import TrackingDetector

_DECIDE = np.empty(0, np.uint8)


class LinearDetector(TrackingDetector):
    """Starts from `design`, of whose taps it keeps the last `num_taps`."""

    def __init__(
        self,
        front: FrontEnd,
        fit: ChannelFit,
        design: Filter,
        constellation: Constellation,
        rule: str,
        num_taps: int,
    ) -> None:
        super().__init__(front, constellation)
        parts, (window, planes) = 1 + np.iscomplexobj(design.taps), design.taps.shape
        gain, unused = max(1 - design.error, 0.05), design.taps.size - num_taps
        self._adopt(
            fit, design.lead + fit.center, design.error / gain, 1 / gain, design.timing_gain()
        )
        front.move(-design.lead)

        is_scale_free = rule not in ("lms", "rls")
        self.weights = np.zeros((parts, planes, MAX_WINDOW), np.float32)
        self.weights[..., :window] = split(design.taps.T / (gain if is_scale_free else 1), parts)
        self.weights[:, 0, :unused] = 0
        self.points = split(constellation.unit_points, parts)
        self.state: np.ndarray = np.array(
            (
                RULES.index(rule),
                window,
                unused,
                0,
                1,
                1 if is_scale_free else gain,
                constellation.rms,
            ),
            LINEAR,
        )
        self.inverse = np.empty((parts, 0, 0))
        if rule == "rls":
            covariance = design.covariance()[unused:, unused:] + 1e-3 * np.eye(num_taps)
            inverse = np.pad(np.linalg.inv(covariance) / len(fit.symbols), (unused, 0))
            self.inverse = np.array([inverse.real, inverse.imag][:parts], order="C")

    @property
    def taps(self) -> np.ndarray:
        """For conditioned samples, oldest first, with unit gain for the wanted symbol."""
        taps = join(self.weights[..., : int(self.state["window"])]).T.ravel()
        return taps[int(self.state["unused"]) :] / self.state["gain"]

    def tune(self, step: float | None, rho: float | None) -> None:
        """None picks what suits the filter's length and the noise that the fit found."""
        rule, deviation = (
            RULES[int(self.state["rule"])],
            (self._fit_noise / len(self.points)) ** 0.5,
        )
        size = self.weights.shape[1] * int(self.state["window"])
        usual_rho = deviation * (0.7 if rule == "amber" else 1)
        usual_step = {"lms": 0.04 / size, "rls": min(0.04 / size, 0.002)}.get(rule)
        usual_step = usual_step or (0.03 * deviation / size) * (1 if rule == "amber" else deviation)
        self.state["step"] = usual_step if step is None else step
        self.state["rho"] = usual_rho if rho is None else rho / self.constellation.rms

    def rehearse(self, samples: SampleBuffer, known: np.ndarray) -> None:
        """Go back and run the rule over the symbols just before the front end."""
        known = np.ascontiguousarray(known[len(known) % RUN :], np.uint8)
        self.front.move(-len(known))
        symbols, llrs = (np.empty((len(known), width), np.float32) for width in (samples.parts, 0))
        self._run(samples, known, symbols, llrs, True)

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        self._run(samples, _DECIDE, symbols.view(np.float32).reshape(len(symbols), -1), llrs, learn)

    def review(self, samples: SampleBuffer, learn: bool) -> None:
        """Move a drift of the gain from the weights to the front end."""
        if learn and self._has_gain_moved() and self.is_locked():
            power, self.levels["input"] = float(self.levels["input"]), 1
            self.front.state["gain"] /= power**0.5
            self.weights *= power**0.5
            self.inverse *= power

    def target(self) -> np.ndarray:
        return np.ones(1, self._channel.dtype)

    def _run(
        self,
        samples: SampleBuffer,
        known: np.ndarray,
        symbols: np.ndarray,
        llrs: np.ndarray,
        learn: bool,
    ) -> None:
        equalize_linear(
            self.front.state, self.front.bank, samples.data, samples.origin, self.levels,
            self.state, self.weights, self.inverse, self.points, known, symbols, llrs, learn,
        )  # fmt: skip
