"""The fitted start: a normalized network with its centers on the states of a model."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.detect.known_channel import squared_distances
from lerbf.detect.network.mixture import fit_windows
from lerbf.detect.network.model import States, WindowModel, place_states, unit_noise
from lerbf.detect.network.prototypes import condense
from lerbf.detect.network.rbf import MAX_CENTERS, RbfNetwork
from lerbf.kernels.network import LEAST_AGILITY, WEIGHT, WIDTH, margins, run_network
from lerbf.signal.constellation import Constellation

DEFAULT_CENTERS = 256
_FEW_CENTERS, _SAFE_GAP = 32, 12  # so many noise deviations between rivals leave no errors
_STEP, _CROWDED = 0.02, 0.05
_RHO_RANGE = (2.5, 12.0)  # nats; the kernel cannot tell margins beyond 60 apart
_SIMULATED = 8192
_REFINING_STEPS = np.geomspace(4, 1, 12).reshape(2, -1)  # in tracking steps
_GOOD_ENOUGH = 1e-3  # an error rate
_TRIAL_GAP = 5.5  # noise deviations between the closest rivals, when networks are compared
_TEMPERS, _COUNTABLE = np.geomspace(0.3, 1.2, 13), 8


def fitted_start(
    windows: ArrayLike,
    symbols: ArrayLike,
    num_centers: int | None = None,
    constellation: Any = (-1, 1),
    **settings: Any,
) -> RbfNetwork:
    """A normalized network with a center at each state that the training data reveal.

    `symbols` has a row for each window: the wanted symbol, then any other known ones that reach it.
    Least squares finds their part, and a symmetric Gaussian mixture finds interferers in the rest.
    """
    points, rows = Constellation(constellation), checks.finite_array("windows", windows, (2,))
    known = checks.finite_array("symbols", symbols, (1, 2))
    if len(known) != len(rows) or len(rows) < 8 + 2 * known[:1].size:
        raise ValueError("symbols must have a row for each window, and enough of them to fit")
    points.indices_of("symbols", known)
    if num_centers is not None:
        num_centers = checks.integer("num_centers", num_centers, len(points), MAX_CENTERS)
    model = fit_windows(rows, known.reshape(len(rows), -1), points.points)
    network = network_for(model, points, num_centers)
    network.is_complex = np.iscomplexobj(rows) or points.is_complex
    network.tune(**settings)
    return network


def network_for(
    model: WindowModel,
    points: Constellation,
    num_centers: int | None,
    budget: int = DEFAULT_CENTERS,
) -> RbfNetwork:
    """The Bayesian receiver for a model, cut down to `num_centers`, or else within the `budget`."""
    if not num_centers:
        states = place_states(model, _FEW_CENTERS, _FEW_CENTERS)
        if _clearances(states).min() < _SAFE_GAP**2:
            states = place_states(model, budget, budget)
        return _build(model, points, states)[0]
    tried = []
    for second_best in (False, True):
        states = place_states(model, num_centers, 2 * num_centers, second_best)
        tried.append(_build(model, points, states, num_centers))
        if tried[0][1] < _GOOD_ENOUGH:
            break
    network = min(tried, key=lambda result: result[1])[0]
    if _clearances(states).min() > _SAFE_GAP**2:
        return network
    every = place_states(model, budget, budget)
    if len(every.centers) <= max(len(states.centers), num_centers):
        return network
    clearances = _clearances(every)
    condensed = _build(model, points, condense(every, num_centers), num_centers, clearances)[0]
    # Its wide clusters shake the centers in tracking, and LER must hold them more firmly.
    condensed.tune(step=2 * float(condensed.rule["step"]))
    deviation = max(clearances.min() ** 0.5 / _TRIAL_GAP, 1)
    return min(network, condensed, key=lambda rival: _count_errors(rival, every, deviation))


def _count_errors(network: RbfNetwork, states: States, deviation: float) -> int:
    """About these states, with the noise raised by `deviation` so that there are some to count."""
    picks = np.arange(_SIMULATED) % len(states.centers)
    places = states.centers[picks] + deviation * unit_noise(_SIMULATED, len(states.projection))
    windows = (places - states.projection[:, -1]) @ np.linalg.pinv(states.projection[:, :-1]).T
    return np.count_nonzero(network.scores(windows).argmax(1) != states.labels[picks])


def _clearances(states: States) -> np.ndarray:
    """The squared distance from each state to the nearest that stands for another point."""
    gaps = squared_distances(states.centers, states.centers)
    return np.where(states.labels[:, None] != states.labels, gaps, np.inf).min(1)


def _build(
    model: WindowModel,
    points: Constellation,
    states: States,
    num_centers: int | None = None,
    clearances: np.ndarray | None = None,
) -> tuple[RbfNetwork, float]:
    """Given `num_centers`, the network is refined, and comes with its simulated error rate.

    If the states only stand in for the true ones, give the `clearances` of those.
    """
    clearances = _clearances(states) if clearances is None else clearances
    states, weights = _merge_pairs(states, clearances, num_centers or len(clearances))
    rho = np.clip(clearances.min() / 8, *_RHO_RANGE)  # a quarter of the least noiseless margin
    # The more windows lie within rho of the boundary, the smaller each one's step must be.
    spreads = rho**2 + clearances
    closeness = np.mean(rho / np.sqrt(spreads) * np.exp(-(clearances**2) / (8 * spreads)))
    step = _STEP * _CROWDED / max(closeness, _CROWDED)
    network = RbfNetwork(
        states.centers, weights, 2, points, states.labels, decay=0, rho=rho, normalized=True
    )
    error_rate = 0.0
    if num_centers:
        error_rate = _refine(network, step, *model.draw(_SIMULATED, states.projection))
    patterns = np.column_stack([states.symbols, np.ones(len(weights))])
    _, strengths, modes = np.linalg.svd(patterns.T, full_matrices=False)
    network.modes = np.ascontiguousarray(modes[strengths > 1e-6 * strengths[0]], np.float32)
    network.trend = np.zeros((len(network.modes), len(states.projection)), np.float32)
    network.projection = np.ascontiguousarray(states.projection, np.float32)
    network.tune(step=step)
    return network, error_rate


def _merge_pairs(states: States, clearances: np.ndarray, count: int) -> tuple[States, np.ndarray]:
    """Merge close pairs far from the boundary, until `count` are left. Return the weights too."""
    weights, excess = np.ones(len(states.centers)), len(states.centers) - count
    if excess <= 0:
        return states, weights
    gaps = squared_distances(states.centers, states.centers)
    costs = gaps / (clearances[:, None] + clearances + 1e-9)
    costs[(states.labels[:, None] != states.labels) | np.eye(len(gaps), dtype=bool)] = np.inf
    ends = np.bincount(states.labels).cumsum()
    for end in np.resize(ends, excess):  # each point in turn
        first = end - ends[0]
        row, dropped = divmod(int(costs[first:end].argmin()), len(costs))
        kept = first + row
        pair = [kept, dropped]
        for table in (states.centers, states.symbols):
            table[kept] = table[pair].mean(0)
        weights[kept], weights[dropped] = 2, 0
        costs[pair] = costs[:, pair] = np.inf
    left = weights > 0
    return States(states.projection, *(table[left] for table in states[1:])), weights[left]


def _refine(network: RbfNetwork, step: float, windows: np.ndarray, labels: np.ndarray) -> float:
    """Run LER on simulated windows, then anchor each node where that has left it."""
    rows, labels = windows.astype(np.float32), labels.astype(np.int32)
    scores, rule = np.empty((len(rows), len(network.ends)), np.float32), network.rule
    rule["tracking"] = 0
    for steps in step * _REFINING_STEPS:
        # Only windows near the boundary teach anything.
        rule["run"] = 0
        run_network(network.arrays, rows, labels, scores)
        near = margins(rule, scores, labels) < 3 * rule["rho"]
        lesson, rule["run"] = (rows[near], labels[near], scores[near]), 64
        for rule["step"] in steps:
            run_network(network.arrays, *lesson)
    _temper(network, *lesson)
    network.sums[:] = rule["pending"] = 0
    rule["tracking"], rule["step"], rule["run"] = 1, 0, len(rows) + 1
    run_network(network.arrays, rows, labels, scores)
    moments = network.sums.sum(2)
    network.anchors[:, :WEIGHT] = moments[:, :WIDTH] / (moments[:, -1:] + 1e-30)
    network.anchors[:, WEIGHT] = network.nodes[:, WEIGHT]
    rule["agility"] = 2 * LEAST_AGILITY  # there is no error of the fit that tracking could undo
    network.sums[:] = rule["pending"] = rule["seen"] = rule["closeness"] = 0
    return float(np.mean(scores.argmax(1) != labels))


def _temper(network: RbfNetwork, rows: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> None:
    """LER widens all margins. Scale them back, until they foretell the errors that are made."""
    network.rule["run"] = 0
    run_network(network.arrays, rows, labels, scores)
    margin = margins(network.rule, scores, labels)
    if (errors := np.count_nonzero(margin < 0)) >= _COUNTABLE:
        foretold = (1 - np.tanh(np.outer(_TEMPERS, np.abs(margin)) / 2)).sum(1) / 2
        temper = _TEMPERS[np.abs(foretold - errors).argmin()]
        network.nodes[:, WIDTH] /= temper
        network.nodes[:, WEIGHT] **= temper
