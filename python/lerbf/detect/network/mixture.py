"""Finding interferers in windows of any kind, as a symmetric Gaussian mixture.

What known symbols leave of a window is taken to be `b @ G` plus Gaussian noise, where `b` is a few
unknown signs. The mixture's means are thus all sums of the rows of `G`, with either sign: many
states from few numbers. A QPSK interferer is two signs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lerbf.detect.known_channel import symbol_patterns
from lerbf.detect.network.model import BINARY, WindowModel, real_alphabet
from lerbf.detect.network.rbf import as_reals

MAX_SIGNS = 6
_MAX_SEARCHED = 24  # dimensions, the strongest, in which signs are sought
_ROUNDS = 3  # of expectation and maximisation, for each new sign


class _Mixture(NamedTuple):
    signs: np.ndarray  # (K, M): their posterior means
    uncertainty: np.ndarray  # (M, M): the sum of their posterior covariances
    likelihood: float


def posterior(rows: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For unit Gaussians at `means`: each one's share of each row, and the log-likelihood of all.

    The shares have one column a row. Leading axes are separate problems.
    """
    logs = means @ rows.swapaxes(-1, -2) - (means**2).sum(-1, keepdims=True) / 2
    top = logs.max(-2, keepdims=True)
    shares = np.exp(np.maximum(logs - top, -60).astype(np.float32))
    totals = shares.sum(-2, keepdims=True)
    likelihood = (top + np.log(totals / means.shape[-2])).sum((-1, -2))
    return shares / totals, likelihood - (rows**2).sum((-1, -2)) / 2


def fit_windows(windows: np.ndarray, symbols: np.ndarray, points: np.ndarray) -> WindowModel:
    """Fit windows to their rows of known `symbols`, of which the first is the one wanted."""
    kind = np.result_type(windows, points)
    windows, symbols, parts = windows.astype(kind), symbols.astype(kind), 1 + (kind.kind == "c")
    constant = np.ones((len(windows), 1), kind)
    known = np.hstack([symbols, constant])
    # If a quarter turn of the signals is as likely as they are, it is as good as more training.
    if parts == 2 and abs(np.mean(points**2)) < 0.1 * np.mean(np.abs(points) ** 2):
        windows, known = np.vstack([windows, 1j * windows]), np.vstack([known, 1j * known])
    windows, known = as_reals(windows), as_reals(known)

    count, regressors = len(windows), known.shape[1]
    mixture = _Mixture(np.empty((count, 0)), np.empty((0, 0)), 0)
    columns, covariance = _regress(windows, known, mixture)
    spare = count - np.count_nonzero(known.any(0))
    powers, axes, strong = _principal_axes(covariance, spare / count, count)
    if strong:
        strongest = slice(-min(strong, _MAX_SEARCHED, count // 8), None)
        mixture = _find_signs(windows @ (axes / np.sqrt(powers))[:, strongest], known)
    if found := mixture.signs.shape[1]:
        columns, covariance = _regress(windows, known, mixture)
        powers, axes, _ = _principal_axes(covariance, (spare - found) / count, count)

    size = windows.shape[1]
    own = columns[:regressors].reshape(-1, parts, size)
    columns = np.vstack([own[:-1], columns[regressors:, None] * np.eye(parts, 1)])
    alphabets = [real_alphabet(each, parts) for each in [points] * len(own[1:]) + [BINARY] * found]
    return WindowModel(own[-1, 0], columns, alphabets, np.empty((0, size)), axes * powers @ axes.T)


def _regress(
    windows: np.ndarray, known: np.ndarray, mixture: _Mixture
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares on the known symbols and the signs: their columns, and what is left."""
    regressors, first = np.hstack([known, mixture.signs]), known.shape[1]
    gram, moments = regressors.T @ regressors, regressors.T @ windows
    gram[first:, first:] += mixture.uncertainty
    columns = np.linalg.solve(gram + 1e-9 * np.diag(gram.diagonal() + 1e-30), moments)
    return columns, (windows.T @ windows - moments.T @ columns) / len(windows)


def _principal_axes(
    covariance: np.ndarray, freedom: float, count: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Rising powers, their axes, and how many stand out of the noise.

    Those that white noise could have made (Marchenko and Pastur) are replaced by their mean.
    """
    powers, axes = np.linalg.eigh(covariance / freedom)
    powers = powers.clip(max(1e-9 * powers[-1], 1e-30))
    weak = np.arange(1, len(powers) + 1)
    spare = np.maximum(count * freedom - (len(powers) - weak), 1)
    levels = powers.cumsum() / weak * count * freedom / spare
    noise = np.flatnonzero(powers <= levels * (1 + np.sqrt(weak / spare)) ** 2)[-1]
    powers[: noise + 1] = levels[noise]
    return powers, axes, len(powers) - 1 - noise


def _find_signs(windows: np.ndarray, known: np.ndarray) -> _Mixture:
    """Add one sign at a time, for as long as the likelihood pays for its column."""
    count, dims = windows.shape
    best = mixture = _improve(windows, known, _Mixture(np.empty((count, 0)), np.empty((0, 0)), 0))
    price = (dims + 1) * np.log(count) / 2
    while (found := mixture.signs.shape[1]) < min(MAX_SIGNS, best.signs.shape[1] + 2):
        columns, _ = _regress(windows, known, mixture)
        guess = _most_bimodal(windows - np.hstack([known, mixture.signs]) @ columns)
        uncertainty = np.pad(mixture.uncertainty, (0, 1))
        uncertainty[-1, -1] = count - guess @ guess
        mixture = _Mixture(np.column_stack([mixture.signs, guess]), uncertainty, 0)
        for _ in range(_ROUNDS):
            mixture = _improve(windows, known, mixture)
        if mixture.likelihood - best.likelihood > price * (found + 1 - best.signs.shape[1]):
            best = mixture
    for _ in range(_ROUNDS):
        best = _improve(windows, known, best)
    return best


def _improve(windows: np.ndarray, known: np.ndarray, mixture: _Mixture) -> _Mixture:
    """One round of expectation and maximisation."""
    columns, covariance = _regress(windows, known, mixture)
    root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(covariance)))
    whitener, first = np.linalg.inv(root).T, known.shape[1]
    patterns = symbol_patterns(BINARY, mixture.signs.shape[1])
    shares, likelihood = posterior(
        (windows - known @ columns[:first]) @ whitener, patterns @ columns[first:] @ whitener
    )
    signs = shares.T @ patterns
    uncertainty = patterns.T * shares.sum(1, dtype=float) @ patterns - signs.T @ signs
    return _Mixture(signs, uncertainty, likelihood - len(windows) * np.log(root.diagonal()).sum())


def _most_bimodal(rows: np.ndarray) -> np.ndarray:
    """Soft signs along the direction of least kurtosis, by FastICA from many starts."""
    powers, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    white = (rows @ (axes / np.sqrt(powers.clip(1e-12)))).astype(np.float32)
    directions = np.hstack([np.eye(len(axes), dtype=np.float32), white[:8].T])
    for _ in range(8):
        directions /= np.sqrt((directions**2).sum(0)) + 1e-20
        along = white @ directions
        cubes = along * along * along
        directions = 3 * directions - white.T @ cubes / len(rows)
    return np.tanh(2.0 * along[:, (cubes * along).sum(0).argmin()].astype(float))
