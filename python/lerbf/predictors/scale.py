"""The offset and deviation by which one signal is brought to the neuron's scale."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.neuron import standardize
from lerbf.storage import Part

SPIKE = 32.0  # deviations
SURGE, SURGE_SPAN = 4, 64  # so many spikes within so many samples are a new level
FAR_FALL = 1e4  # a fall in level that float32 could not follow without a new scale
_SMALLEST, _LARGEST = 1e-30, 1e37  # deviations whose inverses are safe in float32


class Scale(Part):
    """Follows a signal's level, unless it is given a fixed `limit` and leaves the signal as it is.

    An offset is taken out only where it is above `tolerated_offset` deviations.
    """

    def __init__(self, limit: float | None, tolerated_offset: float) -> None:
        self.automatic, self.limit = limit is None, limit or SPIKE
        self.offset, self.deviation = 0j, _SMALLEST if self.automatic else 1.0
        self.tolerated_offset = tolerated_offset

    @property
    def blank(self) -> bool:
        """Whether there has been nothing but silence."""
        return self.deviation == _SMALLEST

    def out_of_range(self, samples: np.ndarray) -> np.ndarray:
        """Which samples are spikes, NaN or Inf."""
        scaled = np.empty_like(samples)
        if standardize(samples, self.offset, 1 / self.deviation, self.limit, scaled):
            return np.zeros(len(samples), bool)
        within = np.abs(scaled.view(np.float32)) <= np.float32(self.limit)
        return ~(within[::2] & within[1::2] if samples.dtype.kind == "c" else within)

    def first_surge(self, samples: np.ndarray, damaged: np.ndarray, start: int) -> int | None:
        """The first sample from `start` on that completes a surge."""
        if not self.automatic:
            return None
        spikes = np.flatnonzero(damaged & np.isfinite(samples))
        if not self.blank:
            lasts = spikes[SURGE - 1 :]
            spikes = lasts[lasts - spikes[: len(lasts)] < SURGE_SPAN]
        spikes = spikes[spikes >= start]
        return int(spikes[0]) if len(spikes) else None

    def rise(self, samples: np.ndarray) -> None:
        """Make room for the surge that the last `SURGE_SPAN` samples end in, if they do."""
        damaged = self.out_of_range(samples)
        if self.first_surge(samples, damaged, len(samples) - 1) is not None:
            sizes = abs(samples[damaged & np.isfinite(samples)].astype(complex) - self.offset)
            self.deviation = min(float(np.median(sizes)), _LARGEST)

    def follow(self, samples: np.ndarray, latest: int, least_fall: float, recenter: bool) -> bool:
        """Move to the level of `samples` if that is far off, and say whether it was.

        The deviation rises with the `latest` of them. It falls by no less than the factor
        `least_fall`, and only with all of them, unless the latest are a world apart.
        """
        if not self.automatic:
            return False
        samples = samples[~self.out_of_range(samples)]
        if len(samples) < 2:
            return False
        samples = samples.astype(np.promote_types(samples.dtype, float))
        if latest >= 128 and 0 < samples[-latest:].std() < self.deviation / FAR_FALL:
            samples = samples[-latest:]
        mean = samples.mean()
        centered = samples - mean
        powers = (centered * centered.conj()).real
        # The last term keeps sparse pulses from being taken for spikes.
        power = max(powers.mean(), powers[-latest:].mean(), powers.max() * 4 / SPIKE**2)
        deviation = float(max(np.sqrt(power), 1e-6 * abs(mean)))
        offset = complex(mean) if abs(mean) / self.tolerated_offset > deviation else 0j
        offset = offset if recenter else self.offset
        moved = abs(offset - self.offset) > deviation / 2
        ratio = deviation / self.deviation
        if deviation <= _SMALLEST or not (
            ratio > 1.5 or ratio < 1 / least_fall or (moved and ratio > 0.5)
        ):
            return False
        self.offset, self.deviation = offset, min(deviation, _LARGEST)
        return True
