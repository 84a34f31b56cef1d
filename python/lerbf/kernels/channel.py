"""What a channel does to each sample: filtering, resampling and a turning carrier."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel

ONE = 1 << 32  # a whole sample or a whole turn: in fixed point, no rounding error builds up
PHASES = 256


@kernel
def add_filtered(taps: np.ndarray, samples: np.ndarray, sums: np.ndarray) -> None:
    """Add the convolution to `sums`. The samples begin with `len(taps) - 1` earlier ones."""
    with np.errstate(over="ignore", invalid="ignore"):
        for lag, tap in enumerate(taps):
            lagged = samples[len(taps) - 1 - lag : len(samples) - lag]
            # A full complex product would round by its place in the array.
            if tap.real:
                sums += lagged * tap.real
            if tap.imag:
                sums += lagged * (tap - tap.real)


@kernel
def interpolate(
    bank: np.ndarray, samples: np.ndarray, position: int, step: int, outputs: np.ndarray
) -> None:
    """Filter the samples from `position + k step` by the bank's row for that position's fraction.

    Samples and outputs have one column if real and two if complex.
    """
    whole, fraction = np.divmod(position + step * np.arange(len(outputs)), ONE)
    rows = fraction // (ONE // PHASES)
    outputs[:] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for lag, gains in enumerate(bank.T):
            outputs += gains[rows, None] * samples[whole + lag]


@kernel
def rotate(phase: int, step: int, samples: np.ndarray) -> None:
    """Turn sample k by `phase + k step`."""
    turns = (phase + step * np.arange(len(samples))).astype(np.int32)
    angle = turns.astype(np.float32) * np.float32(2 * np.pi / ONE)
    x, y, cosine, sine = samples.real, samples.imag, np.cos(angle), np.sin(angle)
    with np.errstate(over="ignore", invalid="ignore"):
        samples.real, samples.imag = x * cosine - y * sine, x * sine + y * cosine
