"""Curved channels: a low-order polynomial of the linear part's output, and of the symbols."""

from __future__ import annotations

import numpy as np

from lerbf.estimate.channel_fit import ChannelFit
from lerbf.signal.windows import lagged

_EVIDENCE = 15  # noise variances that the curved terms must explain


def is_curved(fit: ChannelFit) -> bool:
    """Whether the linear fit's residual holds powers of its output, or of the symbols."""
    linear = (fit.observed() - fit.residual).ravel()
    warped = lagged(_warp(fit.symbols), len(fit.taps)) @ fit.taps
    terms = np.array([np.ones(len(linear)), linear, warped.ravel(), *_powers(linear)]).T
    residual = fit.residual.ravel()
    explained = np.vdot(residual, terms @ _ridge(terms, residual)).real
    return bool(explained > _EVIDENCE * fit.noise)


def fit_curvature(
    recent: np.ndarray, errors: np.ndarray, target: np.ndarray, branches: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Explain the `errors` that `target` leaves on the symbols `recent`.

    `recent` and `branches` hold symbols newest first, a row for each error and for each center.
    Returns a correction of the target, the centers' offsets, and the variance still left.
    """
    span = branches.shape[1]

    def curved_terms(symbols: np.ndarray) -> np.ndarray:
        linear = symbols @ target[:span]
        return np.array([np.ones(len(linear)), _warp(symbols) @ target[:span], *_powers(linear)]).T

    terms = np.hstack([recent, curved_terms(recent[:, :span])])
    coefficients = _ridge(terms, errors)
    left = errors - terms @ coefficients
    variance = np.vdot(left, left).real / max(len(errors) - terms.shape[1], 1)
    offsets = curved_terms(branches) @ coefficients[len(target) :]
    return coefficients[: len(target)], offsets, float(variance)


def _warp(symbols: np.ndarray) -> np.ndarray:
    """What a compressing amplifier ahead of the channel adds."""
    return symbols * ((symbols * symbols.conj()).real - 1)


def _powers(linear: np.ndarray) -> list[np.ndarray]:
    square = linear * linear
    if not np.iscomplexobj(linear):
        return [square, square * linear, square * square, square * square * linear]
    power = (linear * linear.conj()).real
    return [square, square * linear, power, power * linear, power * power * linear]


def _ridge(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least squares, held back enough for terms that coincide on a small constellation."""
    adjoint = terms.conj().T
    gram = adjoint @ terms
    gram += np.diag(1e-5 * gram.diagonal().real + 1e-3)
    return np.linalg.solve(gram, adjoint @ values)
