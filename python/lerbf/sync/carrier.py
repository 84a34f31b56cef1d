"""The carrier search that all receivers share: a periodogram of products with the known symbols."""

from __future__ import annotations

import functools

import numpy as np
import scipy.fft

_PADDING = 2  # bins for each cycle in the products' length, between which a parabola does
_SMEAR = 0.05  # cycles that the carrier may turn within products that are added up beforehand


class Periodogram:
    """Of `products[..., symbol]`, each row of which holds a tone within `reach` cycles a symbol.

    The rows are paths, and their powers are raised to `sharpness` and added: at 2, a few strong
    paths outweigh many sidelobes.
    """

    def __init__(self, products: np.ndarray, reach: float, sharpness: int = 2) -> None:
        length = products.shape[-1]
        group = max(min(int(_SMEAR / reach) if reach else length, length), 1)
        if group > 1:
            products = np.add.reduceat(products, np.arange(0, length, group), -1)
        size = _PADDING << (products.shape[-1] - 1).bit_length()
        bins, self._width = _bins(size, reach * group), 1 / (size * group)
        spectra = scipy.fft.fft(products.astype(np.complex64, copy=False), size)[..., bins]
        self._powers = spectra.real**2 + spectra.imag**2
        most = float(self._powers.max()) + 1e-30  # so that no power of it overflows
        self._powers /= most
        self._sums = (self._powers**sharpness).reshape(-1, len(bins)).sum(0)
        self._sharpness, self._reach, self._scale = sharpness, reach, most**0.5

    def peak(self, reach: float | None = None) -> tuple[float, float, np.ndarray]:
        """Within this reach: the best frequency, its amplitude, and each row's power."""
        reach, middle = self._reach if reach is None else reach, len(self._sums) // 2
        most = min(round(reach / self._width), middle - 1)
        best = middle - most + int(self._sums[middle - most : middle + most + 1].argmax())
        before, top, after = (self._sums[best - 1 : best + 2] ** (0.5 / self._sharpness)).tolist()
        shift = min(max((after - before) / (2 * (2 * top - before - after) + 1e-30), -1), 1)
        frequency = min(max((best - middle + shift) * self._width, -reach), reach)
        return frequency, top * self._scale, self._powers[..., best]


@functools.lru_cache(16)
def _bins(size: int, reach: float) -> np.ndarray:
    most = round(reach * size) + 1
    return np.arange(-most, most + 1) % size


def products_by_lag(rows: np.ndarray, known: np.ndarray, lags: int, stride: int = 1) -> np.ndarray:
    """[lag, branch, k]: rows[lag + k stride, branch] times the conjugate of known[k]."""
    rows = np.ascontiguousarray(rows.T, np.complex64)
    step = rows.itemsize
    shape, strides = (lags, len(rows), len(known)), (step, rows.strides[0], step * stride)
    return np.ndarray(shape, rows.dtype, rows, 0, strides) * known.conj().astype(np.complex64)
