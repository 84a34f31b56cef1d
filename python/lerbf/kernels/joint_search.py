"""The joint search over all users' symbols. Its C++ twin is in lib/joint_search-inl.h.

Symbols are taken in their order of arrival. The square error of the chips is then a sum of terms,
each in one symbol and the `memory` before it, which make the state: newest digit highest.
"""

from __future__ import annotations

import numpy as np

from lerbf.kernels.cell import LAGS, SLOTS, Cell

MAX_BRANCHES = 1024  # in one symbol period, over all users
MIN_GROUPS = 8  # of states that share their newest symbol: one vector of them
FAR = 1e9


def search_jointly(cell: Cell, past: np.ndarray) -> None:
    """Fill the cell's costs, means and variances, by a forward and a backward pass of max-log."""
    users, points, memory = len(cell.users), cell.points[:-1], int(cell.state["memory"])
    order = len(points)
    tables = [_couplings(cell, user, memory) for user in range(users)]
    matched = np.array([cell.correlate(user, cell.chips) for user in range(users)]).T.ravel()
    own = np.tile(cell.energies, SLOTS)[:, None] * np.abs(points) ** 2
    own -= 2 * (matched[:, None] * points.conj()).real

    digits = np.abs(past.T.ravel()[::-1][:memory, None] - points).argmin(1)
    forward = [np.full(order**memory, FAR)]
    forward[0][digits @ order ** np.arange(memory)[::-1][: len(digits)]] = 0
    for index, costs in enumerate(own):
        best = (tables[index % users] + forward[-1]).reshape(order, -1, order).min(2)
        forward.append((best + costs[:, None]).ravel())
    backward = np.zeros(order**memory)
    for index in reversed(range(len(own))):
        slot, user = divmod(index, users)
        through = (forward[index + 1] + backward).reshape(order, -1).min(1)
        cell.costs[user, :-1, slot] = (through - through.min()) * cell.nats / cell.noise
        ahead = backward.reshape(order, -1) + own[index][:, None]
        backward = (tables[user] + ahead.repeat(order, 1)).min(0)
    cell.costs[:, -1] = FAR
    for user in range(users):
        cell.believe(user)


def _couplings(cell: Cell, user: int, memory: int) -> np.ndarray:
    """What each point of this user (rows) and each state (columns) add to the square error."""
    points, signatures = cell.points[:-1], cell.signatures
    interference = np.zeros(1)
    for back in range(1, memory + 1):
        lag, other = divmod(user - back, len(signatures))
        overlap = 0.0
        if -lag < LAGS:
            overlap = np.vdot(signatures[user, : LAGS + lag], signatures[other, -lag:])
        interference = (interference[:, None] + overlap * points).ravel()
    return 2 * (points.conj()[:, None] * interference).real
