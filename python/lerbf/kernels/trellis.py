"""Two searches over one set of centers: the RBF network with feedback, and sequence estimation.

A word packs symbols as digits of `bits` bits, newest lowest. A state is a word of `memory` digits
and a branch has one more. Each branch has a center. Older symbols are cancelled linearly: the tail
from each survivor's own word, and the echo, which is older than any word, from the best path.
The C++ twins of these functions are in lib/: trellis-inl.h, survivors-inl.h, tied_network-inl.h.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lerbf.kernels.front_end import RUN, join

RING = 2 * RUN  # a run's symbols leave when the next has been searched
WORD_BITS = 32
MIN_STATES, MAX_BRANCHES = 16, 4096
MAX_FEEDBACK = 32
MAX_LLR = 100.0
HOPELESS = 20  # nats behind the best state, at which large trellises drop a symbol
BIAS, PRECISION = -2, -1  # the table's rows after the parts of each center's offset


@dataclass
class Trellis:
    """One run's view of the model. A branch costs bias + precision |sample - center|^2."""

    bits: int
    memory: int
    points: np.ndarray
    target: np.ndarray  # what the last symbols add to a sample, newest first
    table: np.ndarray
    noise: float
    past: np.ndarray  # the symbols decided before this run, oldest first

    def __post_init__(self) -> None:
        self.order, self.states = 1 << self.bits, 1 << self.bits * self.memory
        self.branches = np.arange(self.order * self.states)
        self.reach = WORD_BITS // self.bits  # digits in a word
        self.nats = (len(self.table) - 2) / (2 * self.noise)  # in one unit of cost
        linear = self.respond(self.branches, self.target[: self.memory + 1])
        self.centers = linear + join(self.table[:BIAS])

    def digits(self, words: np.ndarray | int, count: int) -> np.ndarray:
        return (
            np.asarray(words, np.int64)[..., None] >> self.bits * np.arange(count) & self.order - 1
        )

    def respond(self, words: np.ndarray | int, taps: np.ndarray) -> np.ndarray:
        return self.points[self.digits(words, len(taps))] @ taps

    def tail(self, older: np.ndarray | int) -> np.ndarray:
        """What the symbols before a branch add."""
        return self.respond(older, self.target[self.memory + 1 : self.reach + 1])

    def inherited(self, costs: np.ndarray) -> np.ndarray:
        """The cost of the state that each branch leaves."""
        if len(self.branches) > 64:
            by_oldest = costs.reshape(self.order, -1)
            is_plausible = by_oldest.min(1, keepdims=True) <= costs.min() + HOPELESS / self.nats
            costs = np.where(is_plausible, by_oldest, 1e30).ravel()
        return costs[self.branches >> self.bits]

    def echo(self, settled: list[int]) -> complex:
        """What symbols before the word add. `settled` lists them, oldest first."""
        taps = self.target[self.reach + 1 :]
        return self.points[settled[::-1][: len(taps)]] @ taps if len(taps) else 0


def search_survivors(
    trellis: Trellis,
    run: np.ndarray,
    costs: np.ndarray,
    words: np.ndarray,
    metrics: np.ndarray,
    at: int,
) -> None:
    """The Viterbi algorithm, with the tail cancelled by each survivor's own symbols."""
    before, states = trellis.branches >> trellis.bits, np.arange(trellis.states)
    settled = list(trellis.past[: -trellis.reach])
    for time, sample in enumerate(run, at):
        last = words[(time - 1) % RING].astype(np.int64)
        left = sample - trellis.echo(settled) - trellis.tail(last >> trellis.bits * trellis.memory)
        settled.append(trellis.digits(last[costs.argmin()], trellis.reach)[-1])
        totals = (
            trellis.inherited(costs)
            + trellis.table[BIAS]
            + np.abs(left[before] - trellis.centers) ** 2
        )
        best = totals.reshape(trellis.order, -1).argmin(0) * trellis.states + states
        costs[:] = totals[best]
        words[time % RING] = (last[before[best]] << trellis.bits | states % trellis.order) % 2**32
        if len(metrics):
            metrics[time % RING] = np.concatenate([totals, costs])
    costs -= costs.min()


