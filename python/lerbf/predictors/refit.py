"""Fitting the weights to the recent past by least squares, and deciding when to."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lerbf.kernels.neuron import OUTPUT_ROW, TARGET_ROW, correlate_terms
from lerbf.predictors.tape import Tape
from lerbf.predictors.terms import NET_ROW, Terms
from lerbf.storage import Part

MAX_REFIT_TERMS = 1100
_FULL_CREDIT = 64
_WEIGHT_VARIANCE = 10  # expected on the neuron's scale; the ridge is the error's power over this


class Schedule(Part):
    """Reviews come at doubling intervals after each change, rationed to bound their cost."""

    def __init__(self, terms: Terms, refits: bool) -> None:
        fitted = terms.count * refits
        self.window, self.shortest = max(4096, 32 * fitted), max(32, fitted)
        # The samples that pay for one review.
        self.price = 32768 * max(1, fitted // 32) * max(1, terms.num_rows * refits // 16)
        self.credit, self.paid_until = float(_FULL_CREDIT), 0
        self.restart(0)

    def restart(self, count: int) -> None:
        self.changed_at, self.interval, self.due = count, self.shortest, count + self.shortest

    def advance(self) -> None:
        """Pay for the review that is due, and set the next."""
        earned = (self.due - self.paid_until) / self.price
        self.credit = min(max(self.credit + earned - 1, -8), _FULL_CREDIT)
        self.paid_until, self.interval = self.due, min(2 * self.interval, 8 * self.price)
        self.due += self.interval

    @property
    def heeds_changes(self) -> bool:
        """While reviews are close together they find a change by themselves."""
        return self.credit > 0 and self.interval >= self.window // 2


class Fit(NamedTuple):
    """`better` says whether it beat the running weights on samples that it had not seen."""

    weights: np.ndarray
    better: bool
    is_steady: bool


class Refitter(Part):
    """Fits pasts of several lengths, and keeps the fit that does best on the latest samples.

    The longest past is `memory`: the correlations of `remembered` samples from earlier reviews.
    """

    def __init__(self) -> None:
        self.memory: np.ndarray | float = 0.0
        self.remembered = 0.0

    def fit(
        self, tape: Tape, schedule: Schedule, count: int, slope: float, headroom: float
    ) -> Fit | None:
        """There is none to silence or to damaged samples. Weights that feed back get zeros."""
        span, end = min(count, schedule.window), tape.column
        held_out = min(schedule.interval // 2, schedule.window // 4)
        split, size = end - held_out, tape.terms.count - tape.terms.num_feedback
        with np.errstate(all="ignore"):
            nets = _invert_activation(tape.rows[TARGET_ROW, end - span : end], slope, headroom)
            made = _invert_activation(tape.rows[OUTPUT_ROW, split:end], slope, headroom)
            misses = nets[-held_out:] - made
        misses = misses[np.isfinite(misses)].astype(complex)
        if len(misses) < 8 or (nets[-held_out:] == nets[-1]).all():
            return None
        tape.rows[NET_ROW, end - span : end] = nets

        unseen, fresh = (
            min(n, span) - held_out for n in (schedule.interval, count - schedule.changed_at)
        )
        lengths = sorted({span - held_out, unseen, fresh, max(fresh // 4, min(fresh, 2 * size))})
        offsets = np.append(tape.offsets[:size], NET_ROW * tape.rows.shape[1])
        edges = [end, split, *(split - length for length in lengths)]
        grams = np.empty((len(edges), size + 1, size + 1), np.promote_types(nets.dtype, float))
        for gram, (stop, start) in zip(grams, pairwise(edges), strict=False):
            correlate_terms(tape.rows, offsets, start, stop, gram)
        last, pasts = grams[0], grams[1:]
        for shorter, longer in pairwise(pasts[:-1]):
            longer += shorter
        pasts[-1] = self.memory + pasts[lengths.index(unseen)]
        sizes = np.array([*lengths, self.remembered + unseen])

        running_error = np.vdot(misses, misses).real
        noise = min(running_error, last[-1, -1].real) / len(misses)
        trials = np.append(_solve(pasts, noise), np.full((len(pasts), 1), -1), axis=1)
        errors = abs((trials.conj() @ last * trials).sum(1))
        # A short fit is the likelier to have done well by luck, and the more so with products.
        scores = errors * (1 + size / sizes) ** 4 / sizes ** (0.2 * (tape.terms.degree > 1))
        best = int(np.argmin(scores))
        kept = min(1, 16 * schedule.window / sizes[best])
        self.memory, self.remembered = (
            kept * (pasts[best] + last),
            float(kept * (sizes[best] + held_out)),
        )
        weights = np.zeros(tape.terms.count, grams.dtype)
        weights[:size] = _solve(pasts[best] + last, min(noise, errors[best] / len(misses)))
        return Fit(weights, errors[best] < running_error, sizes[best] >= fresh)


def _invert_activation(values: np.ndarray, slope: float, headroom: float) -> np.ndarray:
    if not headroom:
        return values / slope
    parts = (values.view(np.float32) / headroom).clip(-0.99, 0.99)
    return (np.arctanh(parts) * (headroom / slope)).view(values.dtype)


def _solve(grams: np.ndarray, noise: float) -> np.ndarray:
    """The last row and column of each matrix are the target's."""
    normal = grams[..., :-1, :-1].copy()
    diagonal = np.einsum("...ii->...i", normal)
    diagonal += 1e-12 * abs(diagonal) + noise / _WEIGHT_VARIANCE + 1e-200
    return np.linalg.solve(normal, grams[..., :-1, -1:])[..., 0]
