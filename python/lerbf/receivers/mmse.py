"""The minimum-mean-square-error filter for a fitted channel, with or without feedback."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lerbf.kernels.tracking import MAX_WINDOW
from lerbf.receivers.channel_fit import MARGIN, ChannelFit

MAX_AFTER_CENTER = 26  # symbols that the latency lets a window reach past the channel's center

_COLOUR_LAGS = 12
_SPECTRUM = np.exp(-2j * np.pi * np.outer(np.arange(64) / 64, np.arange(1, _COLOUR_LAGS + 1)))


@dataclass
class Filter:
    """taps . window = target . (this symbol, the one before, ...) + an error of variance `error`.

    A window has one row a symbol and one column a plane, and opens `lead` symbols before the first
    tap of this symbol arrives. `response` is what each symbol, oldest first, adds to the flattened
    window; this symbol is its column `cursor`. `noise` is the covariance of the rest.
    """

    taps: np.ndarray
    lead: int
    target: np.ndarray
    error: float
    response: np.ndarray
    cursor: int
    noise: np.ndarray

    def by_plane(self) -> np.ndarray:
        """`response`, with its rows in the kernels' order: one plane after the other."""
        return self.response[self._kernel_order()]

    def covariance(self) -> np.ndarray:
        """E[conj(window) window^T], in the kernels' order."""
        response, order = self.by_plane(), self._kernel_order()
        return (response @ response.conj().T + self.noise[order[:, None], order]).conj()

    def timing_gain(self) -> float:
        """One over the power of the output's slope in time, at two samples a symbol."""
        if self.taps.shape[1] == 1:
            return 0.0
        taps = np.concatenate([[0], self.taps.ravel(), [0]])
        slope = (taps[:-2] - taps[2:]) @ self.response
        return float(1 / (np.vdot(slope, slope).real + 0.5))

    def apply(self, fit: ChannelFit) -> np.ndarray:
        """Its output for each of the fit's symbols."""
        first = MARGIN + fit.lag - self.lead + np.arange(len(fit.symbols))[:, None]
        windows = fit.received.take(first + np.arange(len(self.taps)), 0, mode="clip")
        return windows.reshape(len(windows), -1) @ self.taps.ravel()

    def _kernel_order(self) -> np.ndarray:
        return np.arange(self.taps.size).reshape(self.taps.shape).T.ravel()


def noise_colour(fit: ChannelFit) -> np.ndarray:
    """The noise's autocorrelation at lags of 1 sample and up, or nothing if it looks white."""
    residual = fit.residual.ravel()
    padded = np.concatenate([residual, np.zeros(_COLOUR_LAGS)])
    sums = np.correlate(padded, residual, "valid")
    colour = sums[1:] / (sums[0].real + 1e-20)
    # Keep what stands out of the estimate's own scatter, which is 1 / size in power.
    power = (colour * colour.conj()).real * len(residual) + 1e-9
    if power.max() < (8 if np.iscomplexobj(residual) else 12):
        return colour[:0]
    colour *= np.maximum(1 - 3 / power, 0)
    # No part of the spectrum may look so clean that the filter would bet on it.
    lowest = 1 + 2 * (_SPECTRUM @ colour).real.min()
    return colour * min(1, 0.9 / max(1 - lowest, 1e-9))


def plain_filter(channel: np.ndarray, noise: float) -> Filter:
    """No filter at all, for a symbol-spaced channel in white noise."""
    response = channel[::-1].T
    taps, covariance = np.ones((1, 1), channel.dtype), np.full((1, 1), noise)
    return Filter(taps, 0, channel[:, 0], noise, response, len(channel) - 1, covariance)


def mmse_filter(
    channel: np.ndarray, noise: float, colour: np.ndarray, lead: int, sizes: range, feedback: int
) -> Filter:
    """The shortest filter among `sizes` that is as good as the longest.

    The symbols have no mean and unit variance, and the last `feedback` of them are known.
    """
    length, planes = channel.shape
    size, cursor = sizes[-1], max(lead + length - 1, feedback)
    ages = np.arange(size)[:, None] + (cursor - lead - np.arange(cursor + max(size - lead, 1)))
    padded = np.concatenate([channel, np.zeros((1, planes))])
    response = padded[np.where((ages >= 0) & (ages < length), ages, -1)]
    response = response.transpose(0, 2, 1).reshape(size * planes, -1)
    correlation = np.zeros(2 * (size * planes + _COLOUR_LAGS), colour.dtype)
    correlation[0], correlation[1 : len(colour) + 1] = 1, colour
    correlation[len(correlation) - len(colour) :] = colour[::-1].conj()
    samples = np.arange(size * planes)
    noise_covariance = (noise * correlation)[samples[:, None] - samples]

    unknown = response.copy()
    unknown[:, cursor - feedback : cursor] = 0
    # With the Cholesky factor, each further sample's share of the estimate is one more term.
    whitener = np.linalg.inv(np.linalg.cholesky(unknown @ unknown.conj().T + noise_covariance))
    shares = whitener @ response[:, cursor]
    errors = np.maximum(1 - (shares * shares.conj()).real.cumsum()[planes - 1 :: planes], 1e-7)
    size = min(max(int(np.argmax(errors < 1.005 * errors[-1])) + 2, sizes[0]), size)
    kept = slice(size * planes)
    taps = shares[kept].conj() @ whitener[kept, kept]
    target = (taps @ response[kept, cursor - feedback : cursor + 1])[::-1].copy()
    target[0] = 1
    return Filter(
        taps.reshape(size, planes),
        lead,
        target,
        float(errors[size - 1]),
        response[kept],
        cursor,
        noise_covariance[kept, kept],
    )


def wiener_span(fit: ChannelFit, colour: np.ndarray, size: int) -> tuple[int, int]:
    """Where a filter without feedback should open, and its size in symbols if that is 0."""
    longest = min(len(fit.taps) + 24, MAX_WINDOW)
    lead = longest // 2 - round(fit.center)
    wide = mmse_filter(fit.taps, fit.noise, colour, lead, range(longest, longest + 1), 0)
    energy = np.concatenate([[0], (np.abs(wide.taps) ** 2).sum(1).cumsum()])
    if not size:
        spare = min(0.02 * wide.error, 2e-3 * energy[-1])  # what the taps left out may cost
        first, last = np.searchsorted(energy, [spare, energy[-1] - spare])
        size = min(int(last - first) + 3, longest)
    if size >= longest:
        return lead + (size - longest) // 2, size
    return lead - int((energy[size:] - energy[:-size]).argmax()), size
