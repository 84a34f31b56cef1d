"""One burst's output: whole runs from its detector, cut to the items that are due."""

from __future__ import annotations

import numpy as np

from lerbf.receivers.detector import LATENCY, MAX_LEAD, RUN, Detector
from lerbf.receivers.samples import SampleBuffer
from lerbf.storage import Part

_CLOCK_SLACK = 6  # symbols that the sender's clock may gain or lose before the output slips


class Burst(Part):
    """Draws items from `detector`, the first of them at the output item `item`."""

    def __init__(self, detector: Detector, item: int, sps: int, payload_length: int | None) -> None:
        self.detector = detector
        self.locked = detector.is_locked()
        self.drift = 0  # symbols by which the output has come early since the tag
        self.end = None if payload_length is None else item + payload_length
        self.review_at = item + detector.symbols_to_review()
        self._sps = sps
        self._first_lead = self._lead(item)
        self._spare: tuple[np.ndarray, ...] = ()
        self._to_drop = 0

    def fill(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        """Write the next items, which must not go past `review_at`."""
        while len(symbols):
            if self._spare:
                count = min(len(symbols), len(self._spare[0]))
                symbols[:count], llrs[:count] = (part[:count] for part in self._spare)
                self._drop_spare(count)
            elif len(symbols) >= RUN and not self._to_drop:
                count = len(symbols) - len(symbols) % RUN
                self.detector.detect(samples, symbols[:count], llrs[:count], learn)
            else:
                count = 0
                self._spare = _blank(RUN, symbols, llrs)
                self.detector.detect(samples, self._spare[0], self._spare[1], learn)
                self._drop_spare(self._to_drop)
                self._to_drop = 0
            symbols, llrs = symbols[count:], llrs[count:]

    def review(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> int:
        """Review the detector. Return how many items are now added, or dropped if negative."""
        self.detector.review(samples, learn)
        lead = self._lead(self.review_at)
        drift = round(lead - self._first_lead)
        slip = drift - min(
            max(drift, -_CLOCK_SLACK), _CLOCK_SLACK, int(MAX_LEAD - self._first_lead)
        )
        slip = max(slip, 1 - RUN)
        if slip > 0:
            self._spare = _blank(slip, symbols, llrs)
        self._to_drop = max(-slip, 0)
        self.drift = drift - slip
        self.review_at += self.detector.symbols_to_review() + slip
        if self.end is not None:
            self.end += max(slip, 0)
        return slip

    def _lead(self, item: int) -> float:
        """How many symbols later than its place in the output implies the next one arrives."""
        arrival = self.detector.arrival()
        return 0.0 if arrival is None else arrival / self._sps - (item - LATENCY)

    def _drop_spare(self, count: int) -> None:
        more = count < len(self._spare[0])
        self._spare = tuple(part[count:] for part in self._spare) if more else ()


def _blank(count: int, symbols: np.ndarray, llrs: np.ndarray) -> tuple[np.ndarray, ...]:
    return (
        np.zeros((count, *symbols.shape[1:]), symbols.dtype),
        np.zeros((count, *llrs.shape[1:]), llrs.dtype),
    )
