"""The sum of many users' spread symbols."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.detect.cdma.codes import unit_codes, user_powers
from lerbf.kernels.spreading import spread


class CdmaTransmitter:
    """Spreads each user's symbols with that user's code, and adds the users up.

    `codes` has one row a user, from `spreading_codes` or of your own. Each is scaled to energy 1,
    so that a symbol of magnitude 1 goes out with the energy given in `powers` (linear, default 1).

    >>> CdmaTransmitter([[1, 1, 1, 1], [1, -1, 1, -1]], powers=[4, 16]).process([[1, -1]])
    array([-1.,  3., -1.,  3.], dtype=float32)
    """

    def __init__(self, codes: ArrayLike, powers: ArrayLike = 1.0) -> None:
        self.codes = unit_codes(codes)
        self.num_users, self.spreading_factor = self.codes.shape
        self.powers = powers

    @property
    def powers(self) -> ArrayLike:
        return self._powers

    @powers.setter
    def powers(self, powers: ArrayLike) -> None:
        self._powers = user_powers(powers, self.num_users)
        scaled = self.codes * np.sqrt(self._powers)[:, None]
        self._real_weights = np.ascontiguousarray(scaled.real, np.float32)
        by_part = np.stack([scaled, 1j * scaled], 1).reshape(2 * self.num_users, -1)
        self._complex_weights = np.ascontiguousarray(by_part, np.complex64).view(np.float32)

    def process(self, symbols: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """The chips for `symbols`, which has one row a symbol period and one column a user."""
        given = np.asarray(symbols)
        if given.shape[1:] != (self.num_users,) and (given.ndim, self.num_users) != (1, 1):
            raise ValueError(
                f"symbols must have one column for each of {self.num_users} users, "
                f"not the shape {given.shape}"
            )
        is_complex = np.iscomplexobj(given) or np.iscomplexobj(self.codes)
        dtype = np.complex64 if is_complex else np.float32
        weights = self._complex_weights if is_complex else self._real_weights
        rows = checks.stream("symbols", given.ravel(), dtype).view(np.float32)
        size = len(given) * self.spreading_factor
        chips = np.empty(size, dtype) if out is None else out
        if chips.dtype != dtype or chips.shape != (size,):
            raise ValueError(f"out must hold {size} items of {np.dtype(dtype).name}")
        rows = rows.reshape(-1, len(weights))
        spread(rows, weights, chips.view(np.float32).reshape(-1, weights.shape[1]))
        return chips
