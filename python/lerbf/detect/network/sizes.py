"""An equalizer's window: the sizes that users give, and the choice of the others."""

from __future__ import annotations

import math

import numpy as np

from lerbf import checks
from lerbf.detect.network.shape import WindowShape
from lerbf.estimate.channel_fit import ChannelFit

MAX_TAPS, MAX_FEEDBACK, MAX_DELAY = 64, 32, 48


class WindowSizes:
    """The sizes that were asked for: `num_taps` in samples, the others in symbols."""

    def __init__(
        self, num_taps: int | None, delay: int | None, num_feedback: int | None, sps: float
    ) -> None:
        self.num_taps = checks.optional_integer("num_taps", num_taps, 1, MAX_TAPS * max(sps, 2) / 2)
        self.delay = checks.optional_integer("delay", delay, 0, MAX_DELAY)
        self.num_feedback = checks.optional_integer("num_feedback", num_feedback, 0, MAX_FEEDBACK)
        self.sps = sps

    @property
    def are_defaults(self) -> bool:
        return self.num_taps is None and self.delay is None and self.num_feedback is None


def choose_shape(fit: ChannelFit, sizes: WindowSizes, has_interferer: bool) -> WindowShape:
    """Sizes that were not given: enough to hold all of a symbol, and to feed back all the past."""
    (length, branches), parts = fit.taps.shape, 1 + np.iscomplexobj(fit.received)
    latest = MAX_DELAY - fit.lag
    # What is not fed back has to be seen in the window instead, as does an interferer's past.
    uncancelled = 0 if sizes.num_feedback is None else max(length - 1 - sizes.num_feedback, 0)
    delay = (
        min(length + 1 + uncancelled // 2, latest) if sizes.delay is None else sizes.delay - fit.lag
    )
    count = min(max(delay + 1 + uncancelled + has_interferer, 1) * branches, MAX_TAPS)
    if sizes.num_taps is not None:
        count = math.ceil(sizes.num_taps * branches / sizes.sps)
    shape = WindowShape(parts, branches, count, delay, length, 0)
    if sizes.num_taps is not None and sizes.delay is None:
        shape.delay = _best_delay(fit, shape, sizes.num_feedback, latest)
    past = min(max(length + int(shape.ages[-1]) - 1 - shape.delay, 0), MAX_FEEDBACK)
    shape.num_feedback = past if sizes.num_feedback is None else sizes.num_feedback
    return shape


def _best_delay(fit: ChannelFit, shape: WindowShape, num_feedback: int | None, latest: int) -> int:
    """The delay at which a linear equalizer on this window would do best."""
    columns = shape.columns(fit.taps, 0)
    fed_back = MAX_FEEDBACK if num_feedback is None else num_feedback

    def quality(delay: int) -> float:
        others = np.delete(columns, slice(delay, delay + 1 + fed_back), 0)
        covariance = others.T @ others.conj() + fit.noise * np.eye(shape.count)
        return np.vdot(columns[delay], np.linalg.solve(covariance, columns[delay])).real

    return max(range(min(len(columns), latest + 1)), key=quality)
