"""Streams of labels: holding them, and finding where one lies in another."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.counting import BLANK, shift_bytes

_SIGNIFICANCE = 7.0  # deviations, which chance reaches once in 1e12 tries


class LabelQueue:
    """The recent part of a stream. Outside of it, every label reads as blank."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.start = self.end = 0
        self._store = np.empty(0, np.uint16)
        self._origin = 0  # the stream index of the store's first item

    def extend(self, count: int) -> np.ndarray:
        """Room for the next labels, for the caller to fill."""
        if self.end + count - self._origin > len(self._store):
            kept = self._store[self.start - self._origin : self.end - self._origin]
            if 2 * len(kept) + count > len(self._store):
                self._store = np.empty(4 * len(kept) + count, np.uint16)
            self._store[: len(kept)], self._origin = kept, self.start
        self.end += count
        return self._store[self.end - count - self._origin : self.end - self._origin]

    def forget_before(self, index: int) -> None:
        self.start = min(max(self.start, index), self.end)

    def read(self, first: int, count: int, bit_offset: int = 0) -> np.ndarray:
        """`count` labels that begin `bit_offset` bits after the label at `first`.

        Only labels of 8 bits can be read from within.
        """
        whole, shift = divmod(bit_offset, self.bits)
        first += whole
        if shift:
            labels = np.empty(count, np.uint16)
            shift_bytes(self.read(first, count + 1), shift, labels)
            return labels
        low, high = max(first, self.start), min(first + count, self.end)
        held = self._store[low - self._origin : max(high, low) - self._origin]
        if len(held) == count:
            return held
        labels = np.full(count, BLANK, np.uint16)
        labels[low - first : low - first + len(held)] = held
        return labels


def match_scores(probe: np.ndarray, around: np.ndarray, bits: int, stride: int) -> np.ndarray:
    """How well `probe` matches at every `stride` bits into `around`. Zero where chance could."""
    from scipy import fft

    if probe.min() >= BLANK or around.min() >= BLANK:
        return np.zeros((len(around) - len(probe)) * bits // stride + 1)
    pattern, stream = _signs(probe, bits), _signs(around, bits)
    # Without its mean, a pattern of mostly zeros does not match a stream that is stuck at zero.
    pattern -= abs(pattern) * (float(pattern.sum()) / int(np.count_nonzero(pattern)))
    size = fft.next_fast_len(len(stream), real=True)
    product = fft.rfft(stream, size) * fft.rfft(pattern, size).conj()
    scores = fft.irfft(product, size)[: len(stream) - len(pattern) + 1 : stride]
    return np.where(scores > _SIGNIFICANCE * max(float(np.linalg.norm(pattern)), 1), scores, 0)


def period(probe: np.ndarray, ahead: np.ndarray, bits: int, stride: int) -> float:
    """The bits after which `probe` comes again in `ahead`, which begins with it."""
    scores = match_scores(probe, ahead, bits, stride)
    repeats = np.flatnonzero(scores[1:] > 0.9 * scores[0])
    return (repeats[0] + 1) * stride if len(repeats) else np.inf


def _signs(labels: np.ndarray, bits: int) -> np.ndarray:
    table = np.zeros((BLANK + 1, bits), np.float32)
    table[:BLANK] = (np.arange(BLANK)[:, None] >> np.arange(bits)[::-1] & 1) * 2 - 1
    return table.take(labels, axis=0, mode="clip").ravel()


def change_point(evidence: np.ndarray, threshold: float) -> tuple[int, int | None]:
    """Page's test: where the evidence last began to pile up, and where it passed the threshold."""
    total = np.concatenate([[0], evidence.cumsum()])
    pile = total - np.minimum.accumulate(total)
    alarm = int((pile > threshold).argmax()) or None
    return int(np.flatnonzero(pile[:alarm] == 0)[-1]), alarm
