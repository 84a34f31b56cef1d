"""The loop of the all-users CDMA detector: condition a run, decide it, and learn from it."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel
from lerbf.kernels.cancellation import cancel_interference
from lerbf.kernels.cell import LAGS, LEAST_ABSENT, MOST_ABSENT, SLOTS, Cell
from lerbf.kernels.front_end import RUN, advance, condition, join, split, steer
from lerbf.kernels.joint_search import search_jointly

MAX_LLR = 100.0
_MIN_STEP, _MAX_STEP = 1 / 256, 0.4
_GAIN_STEP, _MOST_GAIN_ERROR = 0.6, 0.25
_GAIN_WARINESS, _SHAPE_WARINESS = 10, 60  # the more errors a user makes, the slower it learns


@kernel
def detect_users(
    front: np.ndarray,
    samples: np.ndarray,
    origin: int,
    tracker: np.ndarray,
    users: np.ndarray,
    signatures: np.ndarray,
    past: np.ndarray,
    points: np.ndarray,
    symbols: np.ndarray,
    llrs: np.ndarray,
    learn: bool,
) -> None:
    """Decide as many runs as symbols[time, column, part] holds.

    signatures[0, part, user]  what a symbol adds to LAGS periods of chips
    signatures[1, part, user]  the trend of its updates
    past[part, user]           the LAGS - 1 symbols before the run
    points[part]               the constellation, with a mean energy of one
    """
    parts, columns = len(points), users["column"]
    conditioned = np.empty((parts, int(front["sps"]), SLOTS + LAGS - 1), np.float32)
    for first in range(0, len(symbols), RUN):
        condition(front, np.empty((0, 0), np.float32), samples, origin, conditioned)
        cell = Cell(join(conditioned.astype(float)), signatures[0], users, points, tracker)
        cell.restart(join(past))
        is_joint = tracker["memory"] and users["absent"].max() < 0.05
        if is_joint:
            search_jointly(cell, join(past))
        if not is_joint or _may_have_fallen_silent(cell):
            cell.restart(join(past))
            cancel_interference(cell)
        means = split(cell.means[:, :RUN], parts)
        symbols[first : first + RUN, columns] = means.T * tracker["scale"]
        if llrs.size:
            llrs[first : first + RUN, columns] = _bit_llrs(cell, llrs.shape[2])
        past[:] = means[..., 1 - LAGS :]
        _track(cell, front, signatures, learn)
        advance(front, RUN)


def _residual_power(cell: Cell) -> float:
    return float(np.mean(np.abs(cell.residual[:, :RUN]) ** 2))


def _explains_little(cell: Cell, energy: float) -> bool:
    """Whether symbols of this energy in all took out far less of the chips than they should."""
    explained = np.mean(np.abs(cell.chips[:, :RUN]) ** 2) - _residual_power(cell)
    return bool(explained * len(cell.chips) < 0.15 * energy)


def _may_have_fallen_silent(cell: Cell) -> bool:
    """The joint search takes every user to be sending. Say whether its result belies that."""
    for user, means in enumerate(cell.means[:, :RUN]):
        if np.vdot(means, cell.estimate(user)[:RUN]).real < 0.6 * np.vdot(means, means).real:
            return True
    is_disturbed = _residual_power(cell) > 3 * cell.noise + 1e-3
    return is_disturbed or _explains_little(cell, cell.energies.sum())


def _bit_llrs(cell: Cell, bits: int) -> np.ndarray:
    """Max-log ratios. A user who was silent gives no reason to prefer any point."""
    order = len(cell.points) - 1
    costs = np.minimum(cell.costs[:, :-1, :RUN], cell.costs[:, -1:, :RUN] + np.log(order))
    labels = np.arange(order) >> np.arange(bits)[::-1, None] & 1
    ratios = [costs[:, label == 0].min(1) - costs[:, label == 1].min(1) for label in labels]
    return np.transpose(ratios).clip(-MAX_LLR, MAX_LLR)


def _track(cell: Cell, front: np.ndarray, signatures: np.ndarray, learn: bool) -> None:
    """Update who is sending, the noise, the carrier and the signatures."""
    users, tracker = cell.users, cell.tracker
    posteriors = np.array([cell.posteriors(user)[:, :RUN] for user in range(len(users))])
    users["absent"] = posteriors[:, -1].mean(1).clip(LEAST_ABSENT, MOST_ABSENT)
    users["doubt"] += (1 - posteriors.max(1).mean(1) - users["doubt"]) / 64
    sending = (users["absent"] < 0.25) & (users["last"] > users["first"])

    means, variances = cell.means[:, :RUN], cell.variances[:, :RUN].sum(1)
    # Errors swell the residual, and more noise makes more errors. So the noise rises only by what
    # the uncertain symbols cannot account for.
    least = _residual_power(cell) - cell.energies @ variances / cell.residual[:, :RUN].size
    # Cancellation is cautious under load. Its variances, taken at their word, would shrink the
    # signatures and raise the noise from run to run.
    variances /= 1 + 2 * len(users) * users["exposure"]
    noise = _residual_power(cell) + cell.energies @ variances / cell.residual[:, :RUN].size
    is_fit = sending.any() and noise < 6 * cell.noise + 0.02 * tracker["spacing"] ** 2
    is_fit = is_fit and not _explains_little(cell, cell.energies @ sending)
    tracker["held"] += ((not is_fit) - tracker["held"]) / 32
    if sending.any():
        seen = min(max(cell.noise, least), noise, 4 * cell.noise)
        tracker["noise"] += (max(seen, 1e-6) - cell.noise) / 16
    if not is_fit:
        return

    # The step of expectation-maximization, split into a change of gain and one of shape.
    shapes = cell.signatures.reshape(len(users), -1)
    steps = np.hstack([means.conj() @ cell.residual[:, lag : lag + RUN].T for lag in range(LAGS)])
    steps = (steps - variances[:, None] * shapes) * cell.inside * sending[:, None]
    steps /= np.maximum((np.abs(means) ** 2).sum(1) + variances, RUN / 2)[:, None]
    gains = (shapes.conj() * steps).sum(1) / cell.energies
    steps -= gains[:, None] * shapes
    phase = float(cell.energies @ gains.imag / (cell.energies @ sending))
    steer(front, phase, 0, learn * cell.residual[:, :RUN].mean())
    if not learn:
        return

    gains = gains - 1j * phase if np.iscomplexobj(gains) else gains
    gains *= sending * _GAIN_STEP / np.maximum(np.abs(gains) / _MOST_GAIN_ERROR, 1)
    gains /= 1 + _GAIN_WARINESS * users["doubt"]
    trends, rates = join(signatures[1]), users["step"] * sending
    agreement = (trends.conj() * steps).real.sum(1) / ((np.abs(steps) ** 2).sum(1) + 1e-20)
    parts = signatures.shape[1]
    paces = rates / (1 + _SHAPE_WARINESS * users["doubt"])
    signatures[0] = split((1 + gains[:, None]) * shapes + paces[:, None] * steps, parts)
    signatures[1] = split((1 - rates[:, None]) * trends + steps, parts)
    # The step grows while successive updates agree, and else falls as 1 / n.
    grown = users["step"] * (1 + (2 * rates * agreement).clip(-0.3, 0.3))
    users["step"] = grown.clip(_MIN_STEP, min(_MAX_STEP, 12 / len(users)))
