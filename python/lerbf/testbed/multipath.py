"""Named multipath channels."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks

MAX_TAPS = 4096

# One tap a symbol. The two of the paper are Chen, Mulgrew and Hanzo's equalization example.
CHANNELS = {
    "flat": (1.0,),
    "paper": (0.5, 1.0),
    "paper_cochannel": (1.0, 0.5),
    "proakis_a": (0.04, -0.05, 0.07, -0.21, -0.5, 0.72, 0.36, 0.0, 0.21, 0.03, 0.07),
    "proakis_b": (0.407, 0.815, 0.407),
    "proakis_c": (0.227, 0.460, 0.688, 0.460, 0.227),
}


def channel_taps(taps: str | ArrayLike, sps: int = 1, name: str = "taps") -> np.ndarray:
    """One tap a sample: the given ones, or a named channel's with `sps - 1` zeros between them.

    >>> channel_taps("paper", sps=2).tolist()
    [0.5, 0.0, 1.0]
    """
    if isinstance(taps, str):
        paths = CHANNELS[checks.choice(name, taps.replace("-", "_").replace(" ", "_"), CHANNELS)]
        return np.kron(paths, np.eye(1, sps)[0])[: (len(paths) - 1) * sps + 1]
    given = checks.finite_array(name, taps)
    checks.integer(f"the length of {name}", len(given), 1, MAX_TAPS)
    checks.number(f"the largest of {name}", np.abs(given).max(), 1e-9, 1e9)
    return given
