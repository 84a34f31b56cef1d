"""The equalizers' loop: condition a run, filter it, search it, and learn from the decisions."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lerbf.kernels import kernel
from lerbf.kernels import trellis as searches
from lerbf.kernels.front_end import RUN, advance, condition, join, split
from lerbf.kernels.tracking import is_fit_to_learn, pace, power, steer_by_errors
from lerbf.kernels.trellis import BIAS, RING, Trellis

HISTORY = 2048  # symbols whose samples and decisions are kept for refitting
MIN_STEP, MAX_STEP = 1 / 256, 0.4

TRACKER = np.dtype(
    [
        ("count", "i8"),  # symbols searched, which places them in the rings
        ("bits", "i8"),
        ("memory", "i8"),
        ("window", "i8"),  # filter taps in each plane
        ("length", "i8"),  # target taps
        ("is_network", "i8"),  # whether the RBF network decides, or sequence estimation
        ("older", "i8"),  # the word of the network's decisions
        ("silence", "i8"),  # if not 0, the count from which no more symbols were sent
        ("step", "f8"),  # fraction of a Newton step taken after each run
        ("ler_step", "f8"),
        ("rho", "f8"),  # in nats
    ]
)


@kernel
def equalize(
    front: np.ndarray,
    bank: np.ndarray,
    samples: np.ndarray,
    origin: int,
    levels: np.ndarray,
    tracker: np.ndarray,
    weights: np.ndarray,
    inverse: np.ndarray,
    points: np.ndarray,
    table: np.ndarray,
    costs: np.ndarray,
    words: np.ndarray,
    metrics: np.ndarray,
    means: np.ndarray,
    decided: np.ndarray,
    seen: np.ndarray,
    symbols: np.ndarray,
    llrs: np.ndarray,
    learn: bool,
) -> None:
    """Search as many runs as `symbols` holds, and write the run before each.

    weights[0, part]  the filter plane by plane, then the target oldest first, then padding
    weights[1, part]  the trend of their updates
    inverse[part, k]  column k of the inverse covariance of what the weights multiply
    points[0, part]   the constellation as the model sees it; points[1, part] as it is put out
    table[row, branch]  offsets of the centers, biases and precisions
    costs[0], words, metrics   the survivors; `metrics` is empty without soft output
    costs[1], means            the network, and the ring of its outputs
    decided, seen[part, plane] rings of decisions and of conditioned samples
    """
    parts, planes, _ = seen.shape
    bits, memory, window, length = (int(tracker[k]) for k in ("bits", "memory", "window", "length"))
    filtering, size = planes * window, planes * window + length
    conditioned = np.empty((parts, planes, RUN + window - 1), np.float32)
    for first in range(0, len(symbols), RUN):
        at, out = int(tracker["count"]), slice(first, first + RUN)
        leaving = np.arange(at - RUN, at)
        condition(front, bank, samples, origin, conditioned)
        seen[..., at % HISTORY :][..., :RUN] = conditioned[..., :RUN]
        windows = np.hstack(list(sliding_window_view(join(conditioned), window, 1)))
        taps = join(weights[0])[:size]
        run = windows @ taps[:filtering]
        target = taps[filtering:][::-1]
        if tracker["silence"]:  # no center stands for silence, so fill it with the first point
            filler = np.convolve(
                np.arange(at - length + 1, at + RUN) >= tracker["silence"], target, "valid"
            )
            run += filler * join(points[0])[0]
        noise, past = float(levels["noise"]), decided[leaving % HISTORY]
        trellis = Trellis(bits, memory, join(points[0]), target, table, noise, past)

        if len(metrics) or not tracker["is_network"]:
            searches.search_survivors(trellis, run, costs[0], words, metrics, at)
        if len(metrics):
            llrs[out] = searches.bit_llrs(trellis, metrics, at)
        if tracker["is_network"]:
            step = learn * float(tracker["ler_step"]) * pace(levels)
            posteriors, path, tracker["older"] = searches.search_network(
                trellis, run, costs[1], int(tracker["older"]), step, float(tracker["rho"])
            )
            means[np.arange(at - memory, at - memory + RUN) % RING] = posteriors @ points[1].T
        else:
            path = searches.trace_back(trellis, costs[0], words, at)
            means[leaving % RING] = points[1].T[path[:RUN]]
        decided[np.arange(at + RUN - len(path), at + RUN) % HISTORY] = path
        symbols[out] = means[leaving % RING]

        recent = sliding_window_view(
            decided[np.arange(at - length + 1, at + RUN) % HISTORY], length
        )
        branches = recent[:, : -memory - 2 : -1] @ trellis.order ** np.arange(memory + 1)
        errors = run - trellis.points[recent] @ taps[filtering:] - join(table[:BIAS, branches])
        if is_fit_to_learn(levels, conditioned[:, 0, :RUN], run, errors, RUN * power(target)):
            gradient = errors @ np.hstack([windows, -trellis.points[recent]]).conj()
            by_plane = [values[:filtering].reshape(planes, window) for values in (taps, gradient)]
            steer_by_errors(front, levels, by_plane[0], by_plane[1], run, errors, learn)
            if learn:
                _descend(tracker, MAX_STEP * pace(levels), weights, inverse, gradient, errors)
        advance(front, RUN)
        tracker["count"] += RUN


def _descend(
    tracker: np.ndarray,
    largest_step: float,
    weights: np.ndarray,
    inverse: np.ndarray,
    gradient: np.ndarray,
    errors: np.ndarray,
) -> None:
    """A damped Newton step, whose size grows while successive steps agree and else falls as 1/n."""
    parts, size, step = len(inverse), len(gradient), min(float(tracker["step"]), largest_step)
    direction = gradient @ join(inverse)
    trend = join(weights[1])
    gain = np.vdot(gradient, direction[:size]).real + 1e-20
    agreement = np.vdot(gradient, trend[:size]).real / gain
    # The curvature along this step, which holds it back if the covariance has gone stale.
    curvature = gain / (RUN * RUN * power(errors) + 1e-20)
    weights[0] -= split(direction * step / (RUN * (1 + step * curvature)), parts)
    weights[1] = split((1 - step) * trend + direction, parts)
    tracker["step"] = np.clip(
        step * (1 + np.clip(2 * step * agreement, -0.3, 0.3)), MIN_STEP, MAX_STEP
    )
