"""Exact error rates of nearest-point decisions in white Gaussian noise."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.kernels.counting import ONES
from lerbf.signal.constellation import Constellation

_ANGLES = 4096


def theoretical_ber(constellation: Any, ebn0_db: ArrayLike) -> Any:
    """The bit error rate of any constellation, with its own labels, at each Eb/N0.

    >>> print(f"{theoretical_ber('qpsk', 9.6):.2e}")
    9.74e-06
    """
    points = Constellation(constellation)
    labels = np.arange(len(points))
    ebn0 = checks.finite_array("ebn0_db", ebn0_db, (0, 1))
    costs = ONES[labels[:, None] ^ labels] / points.bits_per_symbol
    return _mean_cost(points.unit_points, costs, ebn0 + 10 * np.log10(np.log2(len(points))))


def theoretical_ser(constellation: Any, esn0_db: ArrayLike) -> Any:
    """The symbol error rate of any constellation at each Es/N0."""
    points = Constellation(constellation).unit_points
    esn0 = checks.finite_array("esn0_db", esn0_db, (0, 1))
    return _mean_cost(points, 1 - np.eye(len(points)), esn0)


def _mean_cost(points: np.ndarray, costs: np.ndarray, esn0_db: np.ndarray) -> Any:
    """Integrate over the noise's direction, as Craig's formula does.

    Noise of variance N0 reaches further than r with probability exp(-r^2 / N0). So each border
    that a ray from the sent point crosses adds that much of the change in cost across it.
    """
    rays = np.exp(2j * np.pi * (np.arange(_ANGLES) + 0.5) / _ANGLES)
    total, inverse_n0 = np.zeros(esn0_db.shape), 10 ** (esn0_db[..., None] / 10)
    for sent, point in enumerate(points):
        # At a distance r, point k is nearer than the sent one by 2 r slopes[k] - offsets[k].
        slopes, offsets = (rays.conj()[:, None] * (points - point)).real, abs(points - point) ** 2
        region = np.full(_ANGLES, sent)
        while len(region):
            gaining = slopes - slopes[np.arange(len(region)), region, None]
            with np.errstate(divide="ignore", invalid="ignore"):
                borders = (offsets - offsets[region, None]) / (2 * gaining)
            borders[gaining < 1e-12] = np.inf
            crosses = np.isfinite(borders.min(1))
            borders, beyond = borders[crosses].min(1), borders[crosses].argmin(1)
            change = costs[sent, beyond] - costs[sent, region[crosses]]
            total += np.exp(-(borders**2) * inverse_n0) @ change
            region, slopes = beyond, slopes[crosses]
    return (total / (_ANGLES * len(points)))[()]
