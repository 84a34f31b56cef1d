"""The RBF network as the detector of a burst."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from lerbf.kernels.window import LEAD, PROGRESS, Window, detect_windows
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN, Detector, NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.network.fitted import DEFAULT_CENTERS, network_for
from lerbf.receivers.network.loops import connect_loops
from lerbf.receivers.network.model import WindowModel, real_alphabet
from lerbf.receivers.network.options import NetworkOptions
from lerbf.receivers.network.paper import plain_network_for, train_plain
from lerbf.receivers.network.shape import WindowShape
from lerbf.receivers.network.view import View
from lerbf.receivers.samples import SampleBuffer

PAGE = 1024  # symbols kept for a new fit
_RUNS = {"fitted": 128, "paper": 32}  # symbols to an update
_PLAIN_CAUTION = 1 / 16  # at its full step, a plain network learns its own errors
_REVIEW_WORK = 1 << 20  # products between reviews, to make their cost small
_LONGEST_REVIEW, _LONGEST_CLOCKED_REVIEW = 32 * PAGE, 4 * PAGE
_LOST = 0.1  # the estimated error rate from which decisions teach nothing
_NOISE_SNR_DB = 7  # decisions on noise alone explain less of it
_POWER_CHANGE = 4  # a factor, beyond which the centers no longer describe the samples


class WindowDetector(Detector):
    """Decides each symbol from one window of samples, and learns from its decisions.

    LER moves the centers, widths and weights. The projection and the feedback ahead of them are
    fitted again, to the last `PAGE` decisions, whenever samples crowd in on the boundary. A
    subclass supplies that fit. `page` holds the preamble, and `front` stands at the last row of the
    payload's first window. If it sets `is_provisional`, the first page is fitted in any case.
    """

    budget = DEFAULT_CENTERS

    def __init__(
        self,
        front: FrontEnd,
        constellation: Constellation,
        shape: WindowShape,
        options: NetworkOptions,
        page: np.ndarray,
        model: WindowModel,
    ) -> None:
        self.front, self.constellation, self.shape = front, constellation, shape
        self.num_centers, self.start = options.num_centers, options.start
        self.settings = dict(options.settings)
        self.points = real_alphabet(constellation.points, shape.parts).astype(np.float32, order="C")
        self.page = np.zeros((len(page), LEAD + PAGE), np.float32)
        self.offsets = shape.offsets(LEAD + PAGE)
        self.progress: np.ndarray = np.array((LEAD, 0, 0, 0, 0), PROGRESS)
        self._interval, self._is_varied, self._usual_closeness = PAGE, True, 0.0
        self._is_heard = True
        self.guard = np.empty((0, 0), np.float32)
        self._adopt(model, page)
        self.page[:, :LEAD] = page[:, -LEAD:]
        self.is_provisional = False

    def _refit(self) -> WindowModel:
        """Fit the full page, or raise `NoPreamble`."""
        raise NotImplementedError

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        front, count = self.front, len(symbols)
        window = Window(
            self.progress, self.page, self.offsets, self.points, self.probes, self.guard
        )
        self.network.rule["run"] = _RUNS[self.start]
        detect_windows(
            self.network.arrays, window, front.state, front.bank, samples.data, samples.origin,
            symbols.view(np.float32).reshape(count, -1), llrs.reshape(count, llrs.shape[-1]), learn,
        )  # fmt: skip

    def tune(self, settings: dict[str, Any]) -> None:
        """Use these settings of the rule, and for the others the network's own."""
        self.settings = dict(settings)
        self.network.tune(**{**self._defaults, **settings})
        if self.start == "paper":
            self.network.rule["step"] *= _PLAIN_CAUTION

    def symbols_to_review(self) -> int:
        return self._interval

    def review(self, samples: SampleBuffer, learn: bool) -> None:
        rule, decided = self.network.rule, self.page[-self.shape.parts :, -128:]
        learned = int(self.progress["learned"])
        self.error_rate = float(self.progress["doubt"]) / self._interval
        latest = samples.values(self.front.sample - RUN * self.front.sps, self.front.sample)
        self._is_varied = bool((decided != decided[:, -1:]).any() and (latest != latest[0]).any())
        self._is_heard = self._hears_signal()
        closeness, usual = float(rule["closeness"]) / max(learned, 1), self._usual_closeness
        self.progress["doubt"] = rule["closeness"] = self.progress["learned"] = 0
        self._interval = min(2 * self._interval, self._longest_interval())
        if not (learn and learned and self.start == "fitted"):
            return
        # A few centers are always short of ideal, and with no feedback LER can mend all there is.
        slack = 0.02 if self.num_centers and not self.shape.num_feedback else 0.003
        is_usual = closeness < 1.4 * usual + 2 * (usual / learned) ** 0.5 + slack
        if is_usual and not self.is_provisional:
            # After a bad spell, what counts as usual comes slowly down again.
            self._usual_closeness += min(closeness - usual, 0) * self._interval / (1 << 22)
            return
        self._usual_closeness = closeness
        if self.is_locked():
            with contextlib.suppress(NoPreamble, np.linalg.LinAlgError):
                self._adopt(self._refit(), self.page)
                # A sudden change may have come within the page, so the next is fitted as well.
                if not self.is_provisional and closeness > 3 * usual + 0.1:
                    self.is_provisional = True
                    return
        self.is_provisional = False

    def arrival(self) -> float | None:
        if not self.front.resamples:
            return None
        state = self.front.state
        early = self.shape.delay - self.shape.length // 2
        return float(state["sample"] + state["fraction"] - early * state["sps"])

    def is_locked(self) -> bool:
        return self._is_varied and self._is_heard and self.error_rate < _LOST

    def status(self) -> dict[str, Any]:
        self._view.measure_channel(self.shape, self.page[:, LEAD : self.progress["column"]])
        status = self._view.status(self.network, self.shape, self.front)
        return {**status, **self.front.status(), "error_rate": self.error_rate}

    def _adopt(self, model: WindowModel, page: np.ndarray) -> None:
        """Start a network on this model, and see how it does on the page that was fitted."""
        windows, symbols = self.shape.windows(page), self.shape.contents(page[:, LEAD:])[1]
        points, count = self.constellation, self.num_centers
        if self.start == "paper":
            network = plain_network_for(
                model, windows, symbols, points, count, self.settings["rule"]
            )
        else:
            network = network_for(model, points, count, self.budget)
        self.network = network
        self._defaults = {name: float(network.rule[name]) for name in ("step", "decay", "rho")}
        if self.start == "paper":
            network.tune(**self.settings)
            train_plain(network, windows, symbols)
        self.tune(self.settings)
        self._view = View(network, self.shape, page[:, LEAD:])
        self.probes = connect_loops(network, self.shape, page, self.front.resamples)

        margins = network.margins(windows[-PAGE:], symbols[-PAGE:])
        self._usual_closeness = float(np.exp(-0.5 * (margins / network.rule["rho"]) ** 2).mean())
        odds = np.abs(margins) * (1 if network.rule["normalized"] else network.rule["sharpness"])
        self.error_rate = float(np.mean(1 - np.tanh(odds / 2)) / 2)
        self._interval, self._power = PAGE, _power(page[: -self.shape.parts, LEAD:])

    def _hears_signal(self) -> bool:
        """Noise far from the centers, or amid them, gives sure decisions, unless guarded."""
        power = _power(self.page[: -self.shape.parts, -256:])
        if not (self.guard.size or 1 / _POWER_CHANGE < power / self._power < _POWER_CHANGE):
            self._view.measure_channel(self.shape, self.page[:, LEAD:])
            if self._view.snr_db < _NOISE_SNR_DB:
                return False
        self._power = power
        return True

    def _longest_interval(self) -> int:
        work = self.network.nodes.size * (4 if self.shape.num_feedback else 1)
        longest = _LONGEST_CLOCKED_REVIEW if self.front.resamples else _LONGEST_REVIEW
        return min(max(_REVIEW_WORK // work // PAGE, 4) * PAGE, longest)


def _power(rows: np.ndarray) -> float:
    return float(np.mean(rows**2)) + 1e-30
