"""A channel that moves while it is being fitted."""

from __future__ import annotations

import math

import numpy as np

from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.preamble import lagged


def extrapolate(fit: ChannelFit, ahead: int) -> float:
    """Move `fit` from the mean over its symbols to `ahead` symbols after their end.

    Returns the taps' speed: their change in one symbol over their size, or 0 if none shows.
    """
    times = np.arange(len(fit.residual)) - (len(fit.residual) - 1) / 2
    regressors = times[:, None] * lagged(fit.symbols, len(fit.taps))
    adjoint = regressors.conj().T
    slope = np.linalg.solve(adjoint @ regressors, adjoint @ fit.residual)
    residual = fit.residual - regressors @ slope
    before, after = (np.vdot(left, left).real + 1e-9 for left in (fit.residual, residual))
    # Noise alone would let each coefficient explain one sample's worth.
    if (before - after) / fit.noise < 2 * slope.size + 10:
        return 0.0
    fit.taps = fit.taps + slope * (times[-1] + ahead)
    fit.residual, fit.noise = residual, max(fit.noise * after / before, 1e-5)
    return math.sqrt(np.vdot(slope, slope).real / np.vdot(fit.taps, fit.taps).real)
