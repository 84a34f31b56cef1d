"""How a network's errors tell the front end of carrier phase, timing and DC."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.network import WIDTH, evaluate
from lerbf.kernels.window import expectations
from lerbf.receivers.network.rbf import RbfNetwork
from lerbf.receivers.network.shape import WindowShape

_COLUMNS = 384  # of a page, that the regression uses


def connect_loops(
    network: RbfNetwork, shape: WindowShape, page: np.ndarray, follows_clock: bool
) -> np.ndarray:
    """Return a matrix `A` for each loop, whose error is the mean of `(z - m) @ A @ [m, 1]`.

    `z` is a projected window, and `m` what the network expects of it. `A @ [m, 1]` is the way that
    `z` moves with that error, over its mean square. The centers are barred from turning and
    sliding those ways: if they and the loops could both, the two would wander off together.
    """
    dims = len(network.projection)
    if shape.parts == 1 and not follows_clock:
        return np.empty((0, dims, dims + 1), np.float32)
    page = np.ascontiguousarray(page[:, -_COLUMNS:])
    answer = evaluate(network.arrays, shape.windows(page))
    expected = expectations(network.arrays, answer)
    noise = np.mean((answer.offsets[:, 0] + network.nodes[0, :WIDTH] - expected) ** 2) + 1e-9
    regressors = _with_ones(expected)
    gram = regressors.T @ regressors / len(expected)
    solver = np.linalg.solve(gram + np.diag([noise] * dims + [0]), regressors.T) / len(expected)

    rows, silence = shape.contents(page)[0], np.zeros(len(expected))
    slope = np.gradient(rows.ravel()).reshape(rows.shape) * shape.planes * follows_clock
    changes = (1j * rows, slope, np.ones(rows.shape), np.full(rows.shape, 1j))
    moved = np.array([shape.windows(shape.page(change, silence)) for change in changes])
    motions = solver @ moved @ network.projection[:, :-1].T

    places = _with_ones(network.nodes[:, :WIDTH] + network.anchors[:, :WIDTH])
    ways = (places @ motions[:2][[shape.parts == 2, follows_clock]]).reshape(-1, places[:, 1:].size)
    network.barred = np.ascontiguousarray(np.linalg.qr(ways.T)[0].T, np.float32)
    squares = np.maximum(np.sum(gram @ motions * motions, (1, 2)), noise)
    return np.ascontiguousarray(motions.transpose(0, 2, 1) / squares[:, None, None], np.float32)


def _with_ones(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.ones(len(rows))])
