"""The predictor and the adaptive filter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.predictors.neuron import AdaptiveNeuron
from lerbf.predictors.terms import MAX_DELAY


class NgdPredictor(AdaptiveNeuron):
    """Predicts each sample from `num_taps` earlier ones, the newest of them `horizon` samples old.

    y(k) = f(w . u(k)), and w moves down the gradient of the squared error (Hanna, Krcmar and
    Mandic). With `scale=False` each rule is its published equation; by default the signal is scaled
    for the neuron and the weights are also refitted by least squares.

    algorithm: lms, nlms, rls, ngd, nngd, eanngd, fanngd, stc or darken_moody.
    degree: adds products of up to so many taps, or x|x|^(p-1) for complex signals.
    num_feedback: past outputs among the inputs, trained by real-time recurrent learning.
    options: dtype (float32 or complex64), step, activation, slope, headroom, bias, scale, refit,
        regularization, adaptation, search_time, search_gain, forgetting and initial_weights.

    >>> tone = 3 + 1e-3 * np.sin(0.3 * np.arange(2000))
    >>> predicted = NgdPredictor(4).process(tone)
    >>> bool(abs(predicted - tone)[1000:].max() < 1e-5)
    True
    """

    num_signals = 1

    def __init__(
        self,
        num_taps: int,
        *,
        algorithm: str = "nngd",
        degree: int = 1,
        num_feedback: int = 0,
        horizon: int = 1,
        **options: Any,
    ) -> None:
        horizon = checks.integer("horizon", horizon, 1, MAX_DELAY)
        super().__init__(
            num_taps,
            horizon,
            algorithm=algorithm,
            degree=degree,
            num_feedback=num_feedback,
            **options,
        )

    def process(self, samples: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
        """The prediction of each sample, in its units."""
        return self._run([checks.stream("samples", samples, self.dtype)], out, False)[0]

    def trace(self, samples: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, and a row of the weights behind each."""
        return self._run([checks.stream("samples", samples, self.dtype)], None, True)


class NgdFilter(AdaptiveNeuron):
    """Estimates a desired signal from the present input and the `num_taps` - 1 before it.

    The weights identify the system between the two, and desired minus output is what is left after
    cancelling. The settings are those of `NgdPredictor`.

    >>> sent = np.random.default_rng(0).normal(size=2000)
    >>> echo = NgdFilter(2, bias=False)
    >>> _ = echo.process(sent, np.convolve(sent, [30, -20])[:-1])
    >>> echo.weights.round(2).tolist()
    [30.0, -20.0]
    """

    num_signals = 2

    def __init__(
        self,
        num_taps: int,
        *,
        algorithm: str = "nlms",
        degree: int = 1,
        num_feedback: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(
            num_taps, 0, algorithm=algorithm, degree=degree, num_feedback=num_feedback, **options
        )

    def process(
        self, samples: ArrayLike, desired: ArrayLike, *, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The estimate of each desired sample, made before learning from it."""
        return self._run(self._pair(samples, desired), out, False)[0]

    def trace(self, samples: ArrayLike, desired: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The estimates, and a row of the weights behind each."""
        return self._run(self._pair(samples, desired), None, True)

    def _pair(self, samples: ArrayLike, desired: ArrayLike) -> list[np.ndarray]:
        inputs = checks.stream("samples", samples, self.dtype)
        targets = checks.stream("desired", desired, self.dtype)
        if len(inputs) != len(targets):
            raise ValueError(
                f"desired must have {len(inputs)} samples, as the input has, not {len(targets)}"
            )
        return [inputs, targets]
