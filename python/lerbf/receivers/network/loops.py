"""How a network's errors tell the front end of carrier phase, timing and DC."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.network import WIDTH, evaluate
from lerbf.kernels.window import expectations
from lerbf.receivers.network.rbf import RbfNetwork
from lerbf.receivers.network.shape import WindowShape

_WINDOWS = 256


def measure_probes(
    network: RbfNetwork, shape: WindowShape, page: np.ndarray, follows_clock: bool
) -> np.ndarray:
    """For each loop, the matrix `A` such that `(z - m) @ A @ [m, 1]` is on average its error.

    `z` is a projected window, and `m` what the network expects of it. `A @ [m, 1]` is the way that
    `z` moves with the error, as found by regression on this page, over its mean square.
    """
    dims = len(network.projection)
    if shape.parts == 1 and not follows_clock:
        return np.empty((0, dims, dims + 1), np.float32)
    rows, _ = shape.contents(page)
    windows = shape.windows(page)[-_WINDOWS:]
    answer = evaluate(network.arrays, windows)
    expected = expectations(network.arrays, answer)
    noise = np.mean((answer.offsets[:, 0] + network.nodes[0, :WIDTH] - expected) ** 2) + 1e-9
    regressors = np.column_stack([expected, np.ones(len(expected))])
    gram = regressors.T @ regressors / len(regressors)
    solver = np.linalg.solve(gram + np.diag([noise] * dims + [0]), regressors.T) / len(regressors)

    slope = np.gradient(rows.ravel()).reshape(rows.shape) * shape.planes * follows_clock
    silence, probes = np.zeros(len(windows)), []
    for change in (1j * rows, slope, np.ones(rows.shape), np.full(rows.shape, 1j)):
        moved = shape.windows(shape.page(change, silence)) @ network.projection[:, :-1].T
        motion = (solver @ moved).T
        probes.append(motion / max(np.sum(motion @ gram * motion), noise))
    return np.ascontiguousarray(probes, np.float32)