def trace_back(trellis: Trellis, costs: np.ndarray, words: np.ndarray, at: int) -> np.ndarray:
    """The best survivor's symbols over this run and the one before, oldest first."""
    state, path = int(costs.argmin()), []
    for time in range(at + RUN - 1, at - RUN - 1, -1):
        path.append(state % trellis.order)
        state = (int(words[time % RING, state]) >> trellis.bits) % trellis.states
    return np.array(path[::-1])


def bit_llrs(trellis: Trellis, metrics: np.ndarray, at: int) -> np.ndarray:
    """Max-log ratios for the run before this one, by a backward pass over the stored metrics."""
    labels = np.arange(trellis.order)[:, None] >> np.arange(trellis.bits)[::-1] & 1
    through = metrics[(at + RUN - 1) % RING, -trellis.states :]  # the best path through each state
    llrs = np.empty((RUN, trellis.bits))
    for time in range(at + RUN - 1, at - RUN - 1, -1):
        if time < at:
            best = through.reshape(-1, trellis.order).min(0)[:, None]
            zero, one = (np.where(labels == bit, best, np.inf).min(0) for bit in (0, 1))
            llrs[time - at] = trellis.nats * (zero - one)
        totals, reached = np.split(metrics[time % RING], [-trellis.states])
        totals = totals.reshape(trellis.order, -1) + (through - reached)
        through = totals.reshape(-1, trellis.order).min(1)
    return llrs.clip(-MAX_LLR, MAX_LLR)


def search_network(
    trellis: Trellis, run: np.ndarray, costs: np.ndarray, older: int, step: float, rho: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """The RBF network over the last `memory` + 1 samples, with its own decisions fed back.

    A center's squared distance is a sum over those samples, of which `costs` keeps all but the
    newest. Returns the posteriors and the symbols from `memory` before the run on, and the new
    word of `older` decisions. The last `memory` symbols are provisional and have no posterior.
    """
    table = trellis.table
    left, posteriors, path = run.copy(), np.empty((RUN, trellis.order)), []
    settled = list(trellis.past[: -trellis.reach])
    for time in range(RUN):
        left[time] -= trellis.echo(settled) + trellis.tail(older)
        settled.append(trellis.digits(older, trellis.reach - trellis.memory)[-1])
        distances = np.abs(left[time] - trellis.centers) ** 2
        totals = trellis.inherited(costs) + table[BIAS] + table[PRECISION] * distances
        best = int(totals.argmin())
        decision = best // trellis.states
        totals -= totals[best]
        scores = np.exp(-np.minimum(trellis.nats * totals, 50)).reshape(trellis.order, -1).sum(1)
        posteriors[time] = scores / scores.sum()
        costs[:] = totals.reshape(trellis.order, -1)[decision]
        rival = int(
            np.where(trellis.branches // trellis.states == decision, np.inf, totals).argmin()
        )
        margin = trellis.nats * totals[rival]
        if step and margin < 3 * rho:
            pull = step * np.exp(-0.5 * (margin / rho) ** 2) / (np.sqrt(2 * np.pi) * rho)
            for branch, sign in ((best, 1), (rival, -1)):
                word = older * len(totals) + branch
                _attract(trellis, word, left[time::-1][: trellis.memory + 1], sign * pull)
        older = (older << trellis.bits | decision) % 2**32
        path.append(decision)
    newest = trellis.digits(int(costs.argmin()), trellis.memory)[::-1]
    return posteriors, np.concatenate([path, newest]), older


def _attract(trellis: Trellis, word: int, samples: np.ndarray, pull: float) -> None:
    """The LER step: raise one center's score for these samples, newest first, or lower it."""
    for age, sample in enumerate(samples):
        branch = (word >> age * trellis.bits) % len(trellis.branches)
        column, error = trellis.table[:, branch], sample - trellis.centers[branch]
        column[:BIAS] += pull * np.array([error.real, error.imag])[: len(column) - 2]
        column[BIAS] = max(column[BIAS] - pull / trellis.nats, 0)
        widening = 0.25 * pull * min(trellis.nats * abs(error) ** 2, 8)
        column[PRECISION] = np.clip(column[PRECISION] * (1 - widening), 0.25, 4)
