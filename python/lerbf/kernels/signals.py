"""The recursions of the second paper's three test signals."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel

# The next value from the drive u and the last four values, newest first.
RECURSIONS = {
    "ar4": lambda u, a, b, c, d: u - 0.41 * d + 1.27 * c - 1.85 * b + 1.79 * a,
    "nonlinear": lambda u, a, b, c, d: a / (1 + a * a) + u * u * u,
    "henon": lambda u, a, b, c, d: 1 + 0.3 * b - 1.4 * a * a,
}


@kernel
def continue_signal(kind: int, past: np.ndarray, samples: np.ndarray) -> None:
    """Turn the drive in `samples` into the signal whose place in `RECURSIONS` is `kind`."""
    recursion, values = list(RECURSIONS.values())[kind], samples.tolist()
    a, b, c, d = past.tolist()
    for k, drive in enumerate(values):
        a, b, c, d = recursion(drive, a, b, c, d), a, b, c
        values[k] = a
    samples[:], past[:] = values, (a, b, c, d)
