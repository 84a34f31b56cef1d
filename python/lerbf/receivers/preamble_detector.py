"""Finding a known preamble in a stream whose gain, DC, channel and carrier are unknown."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.kernels.preamble import (
    FEW_SIGNS,
    MEAN_SYMBOLS,
    explain_preamble,
    screen_many_signs,
    screen_signs,
)
from lerbf.receivers.preamble_template import (
    filled_share,
    flattest_signs,
    last_sidelobe,
    one_user,
    unit_segments,
    upright,
)
from lerbf.storage import Saveable

FALSE_ALARM_RATE = 1e-8
MIN_SYMBOLS, MAX_SYMBOLS, MAX_SPS = 16, 1 << 16, 64

_SEGMENT = 256  # symbols over which the carrier may be taken to stand still
_MOST_SCREENED = 1 << 13  # chips
_MAX_STRIDE = 1024  # samples a symbol that the kernels take
_SIGN_LOSS = 0.6  # the share of a correlation's power that the screen sees
_ECHO_SYMBOLS = 16  # how long to wait for a stronger path
_PIECE = 1 << 16  # samples searched at a time


class PreambleDetector(Saveable):
    """Finds where each burst's preamble begins.

    At each start it asks what share of the preamble a short linear equalizer could make of the
    samples. For samples that have nothing to do with the preamble that share has a beta
    distribution, whatever their power, DC and colour, which sets the threshold.

    `false_alarm_rate` bounds the false detections a sample. The first chunk decides whether the
    stream is real or complex. A preamble is reported at most `latency` samples after its start.

    If `patient`, it waits a whole preamble for a better match, which doubles the latency.

    For CDMA, `training_sequence` is the preamble's chips, and `spreading_factor` must be given:
    data spread with the same codes resembles the preamble far more often than noise does.

    >>> rng = np.random.default_rng(0)
    >>> preamble, samples = rng.choice([-1, 1], 64), rng.normal(size=1000)
    >>> samples[300:364] += 3 * preamble
    >>> PreambleDetector(preamble).process(samples).tolist()
    [300]
    """

    def __init__(
        self,
        training_sequence: ArrayLike,
        sps: int = 1,
        *,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        spreading_factor: int = 1,
        patient: bool = False,
    ) -> None:
        self.sps = checks.integer("sps", sps, 1, MAX_SPS)
        symbols = checks.finite_array("training_sequence", training_sequence)
        checks.integer("the length of training_sequence", len(symbols), MIN_SYMBOLS, MAX_SYMBOLS)
        chips = checks.integer("spreading_factor", spreading_factor, 1, len(symbols) // MIN_SYMBOLS)
        self._code = np.ones(1, np.float32)
        self._stride = self.sps  # samples from one of the fitted symbols to the next
        if chips > 1 and chips * self.sps <= _MAX_STRIDE and (user := one_user(symbols, chips)):
            symbols, code = user
            self._code = np.kron(code, np.eye(1, self.sps, dtype=np.float32)[0])
            self._stride, chips = self._stride * chips, 1
        symbols = upright(symbols)
        self._freedom = filled_share(symbols, chips)
        self._segments = unit_segments(symbols, _SEGMENT * chips)
        self._screen_start, self._signs = flattest_signs(
            symbols, min(_SEGMENT * chips, _MOST_SCREENED)
        )
        self._reach = min(len(symbols) // 16, 4)
        self._span = len(symbols) * self._stride
        self._wait = (last_sidelobe(symbols, self._freedom) + _ECHO_SYMBOLS) * self._stride
        self._wait = max(self._wait, bool(patient) * (self._span - self._stride))
        screened = self._screen_start + self._signs.shape[1] + MEAN_SYMBOLS
        self._ahead = max(len(symbols) + self._reach, screened) * self._stride
        self.latency = self._ahead + self._wait + len(self._code) - 1
        self.false_alarm_rate = false_alarm_rate
        self.reset()

    @property
    def false_alarm_rate(self) -> float:
        return self._false_alarm_rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        self._false_alarm_rate = checks.positive("false_alarm_rate", rate, high=0.01)
        self._levels = [self._thresholds(parts) for parts in (1, 2)]

    def reset(self) -> None:
        """Start a new stream."""
        self._held: np.ndarray | None = None  # the samples still needed, from `_origin` on
        self._unspread = np.empty(0, np.float32)  # the samples that the code has yet to pass over
        self._origin = -MEAN_SYMBOLS * self._stride
        self._next_start = 0
        self._last = (0, 0.0)  # where the latest preamble found ends, and its share
        self._best: tuple[int, float] | None = None  # a detection that may yet be bettered

    def process(self, samples: ArrayLike) -> np.ndarray:
        """The starts of the preambles now certain, in samples from the start of the stream."""
        if self._held is None:
            is_complex = np.iscomplexobj(samples) or len(self._signs) == 2
            is_complex |= np.iscomplexobj(self._code)
            self._held = np.zeros(-self._origin, np.complex64 if is_complex else np.float32)
        chunk = checks.stream("samples", samples, self._held.dtype)
        found: list[int] = []
        for first in range(0, len(chunk), _PIECE):
            held = np.concatenate([self._held, self._despread(chunk[first : first + _PIECE])])
            self._search(held, found)
            run = MEAN_SYMBOLS * self._stride
            spent = (self._next_start - self._origin - self._reach * self._stride) // run * run
            self._held, self._origin = held[spent:], self._origin + spent
        return np.array(found, np.int64)

    def flush(self) -> np.ndarray:
        """End the stream, and return the starts that were still uncertain."""
        last = 0.0 if self._held is None else np.append(self._held, self._unspread)[-1]
        found = self.process(np.full(self.latency, last))
        self.reset()
        return found

    def _despread(self, chunk: np.ndarray) -> np.ndarray:
        if len(self._code) == 1:
            return chunk
        samples = np.concatenate([self._unspread, chunk])
        self._unspread = samples[1 - len(self._code) :]
        return np.correlate(samples, self._code) if len(samples) >= len(self._code) else chunk[:0]

    def _search(self, held: np.ndarray, found: list[int]) -> None:
        first = self._next_start - self._origin
        count = len(held) - self._ahead - first + 1
        if count <= 0:
            return
        rows = held.view(np.float32).reshape(len(held), -1)
        level, one_tap, all_taps = self._levels[rows.shape[1] - 1]
        offset = self._screen_start * self._stride
        passed = np.empty(count, np.int64)
        screen = screen_signs if self._signs.shape[1] <= FEW_SIGNS else screen_many_signs
        count_passed = screen(rows, self._stride, first + offset, self._signs, level, passed)
        starts = passed[:count_passed] - offset
        shares = np.empty((len(starts), 2))
        explain_preamble(rows, self._stride, starts, self._segments, self._reach, shares)
        for index in np.flatnonzero((shares[:, 0] > one_tap) | (shares[:, 1] > all_taps)):
            start, share = self._origin + int(starts[index]), float(shares[index, 0])
            if len(self._code) > 1:  # a code's sidelobe can be as clean as its peak, but is weaker
                share *= held[starts[index] :][: self._span : self._stride].astype(complex).var()
            self._settle(start, found)
            # Inside a preamble only a better match counts: the first was a copy of its beginning.
            is_new = start >= self._last[0] or share > self._last[1]
            if is_new and (self._best is None or share > self._best[1]):
                self._best = start, share
        self._next_start += count
        self._settle(self._next_start, found)

    def _settle(self, now: int, found: list[int]) -> None:
        if self._best and now > self._best[0] + self._wait:
            found.append(self._best[0])
            self._last = self._best[0] + self._span - self._stride, self._best[1]
            self._best = None

    def _thresholds(self, parts: int) -> tuple[int, float, float]:
        """For the screen, and for the fits of one tap and of all, which share the rate."""
        from scipy.special import betaincinv, chdtri

        segments, targets, length = self._segments.shape
        rate, fits = self._false_alarm_rate, segments * targets
        weights = parts * np.array([1, 2 * self._reach + 1])
        spare = np.maximum(self._freedom * length - 1 - weights, 1)
        left = betaincinv(fits * spare / 2, fits * weights / 2, rate / 2)
        # The screen lets through as many starts as can be fitted in a fraction of its own time,
        # and far more than the fits will accept.
        affordable = chdtri(targets, 0.1 / (fits * targets * length)) / targets
        generous = chdtri(parts, min(600 * rate, 1)) / parts
        # Spread data passes more often than noise, and the fits ask as much more of it.
        level = min(affordable, generous) * max(_SIGN_LOSS / self._freedom, 1)
        return int(level * parts * self._signs.size), 1 - left[0], 1 - left[1]
