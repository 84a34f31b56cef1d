"""The RBF network on a stream: front end, window, decision feedback, and outputs.

A page has one row for each part and plane of the conditioned samples, then one for each part of
the decided points, and one column a symbol. It keeps the recent past for a new fit, and when it is
full its last `LEAD` columns become its first.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lerbf.kernels import kernel, network
from lerbf.kernels.front_end import RUN, advance, condition, steer

LEAD = 80  # columns ahead of a page's first symbol
# Once the channel holds still, a network rests for some runs after each that it learns from.
CALM, RESTING_RUNS = 3 * network.LEAST_AGILITY, 3
PROGRESS = np.dtype(
    [
        ("column", "i8"),  # of the next symbol
        ("rest", "i8"),  # symbols to pass before learning again
        ("learned", "i8"),  # symbols learned from, until the caller clears it
        ("doubt", "f8"),  # the sum of the probabilities of error, likewise
        ("reach", "f8"),  # the mean |z - c|^2 / s of a run beyond which the guard decides it
    ]
)


class Window(NamedTuple):
    """With `W` inputs to the network, which has `D` dimensions and `P` points."""

    progress: np.ndarray
    page: np.ndarray
    offsets: np.ndarray  # (W,): where each input lies in the flat page, from a symbol's column
    points: np.ndarray  # (P, parts)
    probes: np.ndarray  # (4 or 0, D, D + 1): for the errors of phase, timing and the parts of DC
    guard: np.ndarray  # (P or 0, W + 1): each point's log-likelihood, linear in the window


def cut_windows(page: np.ndarray, offsets: np.ndarray, first: int, last: int) -> np.ndarray:
    """The windows of the symbols in these columns."""
    return page.ravel()[np.arange(first, last)[:, None] + offsets]


def expectations(net: network.Network, answer: network.Answer) -> np.ndarray:
    """What each projected window would have been without noise."""
    means = net.anchors[:, : network.WIDTH]
    if not net.rule["normalized"]:
        return network.posteriors(net.rule, answer.scores) @ means[net.ends - 1]
    shares = answer.activations * net.nodes[:, network.WEIGHT] / answer.scores.sum(1, keepdims=True)
    return shares @ (net.nodes[:, : network.WIDTH] + means)


def _overrule(window: Window, inputs: np.ndarray, answer: network.Answer) -> np.ndarray:
    """Share out the scores of runs that lie far from all centers as the guard would. Say which."""
    misfits = answer.distances.min(1).reshape(-1, RUN).mean(1)
    strays = np.repeat(misfits > window.progress["reach"], RUN) & bool(len(window.guard))
    if strays.any():
        logs = inputs[strays] @ window.guard[:, :-1].T + window.guard[:, -1]
        shares = np.exp(np.maximum(logs - logs.max(1, keepdims=True), network.LEAST_EXPONENT))
        answer.scores[strays] = shares * (answer.scores[strays].sum(1) / shares.sum(1))[:, None]
    return strays


@kernel
def detect_windows(
    net: network.Network,
    window: Window,
    front: np.ndarray,
    bank: np.ndarray,
    samples: np.ndarray,
    origin: int,
    symbols: np.ndarray,
    llrs: np.ndarray,
    learns: bool,
) -> None:
    """Fill symbols[k, part] with posterior means, and llrs[k, bit] if it has columns."""
    progress, page, offsets, points, probes, _ = window
    parts, done = points.shape[1], 0
    feeds_back = offsets.max() >= (len(page) - parts - 1) * page.shape[1] + LEAD
    ones = np.arange(len(points))[:, None] >> np.arange(llrs.shape[1])[::-1] & 1
    while done < len(symbols):
        if progress["column"] == page.shape[1]:
            page[:, :LEAD], progress["column"] = page[:, -LEAD:], LEAD
        first = int(progress["column"])
        run = int(progress["rest"] or net.rule["run"] - net.rule["pending"])
        count = min(
            RUN if feeds_back or len(probes) else run, len(symbols) - done, page.shape[1] - first
        )
        last, due = first + count, slice(done, done + count)
        planes = np.empty((parts, len(page) // parts - 1, count), np.float32)
        condition(front, bank, samples, origin, planes)
        page[:-parts, first:last] = planes.reshape(-1, count)

        # A run is decided all at once, and again until it agrees with the decisions fed back.
        decided = page[-parts:, first:last]
        decided[:] = 0
        for _ in range(RUN + 1):
            inputs = cut_windows(page, offsets, first, last)
            answer = network.evaluate(net, inputs)
            strays = _overrule(window, inputs, answer)
            labels, guessed = answer.scores.argmax(1), decided.copy()
            decided[:] = points[labels].T
            if not feeds_back or np.array_equal(guessed, decided):
                break

        posteriors = network.posteriors(net.rule, answer.scores)
        symbols[due] = posteriors @ points
        llrs[due] = np.log(posteriors @ ones) - np.log(posteriors @ (1 - ones))
        progress["doubt"] += (1 - posteriors.max(1)).sum()
        if len(probes):
            expected = expectations(net, answer)
            noise = answer.offsets[:, 0] + net.nodes[0, : network.WIDTH] - expected
            moments = noise.T @ np.column_stack([expected, np.ones(RUN)]) / RUN
            phase, timing, *dc = (probes * moments).sum((1, 2))
            steer(front, phase, timing, complex(*dc))
        if progress["rest"]:
            progress["rest"] -= count
        elif learns:
            network.learn(net, answer, labels, strays)
            progress["learned"] += count
            is_calm = net.rule["seen"] == network.LAST_DECAY and net.rule["agility"] < CALM
            if is_calm and not net.rule["pending"]:
                progress["rest"] = RESTING_RUNS * net.rule["run"]
        advance(front, count)
        progress["column"], done = last, due.stop
