"""Fitting the weights to the recent past by least squares, and deciding when to."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.neuron import each_part
from lerbf.storage import Part

MAX_REFIT_TERMS = 520
_FULL_CREDIT = 64


class Schedule(Part):
    """Reviews come at doubling intervals after each change, and are rationed to bound their cost."""

    def __init__(self, num_terms: int, refits: bool) -> None:
        self.window = max(4096, 32 * num_terms) if refits else 4096
        self.shortest = max(32, num_terms) if refits else 32
        self.price = 32768 * (max(1, num_terms // 24) if refits else 1)  # samples for one review
        self.credit, self.paid_until = float(_FULL_CREDIT), 0
        self.restart(0)

    def restart(self, count: int) -> None:
        self.changed_at, self.interval, self.due = count, self.shortest, count + self.shortest

    def advance(self) -> None:
        """Pay for the review that is due, and set the next."""
        earned = (self.due - self.paid_until) / self.price
        self.credit = min(max(self.credit + earned - 1, -8), _FULL_CREDIT)
        self.paid_until, self.interval = self.due, min(2 * self.interval, 4 * self.price)
        self.due += self.interval

    @property
    def heeds_changes(self) -> bool:
        """While reviews are close together they find a change by themselves."""
        return self.credit > 0 and self.interval >= self.window // 2


def invert_activation(values: np.ndarray, slope: float, headroom: float) -> np.ndarray:
    if not headroom:
        return values / slope
    return each_part(lambda part: np.arctanh((part / headroom).clip(-0.99, 0.99)), values) * (headroom / slope)


def best_fit(
    terms: np.ndarray, targets: np.ndarray, held_out: int, since_change: int, error_so_far: float
) -> tuple[np.ndarray, float, bool]:
    """Fit to a long past and to shorter ones, and keep the fit that does best on the last samples.

    Returns its weights, its mean square error on the `held_out` samples before it saw them, and
    whether it is the longest. Targets that are NaN are left out.
    """
    rows = np.vstack([terms, targets], dtype=np.promote_types(terms.dtype, float))
    struck = np.isnan(targets)
    if struck.any():
        rows[:, struck] = 0
    split = len(targets) - held_out
    fresh = min(since_change - held_out, split)
    lengths = sorted({split, *(n for n in (fresh // 4, fresh) if n >= 2 * len(terms))})
    edges = [split - length for length in (0, *lengths)]
    grams = np.cumsum([_gram(rows[:, a:b]) for a, b in zip(edges[1:], edges, strict=False)], 0)
    last = rows[:, split:]
    usable = np.count_nonzero(~struck[split:])
    # Weights of about 1 are expected on this scale, which makes the error the right ridge.
    ridge = min(error_so_far, np.vdot(last[-1], last[-1]).real / usable)
    errors = (abs(last[-1] - _solve(grams, ridge) @ last[:-1]) ** 2).sum(1) / usable
    # A short fit is the likelier to have done well by luck.
    best = int(np.argmin(errors * (1 + len(terms) / np.array(lengths)) ** 4))
    weights = _solve(grams[best] + _gram(last), min(ridge, errors[best]))
    return weights, float(errors[best]), best == len(lengths) - 1


def _gram(rows: np.ndarray) -> np.ndarray:
    return rows.conj() @ rows.T


def _solve(grams: np.ndarray, ridge: float) -> np.ndarray:
    normal = grams[..., :-1, :-1].copy()
    diagonal = np.einsum("...ii->...i", normal)
    diagonal += 1e-12 * diagonal + ridge + 1e-200
    return np.linalg.solve(normal, grams[..., :-1, -1:])[..., 0]
