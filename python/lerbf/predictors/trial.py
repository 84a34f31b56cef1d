"""A trial of a large step on the recent past, for signals that change faster than fits follow."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.neuron import OUTPUT_ROW, TARGET_ROW, Recursion, adapt_neuron
from lerbf.predictors.rules import HURRIED_STEP, Learner
from lerbf.predictors.tape import Tape
from lerbf.storage import Part

_SHORTEST, _LONGEST = 1024, 4096  # samples in a trial
_MARGIN = 10 ** (1 / 10)
_PATIENCE = 6  # reviews


class Haste(Part):
    """Takes up the large step when two trials close together favour it: one may be a lone change.

    It is given up when fits beat it at `_PATIENCE` reviews in a row.
    """

    def __init__(self) -> None:
        self.reviews_left = 0  # of the hurry, or in which a second trial must be won

    def review(
        self, tape: Tape, learner: Learner, weights: np.ndarray, interval: int, fit_won: bool
    ) -> None:
        span = min(interval, _LONGEST)  # so it begins well after the last change that was seen
        # Elsewhere a large step lowers the error by following what must stay in it: the near
        # talker of an echo canceller, or the coloured noise of a line enhancer.
        predicts_next = tape.terms.lags[0] == 1 and not tape.terms.num_feedback
        if span < _SHORTEST or not (predicts_next and learner.may_hurry):
            return
        pays = not fit_won if learner.hurried else _hurrying_pays(tape, learner, weights, span)
        left = self.reviews_left
        self.reviews_left = _PATIENCE if pays else max(left - 1, 0)
        if pays and left and not learner.hurried:
            learner.set_hurried(True)
        elif learner.hurried and not self.reviews_left:
            learner.set_hurried(False)


def _hurrying_pays(tape: Tape, learner: Learner, weights: np.ndarray, span: int) -> bool:
    """Whether `HURRIED_STEP` would have erred 1 dB less than the neuron did. Nothing is changed."""
    begin, state = tape.column - span, learner.state.copy()
    state["recursion"], state["step"], state["armed"] = Recursion.FEEDFORWARD, HURRIED_STEP, False
    state["last_rate"] = state["last_gradient"] = 0
    targets, outputs = (tape.rows[row, begin : tape.column] for row in (TARGET_ROW, OUTPUT_ROW))
    made = outputs.copy()
    count = adapt_neuron(
        tape.rows, tape.offsets, weights.copy(), np.zeros_like(learner.memory), state, begin,
        np.empty_like(made), np.empty((0, len(weights)), weights.dtype),
    )  # fmt: skip
    with np.errstate(over="ignore", invalid="ignore"):
        # The first quarter is left out: the trial starts from weights that have seen it.
        errors = abs(targets - np.array([outputs, made]))[:, span // 4 :] ** 2
        hurried, actual = np.nansum(errors, axis=1, dtype=float)
    outputs[:] = made
    return count == span and bool(_MARGIN * hurried < actual)
