"""Receivers that are told the channel, and their error rates.

All of them see windows `r = mixing @ s + n`. The symbols `s` are independent and equally likely
points of one constellation, the receiver is after `s[wanted]`, and the noise `n` is white and
Gaussian. It is complex if the mixing matrix or the constellation is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks

MAX_STATES = 1 << 16
_BATCH_ITEMS = 1 << 18


def channel_matrix(
    channel: ArrayLike, num_taps: int, interferers: Sequence[ArrayLike] = ()
) -> np.ndarray:
    """The mixing matrix of an equalizer whose window holds `num_taps` samples, newest first.

    Column `d` is the symbol sent `d` symbols ago. The columns of each interferer's channel follow.

    >>> channel_matrix([0.5, 1.0], 2)
    array([[0.5, 1. , 0. ],
           [0. , 0.5, 1. ]])
    """
    impulses = np.eye(checks.integer("num_taps", num_taps, 1, 4096))
    responses = [checks.finite_array("channel", channel)]
    responses += [checks.finite_array("interferers", other) for other in interferers]
    if not all(map(len, responses)):
        raise ValueError("channel and interferers must each have at least one tap")
    return np.hstack([[np.convolve(row, taps) for row in impulses] for taps in responses])


def sliding_windows(samples: ArrayLike, num_taps: int) -> np.ndarray:
    """Row `k` is samples `k`, `k - 1`, ..., with zeros before the first.

    >>> sliding_windows([1, 2, 3], 2).tolist()
    [[1, 0], [2, 1], [3, 2]]
    """
    padded = np.pad(np.asarray(samples), (checks.integer("num_taps", num_taps, 1), 0))
    return np.lib.stride_tricks.sliding_window_view(padded, num_taps)[1:, ::-1]


def symbol_patterns(points: np.ndarray, length: int) -> np.ndarray:
    """Every sequence of `length` points, one a row."""
    if len(points) ** length > MAX_STATES:
        raise ValueError(
            f"{length} symbols of {len(points)} points make more than {MAX_STATES} states"
        )
    places = len(points) ** np.arange(length)[::-1]
    return points[np.arange(len(points) ** length)[:, None] // places % len(points)]


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of `rows` to each of `others`."""
    lengths = [(np.abs(vectors) ** 2).sum(1) for vectors in (rows, others)]
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * (rows @ others.conj().T).real, 0)


