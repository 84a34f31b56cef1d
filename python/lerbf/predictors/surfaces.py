"""Judging a neuron: prediction gain, learning curves, and the error surface of two weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.kernels.neuron import activate
from lerbf.predictors.ngd import NgdPredictor

MAX_POINTS = 1 << 22
_TILE = 1 << 16  # values worked on at once, which stay in the cache


def prediction_gain(signal: ArrayLike, predictions: ArrayLike) -> float:
    """The signal's variance over the mean square error, in dB. NaN and Inf samples are left out.

    >>> round(prediction_gain([1, -1, 1, -1], [0.9, -0.9, 0.9, -0.9]), 1)
    20.0
    """
    wanted, made = (np.asarray(values) * np.ones(1) for values in (signal, predictions))
    if wanted.shape != made.shape:
        raise ValueError(f"predictions must have the shape {wanted.shape}, not {made.shape}")
    usable = np.isfinite(wanted)
    if not usable.any():
        return float("nan")
    wanted, errors = wanted[usable], wanted[usable] - made[usable]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(10 * np.log10(wanted.var() / np.mean(abs(errors) ** 2)))


def learning_curve(signals: Iterable[ArrayLike], num_taps: int, **options: Any) -> np.ndarray:
    """The squared error at each sample, averaged over a new `NgdPredictor` on each of `signals`."""
    total, runs = np.zeros(0), 0
    for runs, given in enumerate(signals, 1):
        signal = checks.finite_array("each of signals", given)
        squares = (
            abs(signal - NgdPredictor(num_taps, dtype=signal.dtype, **options).process(signal)) ** 2
        )
        if runs > 1 and len(squares) != len(total):
            raise ValueError(f"signals must be of one length, not {len(total)} and {len(squares)}")
        total = total + squares if runs > 1 else squares
    if not runs:
        raise ValueError("signals must hold at least one signal")
    return total / runs


class Trajectory(NamedTuple):
    """For each sample, the two `weights` that predicted it and their `errors` on it."""

    weights: np.ndarray
    errors: np.ndarray


class ErrorSurface:
    """The mean square error with which a neuron of two fixed weights predicts a real signal.

    y(k) = f(w1 x(k-1) + w2 x(k-2)), or if `recurrent`, f(w1 x(k-1) + w2 y(k-1)). There is no bias
    and no scaling, so for tanh the signal should lie within -1 and 1.

    >>> surface = ErrorSurface(np.cos(np.arange(1000)), activation="linear")
    >>> surface.at([0, 2 * np.cos(1)], -np.arange(2)).round(2).tolist()
    [0.5, 0.0]
    """

    def __init__(
        self,
        signal: ArrayLike,
        *,
        recurrent: bool = False,
        activation: str = "tanh",
        slope: float = 1.0,
    ) -> None:
        self.signal = checks.stream("signal", checks.finite_array("signal", signal), np.float32)
        if len(self.signal) < 3:
            raise ValueError(f"signal must have at least 3 samples, not {len(self.signal)}")
        self.recurrent = bool(recurrent)
        self.activation = checks.choice("activation", activation, ("tanh", "linear"))
        self.slope = checks.positive("slope", slope)

    def grid(self, first: ArrayLike, second: ArrayLike) -> np.ndarray:
        """A column for each value of w1 and a row for each of w2, as `contour` takes it."""
        return self.at(
            checks.finite_array("first", first), checks.finite_array("second", second)[:, None]
        )

    def at(self, first: ArrayLike, second: ArrayLike) -> np.ndarray:
        """The error at weights w1 and w2, which broadcast. It is Inf where the neuron blows up."""
        shape = np.broadcast_shapes(np.shape(first), np.shape(second))
        if (count := int(np.prod(shape, dtype=float))) > MAX_POINTS:
            raise ValueError(f"a surface has at most {MAX_POINTS:,} points, not {count:,}")
        w1, w2 = (
            checks.stream("weights", np.broadcast_to(given, shape).ravel(), np.float32)
            for given in (first, second)
        )
        sums, summed = np.empty(count), self._recurrent if self.recurrent else self._feedforward
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, count, _TILE):
                tile = slice(start, start + _TILE)
                sums[tile] = summed(w1[tile], w2[tile])
        return np.where(np.isnan(sums), np.inf, sums / len(self.signal)).reshape(shape)

    def trajectory(self, algorithm: str, start: ArrayLike = (0, 0), **options: Any) -> Trajectory:
        """The path of a rule from the weights `start`. `options` are those of `NgdPredictor`."""
        predictor = NgdPredictor(
            2 - self.recurrent,
            algorithm=algorithm,
            num_feedback=int(self.recurrent),
            activation=self.activation,
            slope=self.slope,
            bias=False,
            scale=False,
            initial_weights=start,
            **options,
        )
        predictions, weights = predictor.trace(self.signal)
        return Trajectory(weights, self.signal - predictions)

    def _feedforward(self, w1: np.ndarray, w2: np.ndarray) -> np.ndarray:
        padded = np.append(np.zeros(2, np.float32), self.signal)[:, None]
        sums, rows = np.zeros(len(w1)), _TILE // len(w1)
        for start in range(0, len(self.signal), rows):
            piece = padded[start : start + rows + 2]
            errors = piece[2:] - self._activate(piece[1:-1] * w1 + piece[:-2] * w2)
            sums += np.einsum("ij,ij->j", errors, errors)
        return sums

    def _recurrent(self, w1: np.ndarray, w2: np.ndarray) -> np.ndarray:
        sums, outputs = np.zeros(len(w1)), np.zeros_like(w1)
        for sample in self.signal:
            sums += np.square(sample - outputs)
            outputs = self._activate(sample * w1 + outputs * w2)
        return sums

    def _activate(self, nets: np.ndarray) -> np.ndarray:
        return activate(nets, self.slope, self.activation == "tanh")
