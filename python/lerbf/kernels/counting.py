"""Deciding symbols, and counting the errors between two streams of labels."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel

BLANK = 0x100  # the label of an item that holds no symbol
CELL = 128

ONES = np.unpackbits(np.arange(BLANK, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.int64)


@kernel
def label_values(points: np.ndarray, values: np.ndarray, labels: np.ndarray) -> None:
    """The index of each value's nearest point. NaN, Inf, and a zero that is no point are blank."""
    x, y, best = values.real, values.imag, np.full(len(values), -np.inf, np.float32)
    labels[:] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for label, point in enumerate(points):
            score = x * point.real + y * point.imag - np.float32(abs(point) ** 2 / 2)
            labels[score > best] = label
            np.maximum(best, score, out=best)
    labels[~np.isfinite(values) | (values == 0) & points.all()] = BLANK


@kernel
def shift_bytes(labels: np.ndarray, shift: int, shifted: np.ndarray) -> None:
    """The bytes that begin `shift` bits into each label but the last. Blanks spread."""
    head, tail = labels[:-1], labels[1:]
    shifted[:] = (head << shift | tail >> 8 - shift) & 0xFF | (head | tail) & BLANK


def half_errors(received: np.ndarray, sent: np.ndarray, bits: int) -> np.ndarray:
    """Twice the wrong bits of each symbol. A blank that is received has half of its bits wrong."""
    wrong = received ^ sent
    return np.where(wrong < BLANK, 2 * ONES[wrong % BLANK], bits) * (sent < BLANK)


@kernel
def tally_cells(received: np.ndarray, sent: np.ndarray, bits: int, cells: np.ndarray) -> None:
    """Fill three rows with each cell's symbols, symbol errors and bit errors.

    A blank that is sent is left out.
    """
    halves = half_errors(received, sent, bits).reshape(-1, CELL)
    cells[0] = np.count_nonzero(sent.reshape(-1, CELL) < BLANK, axis=1)
    cells[1] = np.count_nonzero(halves, axis=1)
    cells[2] = (halves.sum(1) + 1) // 2