class _KnownChannelReceiver:
    def __init__(
        self,
        mixing: ArrayLike,
        wanted: int,
        noise_variance: float,
        constellation: ArrayLike = (-1, 1),
    ) -> None:
        self.mixing = checks.finite_array("mixing", mixing, (2,))
        self.wanted = checks.integer("wanted", wanted, 0, self.mixing.shape[1] - 1)
        self.noise_variance = checks.positive("noise_variance", noise_variance)
        self.points = checks.finite_array("constellation", constellation)
        if len(self.points) < 2:
            raise ValueError("constellation must have at least two points")
        if not self.mixing[:, self.wanted].any():
            raise ValueError(f"wanted is {wanted}, a symbol that does not reach the window")
        self._parts = 2 if np.iscomplexobj(self.mixing) or np.iscomplexobj(self.points) else 1
        self._deviation = (self.noise_variance / self._parts) ** 0.5

    def states(self) -> tuple[np.ndarray, np.ndarray]:
        """Every window that can arrive without noise, and the wanted symbol in each."""
        reaching = self.mixing.any(0)
        symbols = symbol_patterns(self.points, int(reaching.sum()))
        return symbols @ self.mixing[:, reaching].T, symbols[:, reaching[: self.wanted].sum()]

    def decide(self, windows: ArrayLike) -> np.ndarray:
        """The point decided for each row of `windows`."""
        raise NotImplementedError

    def error_rate(self, trials: int = 200_000, seed: int = 0) -> float:
        """The symbol error rate, by simulation.

        Where errors are rare, the noise is drawn wider than it is and each error is weighed by how
        much likelier that made it, so the estimate stays good far below `1 / trials`.
        """
        trials = checks.integer("trials", trials, 1)
        rng = np.random.default_rng(checks.integer("seed", seed) % 2**64)
        # Only the noise within the span of the signals can cause an error.
        span = np.linalg.svd(self.mixing, full_matrices=False)[0]
        dimensions = span.shape[1] * self._parts
        stretch = max(self._clearance() / self._deviation / dimensions**0.5, 1)
        batch, errors = max(_BATCH_ITEMS // max(self.mixing.shape), 1), 0.0
        for done in range(0, trials, batch):
            symbols = rng.choice(self.points, (min(batch, trials - done), self.mixing.shape[1]))
            draws = stretch * rng.standard_normal((len(symbols), dimensions))
            noise = self._deviation * (draws.view(complex) if self._parts == 2 else draws) @ span.T
            wrong = self.decide(symbols @ self.mixing.T + noise) != symbols[:, self.wanted]
            excess = (draws[wrong] ** 2).sum(1) * (1 - stretch**-2) / 2
            errors += np.exp(dimensions * np.log(stretch) - excess).sum()
        return float(errors / trials)

    def _clearance(self) -> float:
        """About how far the worst state is from the decision boundary, or less."""
        return 0.0

    def _checked(self, windows: ArrayLike) -> np.ndarray:
        rows = checks.finite_array("windows", windows, (2,))
        if rows.shape[1] != len(self.mixing):
            raise ValueError(f"windows must have {len(self.mixing)} columns, not {rows.shape[1]}")
        return rows


class WienerReceiver(_KnownChannelReceiver):
    """The linear receiver of least mean square error, `w = (H H' + N0 / Es I)^-1 h`.

    >>> round(WienerReceiver([[1.0]], 0, noise_variance=1.0).error_rate(), 4)
    0.1587
    """

    @property
    def weights(self) -> np.ndarray:
        """The estimate is `windows @ weights`, scaled to be unbiased."""
        load = self.noise_variance / np.mean(np.abs(self.points) ** 2)
        covariance = self.mixing @ self.mixing.conj().T + load * np.eye(len(self.mixing))
        signature = self.mixing[:, self.wanted]
        weights = np.linalg.solve(covariance, signature).conj()
        return weights / (signature @ weights)

    def estimate(self, windows: ArrayLike) -> np.ndarray:
        """The wanted symbol in each row of `windows`, with what is left of noise and the others."""
        return self._checked(windows) @ self.weights

    def decide(self, windows: ArrayLike) -> np.ndarray:
        return self.points[np.abs(self.estimate(windows)[:, None] - self.points).argmin(1)]

    def error_rate(self, trials: int = 200_000, seed: int = 0) -> float:
        """The symbol error rate: exact for two points and few states, else by simulation."""
        from scipy.special import ndtr

        if len(self.points) > 2 or 2 ** int(self.mixing.any(0).sum()) > MAX_STATES:
            return super().error_rate(trials, seed)
        states, symbols = self.states()
        middle, weights = self.points.mean(), self.weights
        margins = ((states @ weights - middle) / np.exp(1j * np.angle(symbols - middle))).real
        return float(ndtr(-margins / (self._deviation * np.linalg.norm(weights))).mean())


class BayesianReceiver(_KnownChannelReceiver):
    """The receiver of least error rate on one window: a Gaussian at every state.

    >>> receiver = BayesianReceiver(channel_matrix([0.5, 1.0], 2), 1, noise_variance=0.01)
    >>> receiver.decide([[0.4, -0.6], [-0.4, 0.6]]).tolist()
    [1.0, -1.0]
    """

    def posteriors(self, windows: ArrayLike) -> np.ndarray:
        """The probability of each point (columns) for each row of `windows`."""
        rows, (states, symbols) = self._checked(windows), self.states()
        membership = (symbols[:, None] == self.points).astype(float)
        halves = (np.abs(states) ** 2).sum(1) / 2
        scores = np.empty((len(rows), len(self.points)))
        batch = max(_BATCH_ITEMS // len(states), 1)
        for first in range(0, len(rows), batch):
            logs = (rows[first : first + batch] @ states.conj().T).real - halves
            logs = (logs - logs.max(1, keepdims=True)) / self._deviation**2
            scores[first : first + batch] = np.exp(np.maximum(logs, -700)) @ membership
        return scores / scores.sum(1, keepdims=True)

    def estimate(self, windows: ArrayLike) -> np.ndarray:
        """The posterior mean of the wanted symbol in each row of `windows`."""
        return self.posteriors(windows) @ self.points

    def decide(self, windows: ArrayLike) -> np.ndarray:
        return self.points[self.posteriors(windows).argmax(1)]

    def _clearance(self) -> float:
        states, symbols = self.states()
        some = slice(None, None, 1 + len(states) ** 2 // (16 * _BATCH_ITEMS))
        rivals = symbols[some, None] != symbols
        return float(squared_distances(states[some], states)[rivals].min() ** 0.5 / 2)
