"""Making sure that a sent stream is of the kind that an error counter was told to expect."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.counting import BLANK

_SPAN = 2048  # the first counted items, which are the ones checked
_QUARTER = _SPAN // 4


class SentCheck:
    """QPSK counted as BPSK, or packed bits as unpacked ones, would hide errors without a sign."""

    def __init__(self, points: np.ndarray | None, bits: int, packed: bool) -> None:
        self._points, self._bits, self._packed = points, bits, packed
        self._items, self._labels = np.zeros(0, np.uint8), np.zeros(0, np.uint16)
        self._fault: str | None = None

    def take(self, items: np.ndarray, labels: np.ndarray) -> None:
        """A stream that is refused stays so, and its `labels` are blanked: none is counted."""
        if len(self._items) < _SPAN and not self._fault:
            counted = np.flatnonzero(labels < BLANK)[: _SPAN - len(self._items)]
            self._items = np.append(self._items, items[counted])
            self._labels = np.append(self._labels, labels[counted])
            self._fault = self._find_fault() if len(counted) else None
        if self._fault:
            labels[:] = BLANK
            raise ValueError(f"sent holds {self._fault}")

    def _find_fault(self) -> str | None:
        items, points = self._items, self._points
        if points is not None:
            radii, nearest = abs(points), points[self._labels]
            # Where all points have one size, the scale changes no decision.
            gain = radii[0] / np.median(abs(items)) if np.allclose(radii, radii[0]) else 1
            spacing = np.sort(abs(points - points[:, None]))[:, 1].min()
            strays = items[abs(gain * items - nearest) > spacing / 8]
            if len(strays) > _QUARTER:
                return f"symbols such as {strays[0]:.3g}, which are not points of constellation"
        elif np.count_nonzero(items != self._labels) > _QUARTER:
            return f"bytes of more than bits_per_item={self._bits} bits: are they packed?"
        elif self._packed and items.max() == 1 and _QUARTER < items.sum() < len(items) - _QUARTER:
            return "only bytes of 0 and 1, so its bits are not packed"
        return None
