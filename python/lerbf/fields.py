"""Reading a saved model, with errors that name the field."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lerbf import checks


class Fields:
    """A dictionary whose values are checked as they are taken."""

    def __init__(self, values: dict[str, Any], path: str = "") -> None:
        self.values, self._path = values, path

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise ValueError(f"{self._path}{name} is missing")
        return self.values[name]

    def group(self, name: str) -> Fields:
        return Fields(self[name], f"{self._path}{name}.")

    def integer(self, name: str, low: float = -(2**62), high: float = 2**62) -> int:
        return checks.integer(self._path + name, self[name], low, high)

    def number(self, name: str, low: float = -math.inf, high: float = math.inf) -> float:
        return checks.number(self._path + name, self[name], low, high)

    def positive(self, name: str) -> float:
        return checks.positive(self._path + name, self[name])

    def array(self, name: str, dtype: DTypeLike, *shape: int | range | None) -> np.ndarray:
        """A finite, contiguous copy. An axis may have any length that is in its range, or None."""
        array = np.asarray(self[name])
        fits = array.ndim == len(shape) and all(
            wanted is None or size in (wanted if isinstance(wanted, range) else (wanted,))
            for size, wanted in zip(array.shape, shape, strict=True)
        )
        if not fits:
            raise ValueError(f"{self._path}{name} has the shape {array.shape}, not {shape}")
        if array.size and not (
            np.can_cast(array.dtype, dtype, "same_kind") and np.isfinite(array).all()
        ):
            raise ValueError(f"{self._path}{name} must hold finite values of {np.dtype(dtype)}")
        return np.array(array, dtype, order="C")
