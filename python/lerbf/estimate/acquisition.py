"""From a tag to a first estimate: carrier, gain, DC and channel, from the start of the preamble."""

from __future__ import annotations

import math

from lerbf.estimate.channel_fit import EARLIEST_PEAK, LATEST_PEAK, MARGIN, ChannelFit, fit_channel
from lerbf.estimate.regressors import Regressors
from lerbf.sync.carrier import Periodogram, products_by_lag
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import NoPreamble, Tuner

FIRST_FIT = 256  # symbols over which carrier and clock are taken to stand still
MAX_LEAD = 30  # symbols that the channel's center may lie after the tag, within the latency
_USUAL_OFFSET = 0.008  # cycles a symbol, as a simulation or a loop ahead of us leaves it
_RIVAL = 0.7  # of the highest peak, from which one at a usual offset is fitted as well


def acquire(
    samples: SampleBuffer, tuner: Tuner, known: Regressors, offset: float | None = None
) -> ChannelFit:
    """Fit the symbols `known` near the tuner, and leave that at their first tap.

    The carrier is sought, unless its `offset` is given.
    """
    tuner.level(samples, len(known))
    offsets, chance = [offset or 0.0], 0.0
    if samples.parts == 2 and offset is None:
        offsets, chance = (
            _carriers(samples, tuner, known),
            math.log1p(2 * tuner.band.reach * len(known)),
        )
    fits, refusal = [], NoPreamble()
    start = tuner.state.copy()
    for tried in offsets:
        tuner.state = start.copy()
        tuner.retune(tried)
        try:
            fits.append((fit_ahead(samples, tuner, known, chance), tuner.state))
        except NoPreamble as failure:
            refusal = failure
    if not fits:
        raise refusal
    fit, tuner.state = max(fits, key=lambda pair: pair[0].evidence)
    if fit.lag + fit.center > MAX_LEAD:
        raise NoPreamble(f"the preamble arrives {fit.lag + fit.center:.0f} symbols after the tag")
    tuner.shift(fit.lag)
    return fit


def fit_ahead(
    samples: SampleBuffer, tuner: Tuner, known: Regressors, chance: float = 0
) -> ChannelFit:
    """Fit the rows from the tuner on, and hand it the DC and the carrier that are left in them."""
    count, is_complex = len(known) + 2 * MARGIN + 8, samples.parts == 2
    dc_shape = tuner.rotor(-MARGIN, count) if tuner.passes_dc else None
    fit = fit_channel(tuner.read(samples, -MARGIN, count), known, dc_shape, is_complex, chance)
    tuner.state["dc"] += fit.dc / tuner.gain
    if fit.frequency:
        tuner.retune(tuner.offset + fit.frequency / math.tau * tuner.band.sps / tuner.step)
        tuner.state["phase"] += fit.frequency * MARGIN
    return fit


def _carriers(samples: SampleBuffer, tuner: Tuner, known: Regressors) -> list[float]:
    """The offset at which the rows correlate best with the symbols, and any that rivals it."""
    (lanes, reach), lags = tuner.band.lanes(True), LATEST_PEAK - EARLIEST_PEAK + 1
    peaks = []
    for lane in lanes:
        tuner.retune(lane)
        products = products_by_lag(
            tuner.read(samples, EARLIEST_PEAK, len(known) + lags), known.centered, lags
        )
        periodogram = Periodogram(products, reach)
        frequency, height, _ = periodogram.peak()
        peaks.append((height, lane + frequency))
    height, best = max(peaks)
    # In a short preamble, data at some other lag and carrier may match it as well by chance.
    if len(lanes) == 1 and abs(best) > _USUAL_OFFSET + 1 / len(known):
        usual, rival, _ = periodogram.peak(_USUAL_OFFSET)
        if rival > _RIVAL * height:
            return [best, usual]
    return [best]
