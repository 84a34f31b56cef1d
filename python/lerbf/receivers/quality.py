"""How well a detector is doing, judged without knowing what was sent."""

from __future__ import annotations

import itertools
import math

import numpy as np

from lerbf.receivers.constellation import Constellation

# Bursts of up to four errors to neighbouring points, in units of the first.
_REAL_BURSTS = np.array([(1, *rest) for rest in itertools.product((0, 1, -1), repeat=3)])
_COMPLEX_BURSTS = np.array(
    [(1, *rest) for rest in itertools.product((0, 1, -1, 1j, -1j), repeat=3)]
)
_LAG_PAIRS = np.subtract.outer(np.arange(4), np.arange(4))
_TRANSFORM = np.exp(-2j * np.pi * np.outer(np.arange(0.5, 32) / 32, np.arange(16)))


def spectral_snr(channel: np.ndarray, noise: float) -> float:
    """The SNR of a flat channel with this one's capacity, marked down if the two differ.

    A search on coloured noise leaves a coloured residual, whose mean power flatters it.
    """
    snrs = np.abs(_TRANSFORM[:, : len(channel)] @ channel) ** 2 / noise
    flat = math.expm1(np.log1p(snrs).sum() / len(snrs))
    return flat * float(flat * len(snrs) / (snrs.sum() + 1e-9)) ** 0.25


def is_signal(snr: float, constellation: Constellation, is_complex: bool) -> bool:
    """Whether decisions explain the samples better than any decisions could explain noise.

    Rate-distortion theory bounds the SNR that a search can make up from noise alone.
    """
    margin = 1.3 if len(constellation) > 4 else 1  # large searches come close to that bound
    return snr + 1 > margin * len(constellation) ** (1 if is_complex else 2)


def error_rate(target: np.ndarray, noise: float, constellation: Constellation) -> float:
    """A union estimate of the symbol error rate, for the response `target` to unit symbols."""
    bursts = _COMPLEX_BURSTS if constellation.is_complex else _REAL_BURSTS
    padded = np.concatenate([np.zeros(3), target, np.zeros(3)])
    correlation = np.correlate(padded, target, "valid")[_LAG_PAIRS + 3]
    distances = ((bursts @ correlation.T) * bursts.conj()).real.sum(1)
    parts = 1 + np.iscomplexobj(target)
    exponents = distances * ((constellation.spacing / constellation.rms) ** 2 * parts / (8 * noise))
    # Q(sqrt(2 x)), to within a fifth.
    tails = np.exp(-exponents) / np.sqrt(4 * math.pi * exponents + 4)
    errors = np.count_nonzero(bursts, 1)
    chance = constellation.neighbours / (4 if constellation.is_complex else 2)
    rate = constellation.neighbours * (errors * chance ** (errors - 1)) @ tails
    return float(rate)
