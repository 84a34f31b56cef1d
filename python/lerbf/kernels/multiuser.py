"""The loop of the all-users CDMA detector: tune a run, decide it, and learn from it."""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel
from lerbf.kernels.cancellation import cancel_interference
from lerbf.kernels.cell import LAGS, LEAST_ABSENT, MOST_ABSENT, SLOTS, Cell
from lerbf.kernels.joint_search import search_jointly
from lerbf.kernels.lock import is_credible, judge
from lerbf.kernels.soft import bit_ratios
from lerbf.kernels.tracker import UNMEASURED, correct_dc, observe, steer
from lerbf.kernels.tuner import RUN, Stream, has_rows, join, split, tune

# Nats a symbol period that the users must explain, and that it costs if none is sending.
_PRESENCE, _ABSENCE = 0.1, 0.7
_PHASE_WARINESS = 4  # by which errors cut what a user tells of the phase
_MIN_STEP, _MAX_STEP = 1 / 256, 0.4
_GAIN_STEP, _MOST_GAIN_ERROR = 0.6, 0.25
_GAIN_WARINESS, _SHAPE_WARINESS = 10, 60  # the more errors a user makes, the slower it learns


@kernel
def detect_users(
    stream: Stream,
    tracker: np.ndarray,
    lock: np.ndarray,
    state: np.ndarray,
    users: np.ndarray,
    signatures: np.ndarray,
    past: np.ndarray,
    points: np.ndarray,
    symbols: np.ndarray,
    llrs: np.ndarray,
    learn: bool,
) -> None:
    """Decide as many runs as symbols[time, column, part] holds, up to an alert or the samples' end.

    signatures[0, part, user]  what a symbol adds to LAGS periods of chips
    signatures[1, part, user]  the trend of its updates
    past[part, user]           the LAGS - 1 symbols before the run
    points[part]               the constellation, with a mean energy of one
    """
    parts, columns = len(points), users["column"]
    tuned = np.empty((parts, int(stream.tuner["sps"]), 2 * RUN), np.float32)
    for first in range(0, len(symbols), RUN):
        if lock["alert"] or not has_rows(stream, SLOTS + LAGS - 1):
            return
        tune(stream, 0, tuned)
        chips = join(tuned[..., : SLOTS + LAGS - 1].astype(float))
        cell = Cell(chips, signatures[0], users, points, state)
        cell.restart(join(past))
        is_joint = state["memory"] and users["absent"].max() < 0.05
        if is_joint:
            search_jointly(cell, join(past))
        if not is_joint or _may_have_fallen_silent(cell):
            cell.restart(join(past))
            cancel_interference(cell)
        means = split(cell.means[:, :RUN], parts)
        symbols[first : first + RUN, columns] = means.T * state["scale"]
        if llrs.size:
            llrs[first : first + RUN, columns] = _bit_llrs(cell, llrs.shape[2])
        past[:] = means[..., 1 - LAGS :]
        _track(cell, stream.tuner, tracker, lock, signatures, learn)
        steer(tracker, stream.tuner)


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
    """A user who was silent gives no reason to prefer any point."""
    shares = np.array([cell.posteriors(user)[:, :RUN] for user in range(len(cell.users))]).T
    shares = shares.swapaxes(1, 2)
    return bit_ratios(shares[..., :-1] + shares[..., -1:] / (len(cell.points) - 1), bits)


def _track(
    cell: Cell,
    tuner: np.ndarray,
    tracker: np.ndarray,
    lock: np.ndarray,
    signatures: np.ndarray,
    learn: bool,
) -> None:
    """Update who is sending, the noise, the carrier and the signatures."""
    users, state = cell.users, cell.state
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
    # What the decisions explain, less the nats that it takes to name them.
    gained = np.log(
        (np.mean(np.abs(cell.chips[:, :RUN]) ** 2) + 1e-12) / (_residual_power(cell) + 1e-12)
    )
    named = (1 - users["absent"]) @ sending * np.log(len(cell.points) - 1)
    evidence = np.full(
        RUN,
        cell.nats * len(cell.chips) * gained - named - (_PRESENCE if sending.any() else _ABSENCE),
    )
    is_fit = is_credible(lock, judge(lock, tracker, int(tuner["symbol"]), evidence))
    is_fit = (
        is_fit
        and bool(sending.any())
        and float(noise) < 6 * cell.noise + 0.02 * float(state["spacing"]) ** 2
    )
    is_fit = is_fit and not _explains_little(cell, cell.energies @ sending)
    if sending.any() and not lock["on_trial"]:
        seen = min(max(cell.noise, least), noise, 4 * cell.noise)
        state["noise"] += (max(seen, 1e-6) - cell.noise) / 16
    is_complex = np.iscomplexobj(cell.chips)
    if not is_fit:
        if is_complex:
            observe(tracker, "phase", 0, UNMEASURED)
        return

    # The step of expectation-maximization, split into a change of gain and one of shape.
    shapes = cell.signatures.reshape(len(users), -1)
    steps = np.hstack([means.conj() @ cell.residual[:, lag : lag + RUN].T for lag in range(LAGS)])
    steps = (steps - variances[:, None] * shapes) * cell.inside * sending[:, None]
    steps /= np.maximum((np.abs(means) ** 2).sum(1) + variances, RUN / 2)[:, None]
    gains = (shapes.conj() * steps).sum(1) / cell.energies
    steps -= gains[:, None] * shapes
    phase = float(cell.energies @ gains.imag / (cell.energies @ sending))
    if is_complex:
        telling = cell.energies / (1 + _PHASE_WARINESS * users["doubt"]) @ sending
        observe(tracker, "phase", phase, cell.noise / (2 * RUN * telling))
    if not learn or lock["on_trial"]:
        return
    correct_dc(tuner, state["dc_runs"], cell.residual[:, :RUN].mean())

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
