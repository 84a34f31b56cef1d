"""A few centers that draw the boundary of many states.

Where errors are rare, few simulated windows come near the boundary, but the states' distances from
it give the error rate outright. This is LER on known states, with the nearest center deciding.
"""

from __future__ import annotations

import numpy as np

from lerbf.detect.known_channel import squared_distances
from lerbf.detect.network.model import States

_CLUSTERING_ROUNDS, _ITERATIONS = 6, 40
_TETHER = 1e-3  # nats for each square noise deviation that a center strays from its states


def condense(states: States, count: int) -> States:
    """`count` centers, as many for each point as can be, that stand in for these states."""
    from scipy.optimize import minimize

    labels = np.sort(np.arange(count) % (states.labels.max() + 1))
    is_own = states.labels[:, None] == labels
    start = _cluster(states.centers, is_own)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        centers = flat.reshape(start.shape)
        rate, slope = _log_error_rate(states.centers, centers, is_own)
        strays = centers - start
        return rate + _TETHER * np.sum(strays**2) / 2, (slope + _TETHER * strays).ravel()

    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": 1e-4}
    found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    centers = found.x.reshape(start.shape)
    symbols = _shares(states.centers, centers, is_own) @ states.symbols
    return States(states.projection, centers, labels, symbols)


def _shares(states: np.ndarray, centers: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """Rows that average the states nearest to each center."""
    owners = np.where(is_own, squared_distances(states, centers), np.inf).argmin(1)
    members = np.eye(len(centers))[:, owners] + 1e-9 * is_own.T
    return members / members.sum(1, keepdims=True)


def _cluster(states: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """K-means within each point's states, from a start that is spread out."""
    gaps, picks = squared_distances(states, states), []
    far = gaps.max(1)
    for own in is_own.T:
        picks.append(np.where(own, far, -1).argmax())
        far = np.where(own, np.minimum(far, gaps[picks[-1]]), far)
    centers = states[picks]
    for _ in range(_CLUSTERING_ROUNDS):
        centers = _shares(states, centers, is_own) @ states
    return centers


def _log_error_rate(
    states: np.ndarray, centers: np.ndarray, is_own: np.ndarray
) -> tuple[float, np.ndarray]:
    """A union bound over the branches between each state's center and its rivals, and its slope."""
    from scipy.special import log_ndtr

    squares = squared_distances(states, centers)
    owners = np.where(is_own, squares, np.inf).argmin(1)
    gaps = np.sqrt(squared_distances(centers, centers) + 1e-9)[owners]
    leads = squares - np.take_along_axis(squares, owners[:, None], 1)
    clearances = np.where(is_own, 1e3, leads / (2 * gaps))
    logs = log_ndtr(-clearances)
    total = logs.max() + np.log(np.exp(logs - logs.max()).sum())
    pulls = -np.exp(-(clearances**2) / 2 - total) / (np.sqrt(2 * np.pi) * gaps)
    members = np.eye(len(centers))[:, owners]
    on_squares = pulls.T - members * pulls.sum(1)
    on_gaps = members @ (pulls * clearances / gaps)
    on_gaps = on_gaps + on_gaps.T
    sums = on_squares.sum(1, keepdims=True) - on_gaps.sum(1, keepdims=True)
    return float(total), sums * centers - on_squares @ states + on_gaps @ centers
