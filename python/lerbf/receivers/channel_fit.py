"""Fitting a linear channel to known symbols: its place, length, taps, carrier, DC and noise."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from lerbf.receivers.detector import MAX_LEAD, TAG_SLACK, NoPreamble
from lerbf.receivers.front_end import FrontEnd, carrier_rotor
from lerbf.receivers.preamble import MAX_TAPS, Preamble, lagged
from lerbf.receivers.samples import SampleBuffer

MAX_CARRIER = 8e-3  # cycles a symbol
MARGIN = MAX_TAPS + TAG_SLACK + 4  # symbols of samples that a fit needs before the first symbol

_EARLIEST_PEAK, _LATEST_PEAK = -TAG_SLACK - 2, 24
_SEGMENT = 16  # symbols over which the carrier's phase counts as constant
_SEARCHED = 256  # at most this many symbols serve the coarse search
_EVIDENCE = 10  # nats by which a channel must explain the samples better than noise does
_NOISE_FLOOR = 1e-5


@dataclass
class ChannelFit:
    """received[MARGIN + lag + k] = sum over i of taps[i] symbols[k - i] + noise.

    `received` and `taps` have one column a plane. `residual` is the noise for the k at which all
    those symbols are known, from len(taps) - 1 on.
    """

    symbols: np.ndarray
    received: np.ndarray  # with the carrier and DC taken out
    lag: int
    taps: np.ndarray
    residual: np.ndarray
    noise: float  # its variance in one sample
    dc: complex
    frequency: float  # radians a symbol, with a phase of zero at received[0]

    @property
    def center(self) -> float:
        """The mean delay of the taps' energy, in symbols."""
        energy = (self.taps * self.taps.conj()).real.ravel()
        return float(energy @ np.arange(len(energy)) / (energy.sum() + 1e-30)) / self.taps.shape[1]

    @property
    def snr(self) -> float:
        return float(np.vdot(self.taps, self.taps).real / self.taps.shape[1] / self.noise)

    def observed(self) -> np.ndarray:
        """The samples that `residual` is left of."""
        first = MARGIN + self.lag + len(self.taps) - 1
        return self.received[first : first + len(self.residual)]


def acquire(
    samples: SampleBuffer, tag: int, preamble: Preamble, sps: int
) -> tuple[FrontEnd, ChannelFit]:
    """Fit the preamble near `tag`. The front end is left at the payload's first tap."""
    front = FrontEnd(samples, tag, len(preamble), sps)
    front.move(-MARGIN)
    fit = fit_channel(front.read(samples, 2 * MARGIN + 8 + len(preamble)), preamble)
    if fit.lag + fit.center > MAX_LEAD:
        raise NoPreamble(f"the preamble arrives {fit.lag + fit.center:.0f} symbols after the tag")
    front.take_out(fit.dc, fit.frequency)
    front.move(MARGIN + fit.lag + len(preamble))
    return front, fit


def fit_channel(received: np.ndarray, preamble: Preamble, *, tracked: bool = False) -> ChannelFit:
    """Fit conditioned samples, in which the first symbol arrives near the row `MARGIN`.

    They must go on for `MARGIN` + 8 rows after the last. If they come from a front end that has
    `tracked` them, they have no carrier or DC left to find.
    """
    seeks_carrier = np.iscomplexobj(received) and not tracked
    first, frequency = _search(received, preamble, seeks_carrier)
    if seeks_carrier:
        frequency = _refine_carrier(received, preamble, first, frequency)
    rotor = carrier_rotor(received.shape, frequency)
    turned = received * rotor
    skipped, length = _significant_taps(turned, rotor, preamble, first)
    first += skipped

    regressors = lagged(preamble.symbols, length)
    rows = slice(first + length - 1, first + len(preamble))
    adjoint = regressors.conj().T
    inverse = np.linalg.inv(adjoint @ regressors)
    taps, residual, dc = _solve(regressors, inverse, turned[rows], None if tracked else rotor[rows])
    received = turned - dc * rotor
    if seeks_carrier:  # once more, now that a shorter channel leaves more rows
        step = _carrier_step(regressors, inverse, taps, residual)
        turn = carrier_rotor(received.shape, step)
        middle = np.exp(-0.5j * step * (rows.start + rows.stop - 1))
        frequency, received, taps = frequency + step, received * turn, taps * middle
        residual = received[rows] - regressors @ taps
    left = np.vdot(residual, residual).real + _NOISE_FLOOR * residual.size
    halves = 1 if np.iscomplexobj(received) else 0.5
    spare = len(residual) - length
    explained = np.vdot(received[rows], received[rows]).real / left
    if not halves * spare * np.log(max(explained, 1)) > _EVIDENCE + 2 * halves * length:
        raise NoPreamble("the samples at the tag do not match training_sequence")
    noise = left / (spare * taps.shape[1])
    return ChannelFit(
        preamble.symbols, received, first - MARGIN, taps, residual, noise, dc, frequency
    )


def _energy(values: np.ndarray) -> np.ndarray:
    return (values * values.conj()).real.sum(1)


