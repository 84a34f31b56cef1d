"""The error rate that a channel and its noise foretell, where no posteriors are at hand."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from lerbf.signal.constellation import Constellation

_LONGEST = 4  # errors in a row that are counted; longer events add little


def union_error_rate(
    target: np.ndarray, error: float, shrinks: bool, constellation: Constellation
) -> float:
    """Of sequence estimation on symbols through `target`, in noise of variance `error`.

    A union estimate over events of errors to neighbouring points. A DFE `shrinks` their distance.
    """
    forms, counts, weights = _events(constellation.is_complex, constellation.neighbours)
    correlation = np.correlate(np.concatenate([target, np.zeros(_LONGEST - 1)]), target, "valid")
    distances = np.maximum((forms @ correlation).real - shrinks * error * counts, 0)
    parts = 1 + np.iscomplexobj(target)
    exponents = distances * ((constellation.spacing / constellation.rms) ** 2 * parts / (8 * error))
    # Q(sqrt(2 x)), to within a fifth.
    rate = weights @ (np.exp(-np.minimum(exponents, 100)) / np.sqrt(4 * math.pi * exponents + 4))
    return min(float(rate), constellation.guessing)


@functools.lru_cache(16)
def _events(is_complex: bool, neighbours: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each event: its autocorrelation, its errors, and those times its chance."""
    steps = (0, 1, -1, 1j, -1j) if is_complex else (0, 1, -1)
    events = np.array([(1, *rest) for rest in itertools.product(steps, repeat=_LONGEST - 1)])
    forms = np.array([np.correlate(event, event, "full")[_LONGEST - 1 :] for event in events])
    forms[:, 1:] *= 2
    counts = np.count_nonzero(events, 1)
    chance = neighbours / (len(steps) - 1)
    return forms, counts, neighbours * counts * chance ** (counts - 1)
