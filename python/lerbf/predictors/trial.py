"""A trial of a large step on the recent past, for signals that change faster than fits follow."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.neuron import OUTPUT_ROW, TARGET_ROW, Recursion, adapt_neuron
from lerbf.predictors.rules import HURRIED_STEP, Learner
from lerbf.predictors.tape import Tape

TRIAL_SPAN = 1024  # samples
_MARGIN = 10 ** (1 / 10)
_HASTE = 3  # settled reviews in a row that end a hurry


def review_haste(tape: Tape, learner: Learner, weights: np.ndarray, is_settled: bool) -> None:
    """Take up the large step where it pays, and give it up once the signal has settled."""
    # Elsewhere a large step lowers the error by following what must stay in it: the near talker
    # of an echo canceller, or the coloured noise of a line enhancer.
    predicts_next = tape.terms.lags[0] == 1 and not tape.terms.num_feedback
    if learner.haste:
        learner.set_haste(learner.haste - 1 if is_settled else _HASTE)
    elif predicts_next and learner.may_hurry and _hurrying_pays(tape, learner, weights):
        learner.set_haste(_HASTE)


def _hurrying_pays(tape: Tape, learner: Learner, weights: np.ndarray) -> bool:
    """Whether `HURRIED_STEP` would have erred 1 dB less than the neuron did. Nothing is changed."""
    begin, state = tape.column - TRIAL_SPAN, learner.state.copy()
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
        errors = abs(targets - np.array([outputs, made]))[:, TRIAL_SPAN // 4 :] ** 2
        hurried, actual = np.nansum(errors, axis=1, dtype=float)
    outputs[:] = made
    return count == TRIAL_SPAN and bool(_MARGIN * hurried < actual)
