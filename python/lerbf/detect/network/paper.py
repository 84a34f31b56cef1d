"""The paper's kind of start: a plain network with its centers on training samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.detect.known_channel import squared_distances
from lerbf.detect.network.model import WindowModel
from lerbf.detect.network.rbf import MAX_CENTERS, RbfNetwork, as_reals
from lerbf.kernels.network import WIDTH
from lerbf.signal.constellation import Constellation

_WEIGHT = 0.5


def paper_start(
    windows: ArrayLike,
    symbols: ArrayLike,
    num_centers: int,
    constellation: Any = (-1, 1),
    *,
    rule: str = "ler",
    **settings: Any,
) -> RbfNetwork:
    """An untrained plain network, with its centers on the first windows of each point.

    The widths are set by how far the windows lie from those. The network sees the windows scaled
    to unit power, so `step` and `rho` need not change with their units.
    """
    points, rows = Constellation(constellation), checks.finite_array("windows", windows, (2,))
    labels = points.indices_of("symbols", checks.finite_array("symbols", symbols))
    if len(labels) != len(rows):
        raise ValueError(f"symbols must have one for each of the {len(rows)} windows")
    count = checks.integer("num_centers", num_centers, len(points), MAX_CENTERS)
    owners = np.arange(count) % len(points)
    firsts = np.empty(count, int)
    for label, point in enumerate(points.points):
        if label not in labels:
            raise ValueError(f"the point {point:.4g} is not among the training symbols")
        firsts[owners == label] = np.resize(np.flatnonzero(labels == label), sum(owners == label))
    middle, scale = rows.mean(0), np.sqrt(rows.var(0).mean()) or 1.0
    rows = (rows - middle) / scale
    gaps = squared_distances(rows[:1024], rows[firsts]).min(1)
    dims = as_reals(rows).shape[1]
    projection = np.column_stack([np.eye(dims), -as_reals(middle)]) / scale
    width = max(gaps.mean(), 1e-3)
    network = RbfNetwork(
        rows[firsts], _WEIGHT, width, points, owners, rule=rule, projection=projection
    )
    network.tune(**settings)
    return network


def plain_network_for(
    model: WindowModel,
    inputs: np.ndarray,
    symbols: np.ndarray,
    points: Constellation,
    num_centers: int | None,
    rule: str,
) -> RbfNetwork:
    """`paper_start` for windows followed by decisions. Of the model it takes only the feedback."""
    size = len(model.offset)
    windows = inputs[:, :size] - inputs[:, size:] @ model.feedback
    count = num_centers or max(16, 4 * len(points))
    network = paper_start(windows, symbols, count, points, rule=rule)
    linear, shift = network.projection[:, :-1], network.projection[:, -1]
    labels = points.nearest(symbols)
    means = np.array([windows[labels == label].mean(0) for label in range(len(points))])
    network.anchors[:, :WIDTH] = means[network.labels] @ linear.T + shift
    projection = np.column_stack([linear, -linear @ model.feedback.T, shift])
    network.projection = np.ascontiguousarray(projection, np.float32)
    return network


def train_plain(network: RbfNetwork, windows: np.ndarray, symbols: np.ndarray) -> None:
    """One pass, sample by sample. Its margins, taken as Gaussian, then scale the soft output."""
    network.learn(windows, symbols)
    # Left to its own decisions for long enough, it would shrink some widths to nothing.
    network.anchors[:, WIDTH:], network.rule["tracking"] = network.nodes[:, WIDTH:], 1
    margins = network.margins(windows, symbols)
    network.rule["sharpness"] = 2 * max(margins.mean(), 1e-3) / (margins.var() + 1e-6)
