"""First decisions on binary or PSK symbols, with nothing known but the constellation."""

from __future__ import annotations

import numpy as np

from lerbf.signal.constellation import Constellation
from lerbf.signal.windows import lagged
from lerbf.sync.carrier import Periodogram
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import Tuner

_HALF_WINDOW = 8  # symbols on each side of the filter's middle
_STARTS = (-2, 0, 2)  # where the trial filters have their first peak
_ITERATIONS = 12
_WANDER = 257  # symbols over which the carrier's phase is smoothed
_LOADING = 1e-3  # of the power, added to the covariance where oversampling leaves it singular


def check_blind(constellation: Constellation) -> None:
    order, points = len(constellation), _centered(constellation)
    if np.abs((points / points[0]) ** order - 1).max() > 0.01 * order:
        raise ValueError(
            "training_sequence is empty, but a blind start needs a binary or PSK constellation"
        )


def blind_decisions(
    samples: SampleBuffer, tuner: Tuner, count: int, constellation: Constellation
) -> np.ndarray:
    """The indices of `count` symbols from near the tuner on, up to a turn of the whole."""
    tuner.level(samples, count)
    received, reach = tuner.read(samples, -_HALF_WINDOW, count + 2 * _HALF_WINDOW), tuner.band.reach
    points = _centered(constellation)
    if len(points) == 2 and np.iscomplexobj(received):
        # Two binary symbols in quadrature would pass for one of constant modulus.
        turned = received * _binary_carrier(received, reach).conj()[:, None]
        received = np.hstack([turned.real, turned.imag])
    outputs = _constant_modulus(received)
    if len(points) == 2:
        return (outputs > 0).astype(np.uint8)
    outputs = outputs * _tone(_harmonic(outputs, points)[None], len(points), reach).conj()
    # What the carrier has wandered from a pure tone.
    harmonic = _harmonic(outputs, points)
    wander = np.unwrap(np.angle(np.convolve(harmonic, np.hanning(_WANDER), "same"))) / len(points)
    outputs = outputs * np.exp(-1j * wander)
    return (outputs[:, None] * points.conj()).real.argmax(1).astype(np.uint8)


def _centered(constellation: Constellation) -> np.ndarray:
    points = constellation.points - constellation.points.mean()
    return points / np.abs(points).max()


def _harmonic(outputs: np.ndarray, points: np.ndarray) -> np.ndarray:
    """With the symbols' phases multiplied away, which leaves the carrier's."""
    return (outputs / points[0]) ** len(points) / (np.abs(outputs) ** (len(points) - 1) + 1e-9)


def _constant_modulus(received: np.ndarray) -> np.ndarray:
    """The output of the filter that comes closest to a constant modulus.

    Shalvi and Weinstein's fourth-cumulant iteration finds the basin, and least squares onto the
    unit circle finds its floor. Both run on whitened windows, and from several starts.
    """
    windows = lagged(received, 2 * _HALF_WINDOW + 1).reshape(len(received) - 2 * _HALF_WINDOW, -1)
    covariance = windows.conj().T @ windows / len(windows) + _LOADING * np.eye(windows.shape[1])
    projector = np.linalg.solve(covariance, windows.conj().T) / len(windows)
    outputs = np.hstack([received[_HALF_WINDOW + at :][: len(windows)] for at in _STARTS])
    gaussian_part = 2 if np.iscomplexobj(received) else 3
    for iteration in range(2 * _ITERATIONS):
        power = (outputs * outputs.conj()).real + 1e-12
        if iteration < _ITERATIONS:
            aim = outputs * (gaussian_part - power / power.mean(0)) / np.sqrt(power.mean(0))
        else:
            aim = outputs / np.sqrt(power)
        outputs = windows @ (projector @ aim)
    return outputs[:, ((np.abs(outputs) - 1) ** 2).sum(0).argmin()]


def _binary_carrier(received: np.ndarray, reach: float) -> np.ndarray:
    """Products of binary symbols' samples hold a tone at twice the carrier."""
    products = [(received * np.roll(received, lag, 0)).T for lag in range(3)]
    return _tone(np.vstack(products), 2, reach)


def _tone(harmonics: np.ndarray, order: int, reach: float) -> np.ndarray:
    """The carrier whose harmonic of this order is strongest in the rows, with any phase."""
    frequency = Periodogram(harmonics, min(order * reach, 0.5), 1).peak()[0] / order
    return np.exp(2j * np.pi * frequency * np.arange(harmonics.shape[1]))
