"""Random streams in which any item follows from the key and its index alone.

The generator is Threefry-4x32 with 13 rounds (Salmon and others, "Parallel random numbers: as easy
as 1, 2, 3", 2011). Words come in groups of 256: each of the four outputs of 64 counters in turn.
"""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel

_ROW = 64
_GROUP = 4 * _ROW
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))


def _groups(key: np.ndarray, first: int, count: int) -> tuple[np.ndarray, slice]:
    """The groups that hold `count` words from `first`, and where those lie in them."""
    group, start = divmod(first, _GROUP)
    size = -(-(start + count) // _GROUP) * _ROW
    counters = np.arange(size, dtype=np.uint64) + np.uint64(group * _ROW)
    keys = np.append(key, np.bitwise_xor.reduce(key) ^ np.uint32(0x1BD11BDA))
    state = np.zeros((4, size), np.uint32)
    state[0], state[1] = counters, counters >> np.uint64(32)
    for turn in range(13):
        if turn % 4 == 0:
            state += np.roll(keys, -turn // 4)[:4, None]
            state[3] += np.uint32(turn // 4)
        partners = (3, 1) if turn % 2 else (1, 3)
        for row, partner, bits in zip((0, 2), partners, _ROTATIONS[turn % 8], strict=True):
            state[row] += state[partner]
            state[partner] = (state[partner] << bits | state[partner] >> 32 - bits) ^ state[row]
    return state.reshape(4, -1, _ROW).swapaxes(0, 1).ravel(), slice(start, start + count)


def _words(key: np.ndarray, first: int, count: int) -> np.ndarray:
    words, wanted = _groups(key, first, count)
    return words[wanted]


@kernel
def draw_words(key: np.ndarray, first: int, words: np.ndarray) -> None:
    """Fill `words` with uniform 32-bit numbers, from index `first` of the stream."""
    words[:] = _words(key, first, len(words))


@kernel
def add_gaussian(key: np.ndarray, first: int, deviation: float, samples: np.ndarray) -> None:
    """Add Gaussian noise, by the Box-Muller transform of each group's two halves.

    The radius takes 40 bits, so the tails are true out to 7.5 deviations.
    """
    words, wanted = _groups(key, first, len(samples))
    coarse, mixed = words.reshape(-1, 2, _GROUP // 2).swapaxes(0, 1)
    uniform = ((coarse >> 1) * 2.0**-31 + ((mixed & 0x1FF) + 0.5) * 2.0**-40).astype(np.float32)
    radius = np.sqrt(-2 * np.log(uniform)) * np.float32(deviation)
    angle = (mixed >> 9 << 9).view(np.int32).astype(np.float32) * np.float32(np.pi * 2.0**-31)
    samples += np.hstack([radius * np.cos(angle), radius * np.sin(angle)]).ravel()[wanted]


@kernel
def draw_bursts(
    key: np.ndarray,
    first: int,
    points: np.ndarray,
    preamble: np.ndarray,
    payload_length: int,
    period: int,
    repeat: bool,
    symbols: np.ndarray,
) -> None:
    """Fill `symbols` from index `first` of a stream of bursts: preamble, random points, zeros."""
    burst, place = np.divmod(first + np.arange(len(symbols)), period)
    known = place < len(preamble)
    payload = ~known & (place < len(preamble) + payload_length)
    symbols[:] = 0
    symbols[known] = preamble[place[known]]
    if payload.any():
        index = (place - len(preamble) + (0 if repeat else burst * payload_length))[payload]
        # Indices go up by one, or wrap to zero: two stretches of words hold them all.
        start = int(index[0])
        before, onward = _words(key, 0, np.max(index[index < start], initial=-1) + 1), index - start
        words = np.append(before, _words(key, start, int(onward.max()) + 1))
        drawn = words[np.where(onward < 0, index, len(before) + onward)]
        symbols[payload] = points[drawn.astype(np.int64) * len(points) >> 32]
