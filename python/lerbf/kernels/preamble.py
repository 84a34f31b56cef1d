"""The search for a preamble: a screen on the signs of the samples, then an exact fit.

Samples come as rows of one (real) or two (real, imaginary) parts, and so does the preamble.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lerbf.kernels import kernel

MEAN_SYMBOLS = 32  # DC is taken out of each run of this many symbols, counted from sample 0
FEW_SIGNS = 256
_RIDGE = 1e-9


@kernel
def screen_signs(
    samples: np.ndarray, sps: int, first: int, signs: np.ndarray, level: int, passed: np.ndarray
) -> int:
    """`screen_many_signs`, for up to `FEW_SIGNS` symbols."""
    return screen_many_signs(samples, sps, first, signs, level, passed)


def screen_many_signs(
    samples: np.ndarray, sps: int, first: int, signs: np.ndarray, level: int, passed: np.ndarray
) -> int:
    """Try len(passed) starts from `first` on. List those whose signs correlate with `signs`.

    `signs` (parts, symbols) holds 1 and -1. A start passes if the squared magnitude of the
    correlation reaches `level`. Returns how many did.
    """
    from scipy.signal import oaconvolve

    run = MEAN_SYMBOLS * sps
    runs = samples[: len(samples) // run * run].reshape(-1, run, samples.shape[1])
    with np.errstate(invalid="ignore"):
        above = runs > runs.mean(1, keepdims=True, dtype=float).astype(np.float32)
    units = np.array([1, 1j])
    received = (2.0 * above.reshape(-1, samples.shape[1]) - 1) @ units[: samples.shape[1]]
    wanted = units[: len(signs)] @ signs
    received = received[first : first + len(passed) + (len(wanted) - 1) * sps]
    sums = np.empty(len(passed), complex)
    for phase in range(min(sps, len(passed))):
        sums[phase::sps] = oaconvolve(received[phase::sps], wanted[::-1].conj(), "valid").round()
    found = first + np.flatnonzero(sums.real**2 + sums.imag**2 >= level)
    passed[: len(found)] = found
    return len(found)


@kernel
def explain_preamble(
    samples: np.ndarray,
    sps: int,
    starts: np.ndarray,
    preamble: np.ndarray,
    reach: int,
    shares: np.ndarray,
) -> None:
    """For each start, the share of the preamble that least squares can make of the samples.

    `preamble` (segments, parts, symbols) has rows of mean 0 and energy 1, and each is fitted alone.
    shares[:, 0] uses one sample a symbol; shares[:, 1] also `reach` symbols on either side of it.
    """
    segments, targets, length = preamble.shape
    parts = samples.shape[1]
    lags = [reach, *range(reach), *range(reach + 1, 2 * reach + 1)]
    for start, share in zip(starts, shares, strict=True):
        spaced = samples[start - reach * sps :: sps][: segments * length + 2 * reach].astype(float)
        share[:] = 0
        for index, wanted in enumerate(preamble):
            window = spaced[index * length : (index + 1) * length + 2 * reach]
            if not np.isfinite(window).all():
                continue
            columns = sliding_window_view(window, length, axis=0)[lags].reshape(-1, length)
            columns = columns - columns.mean(1, keepdims=True)
            ridge = _RIDGE * ((window - window.mean(0)) ** 2).sum()
            if ridge > 0:
                factor = np.linalg.cholesky(columns @ columns.T + ridge * np.eye(len(columns)))
                gains = np.linalg.solve(factor, columns @ wanted.T) ** 2
                share += np.array([gains[:parts].sum(), gains.sum()]) / (segments * targets)
