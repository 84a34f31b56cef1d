"""An RBF network's centers and decision boundary in a plane, from a receiver's status."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

_GRID = 160
_MOST_CENTERS = 256  # the heaviest, which bounds the time that a picture takes


class NetworkPlane:
    """The two coordinates of the window that best tell the symbols apart, as x + jy.

    They are one sample's parts if the samples are complex, and else two samples `lag` apart, the
    newer on x. For a window of just those two the boundary is the receiver's own. For a longer one
    it is that of the network summed over the other coordinates.
    """

    def __init__(self, status: Mapping[str, Any]) -> None:
        weights = np.abs(status["weights"])
        kept = np.argsort(weights)[-_MOST_CENTERS:]
        centers = np.reshape(status["centers"], (len(weights), -1))[kept]
        self._labels, self._widths = status["labels"][kept], status["widths"][kept]
        size, is_complex = centers.shape[1], centers.shape[1] > status["num_taps"]
        metric = status["metric"].reshape(size, size) if len(status["metric"]) else np.eye(size)
        if size == 1:
            centers, metric, size = np.pad(centers, [(0, 0), (0, 1)]), np.pad(metric, (0, 1)), 2
        shown = self._most_telling(centers, is_complex)
        hidden = np.setdiff1d(np.arange(size), shown)
        across = metric[np.ix_(shown, hidden)]
        absorbed = across @ np.linalg.pinv(metric[np.ix_(hidden, hidden)], 1e-6) @ across.T
        self._metric = metric[np.ix_(shown, shown)] - absorbed
        self._log_heights = np.log(weights[kept] + 1e-300) + len(hidden) / 2 * np.log(self._widths)
        self.centers: np.ndarray = centers[:, shown] @ [1, 1j]
        self.lag = int(shown[1] - shown[0])

    def decide(self, points: np.ndarray) -> np.ndarray:
        """The label of the symbol that is decided at each point."""
        (xx, xy), (_, yy) = self._metric
        scores = np.full((int(self._labels.max()) + 1, *points.shape), -np.inf, np.float32)
        nodes = zip(self.centers, self._widths, self._log_heights, self._labels, strict=True)
        for center, width, log_height, label in nodes:
            x, y = points.real - center.real, points.imag - center.imag
            log_answer = log_height - (xx * x * x + 2 * xy * x * y + yy * y * y) / width
            np.logaddexp(scores[label], log_answer, out=scores[label])
        return scores.argmax(0)

    def boundary(self, limit: float) -> np.ndarray:
        """Points between which the decision changes, out to `limit` on both axes."""
        axis = np.linspace(-limit, limit, _GRID)
        grid = axis + 1j * axis[:, None]
        labels = self.decide(grid)
        pairs = ((grid, labels), (grid.T, labels.T))
        return np.concatenate([((at[1:] + at[:-1]) / 2)[by[1:] != by[:-1]] for at, by in pairs])

    def _most_telling(self, centers: np.ndarray, is_complex: bool) -> np.ndarray:
        spread = np.var([centers[self._labels == k].mean(0) for k in np.unique(self._labels)], 0)
        if is_complex:
            return 2 * spread.reshape(-1, 2).sum(1).argmax() + np.arange(2)
        return np.sort(np.argsort(spread)[-2:])
