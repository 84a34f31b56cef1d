"""Spreading the symbols of many users into one stream of chips."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel


@kernel
def spread(symbols: np.ndarray, codes: np.ndarray, chips: np.ndarray) -> None:
    """chips = symbols @ codes, summed in an order that does not depend on the number of rows."""
    chips[:] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for column, code in zip(symbols.T, codes, strict=True):
            chips += column[:, None] * code