def _search(received: np.ndarray, preamble: Preamble, seeks_carrier: bool) -> tuple[int, float]:
    """Correlate over lags and carriers: the row of a wide fit's first tap, and the carrier."""
    segments = min(len(preamble), _SEARCHED) // _SEGMENT
    known = preamble.symbols[: segments * _SEGMENT]
    known = (known - known.sum() / len(known)).conj().reshape(segments, _SEGMENT, 1)
    rows, frequencies, transform = _search_grid(segments, seeks_carrier)
    partial = (received.T[:, rows] @ known)[..., 0]
    spectrum = transform @ partial
    power = (spectrum * spectrum.conj()).real.sum(0)
    # Squaring lets the few real taps outweigh the many sidelobes.
    best = int((power * power).sum(1).argmax())
    profile = power[best]
    peak = int(profile.argmax())
    strong = np.flatnonzero(profile > max(0.1, 12 / known.size) * profile[peak])
    strong = strong[abs(strong - peak) < preamble.width * 3 // 4]
    low, high = (strong[0], strong[-1]) if len(strong) else (peak, peak)
    # Tails are longer than precursors, so most of the spare width goes behind.
    low -= max(preamble.width - (high - low + 1), 0) * 2 // 5
    return int(MARGIN + _EARLIEST_PEAK + low), float(frequencies[best])


@functools.cache
def _search_grid(segments: int, seeks_carrier: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lags = MARGIN + np.arange(_EARLIEST_PEAK, _LATEST_PEAK + 1)
    starts = np.arange(segments) * _SEGMENT
    rows = starts[:, None, None] + lags[:, None] + np.arange(_SEGMENT)
    if not seeks_carrier or segments == 1:
        return rows, np.zeros(1), np.ones((1, segments))
    steps = int(MAX_CARRIER * 4 * segments * _SEGMENT)
    frequencies = 2 * np.pi * np.arange(-steps, steps + 1) / (4 * segments * _SEGMENT)
    return rows, frequencies, np.exp(-1j * frequencies[:, None] * starts)


def _solve(
    regressors: np.ndarray, inverse: np.ndarray, observed: np.ndarray, dc_shape: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, complex]:
    """Least squares on the symbols and, given what DC looks like, on that: taps, residual, DC."""
    planes = observed.shape[1]
    both = observed if dc_shape is None else np.concatenate([observed, dc_shape], 1)
    taps = inverse @ (both.conj().T @ regressors).conj().T
    residual = both - regressors @ taps
    if dc_shape is None:
        return taps, residual, 0.0
    left, shape = residual[:, :planes], residual[:, planes:]
    dc = np.vdot(shape, left) / (np.vdot(shape, shape).real + 1e-9)
    return taps[:, :planes] - dc * taps[:, planes:], left - dc * shape, dc


def _refine_carrier(
    received: np.ndarray, preamble: Preamble, first: int, frequency: float
) -> float:
    """Gauss-Newton steps on the wide fit. Long preambles first narrow the carrier down by FFT."""
    rows = slice(first + preamble.width - 1, first + len(preamble))
    observed, regressors = received[rows], preamble.regressors
    if len(preamble) > 2 * _SEARCHED:
        early = (observed * carrier_rotor(observed.shape, frequency))[:_SEARCHED]
        model = regressors @ (regressors[:_SEARCHED].conj().T @ early)
        size = 4 << len(observed).bit_length()
        tone = np.abs(np.fft.fft((observed * model.conj()).sum(1), size)).argmax()
        frequency = 2 * np.pi * np.fft.fftfreq(size, 1)[tone]
    for _ in range(4):
        rotor = carrier_rotor(observed.shape, frequency)
        taps, residual, _ = _solve(regressors, preamble.inverse, observed * rotor, rotor)
        step = _carrier_step(regressors, preamble.inverse, taps, residual)
        frequency += step
        if abs(step) * len(observed) < 0.3:
            break
    return frequency


def _carrier_step(
    regressors: np.ndarray, inverse: np.ndarray, taps: np.ndarray, residual: np.ndarray
) -> float:
    rows = len(residual)
    slope = (np.arange(rows)[:, None] - (rows - 1) / 2) * (regressors @ taps)
    # The taps absorb part of any turn, which leaves only the rest to be seen.
    unabsorbed = _solve(regressors, inverse, slope, None)[1]
    step = np.vdot(slope, residual).imag / (np.vdot(unabsorbed, unabsorbed).real + 1e-9)
    return min(max(float(step), -1.5 / rows), 1.5 / rows)


def _significant_taps(
    turned: np.ndarray, rotor: np.ndarray, preamble: Preamble, first: int
) -> tuple[int, int]:
    """The stretch of the wide fit whose taps stand out of the noise: its start and length."""
    rows = slice(first + preamble.width - 1, first + len(preamble))
    taps, residual, _ = _solve(preamble.regressors, preamble.inverse, turned[rows], rotor[rows])
    noise = np.vdot(residual, residual).real / (len(residual) - preamble.width - 1) + _NOISE_FLOOR
    energy = _energy(taps) / (noise * preamble.inverse.diagonal().real)
    degrees = taps.shape[1] * (1 + np.iscomplexobj(taps))
    # Each tap inside the stretch costs a little; only one that is clear, and matters, extends it.
    clear = max(1 + 7 / degrees**0.75, 0.008 * len(residual))
    worth = np.where(energy > clear, energy, 0) - 2.5
    peak = int(energy.argmax())
    worth[peak] = 0
    before = int(worth[peak::-1].cumsum().argmax())
    after = int(worth[peak:].cumsum().argmax())
    return peak - before, before + after + 1
