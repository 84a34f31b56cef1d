"""The Gaussian RBF network's one recursion: score, gather gradients, and now and then update.

A window `r` is projected to `z = T [r, 1]`. Node `j` answers `f_j = exp(-|z - c_j|^2 / s_j)`, and
the score of a constellation point is the sum of `a_j f_j` over its nodes. Learning acts on the
margin of the right point over its best rival: the difference of their scores in a plain network,
and the logarithm of their ratio in a normalized one. docs/methods/network.md has the equations.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lerbf.kernels import kernel

LANES = 16  # partial sums are kept apart, one for each lane of the widest vector
DECIDE = -1  # as a label: learn from the network's own decision
WIDTH, WEIGHT = -2, -1  # the columns of a node after its center

RULE = np.dtype(
    [
        ("step", "f4"),
        ("decay", "f4"),
        ("rho", "f4"),
        ("tracking", "f4"),  # 1 to hold the nodes to their anchors, else 0
        ("agility", "f4"),  # scales all of a normalized network's steps, and follows the drift
        ("sharpness", "f4"),  # turns a plain network's scores into log-likelihoods
        ("narrowest", "f4"),  # the least width
        ("closeness", "f4"),  # the sum of exp(-margin^2 / 2 rho^2), until the caller clears it
        ("normalized", "i4"),
        ("lms", "i4"),
        ("run", "i4"),  # samples to an update, or 0 not to learn
        ("pending", "i4"),  # samples since the last update
        ("seen", "i4"),  # samples learned from, up to LAST_DECAY
    ]
)

LEAST_EXPONENT = -60.0
HEAVIEST = 1e6
LAST_DECAY = 1 << 14  # the step stops shrinking here, so that it can always track
PLAIN_LEAK = 1 / 256  # of a plain node's width and weight back to its anchor, in one run

# For a normalized network. Memories are in samples, at an agility of one.
OWN_MEMORY = 64.0  # of a node
SHARED_MEMORY = 16.0  # of each direction in which the nodes move together
NOISE_MEMORY = 4096.0  # of the widths' common scale
LEAST_AGILITY = 1 / 64
OWN_WIDENING = 1 / 16  # a single width moves the boundary far, and is unstable in tracking
LER_GAIN = 256.0  # a step of 1 / LER_GAIN makes LER pull as hard as a node's own samples
LEAK = 1 / 64  # how firmly a weight is held to its anchor, against the pull of a node's samples


class Network(NamedTuple):
    """With `N` nodes in `D` dimensions, for windows of `W` reals and `P` points.

    A normalized node's anchor is the mean `z - c` and `|z - c|^2 / s` of its samples at rest, and
    its weight. A plain node's is the mean `z` of its point, its width and its weight.
    """

    rule: np.ndarray
    projection: np.ndarray  # (D, W + 1)
    nodes: np.ndarray  # (N, D + 2): center, width, weight; sorted by point
    ends: np.ndarray  # (P,): where the nodes of each point end
    anchors: np.ndarray  # (N, D + 2)
    modes: np.ndarray  # (M, N): orthonormal patterns in which a channel's drift moves the centers
    trend: np.ndarray  # (M, D): the last pull on each
    barred: np.ndarray  # (B, N D): orthonormal ways in which the centers are not to move
    sums: np.ndarray  # (N, D + 3, LANES): the moments gathered for the next update


class Answer(NamedTuple):
    """What the nodes make of `K` windows."""

    offsets: np.ndarray  # (K, N, D): z - c
    distances: np.ndarray  # (K, N): |z - c|^2 / s
    activations: np.ndarray  # (K, N): in a normalized network, relative to the largest
    scores: np.ndarray  # (K, P)


def node_labels(ends: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))


def evaluate(network: Network, windows: np.ndarray) -> Answer:
    nodes, projection = network.nodes, network.projection
    offsets = (windows @ projection[:, :-1].T + projection[:, -1])[:, None] - nodes[:, :WIDTH]
    distances = (offsets**2).sum(2) / nodes[:, WIDTH]
    nearest = distances.min(1, keepdims=True) if network.rule["normalized"] else 0
    activations = np.exp(np.maximum(nearest - distances, LEAST_EXPONENT))
    starts = np.concatenate([[0], network.ends[:-1]])
    scores = np.add.reduceat(activations * nodes[:, WEIGHT], starts, 1)
    return Answer(offsets, distances, activations, scores)


def posteriors(rule: np.ndarray, scores: np.ndarray) -> np.ndarray:
    if not rule["normalized"]:
        logs = rule["sharpness"] * (scores - scores.max(1, keepdims=True))
        scores = np.exp(np.maximum(logs, LEAST_EXPONENT))
    return scores / scores.sum(1, keepdims=True)


def margins(rule: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By how much each row's label beats its best rival."""
    places, others = labels * len(scores) + np.arange(len(scores)), scores.T.flatten()
    own, others[places] = others[places], -np.inf
    rival = others.reshape(scores.shape[::-1]).max(0)
    return np.log(own / rival) if rule["normalized"] else own - rival


def _slopes(rule: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The derivative of each margin by each score."""
    points = np.arange(scores.shape[1])
    is_own = points == labels[:, None]
    is_rival = points == np.where(is_own, -np.inf, scores).argmax(1)[:, None]
    return np.subtract(is_own, is_rival, dtype=scores.dtype) / (scores if rule["normalized"] else 1)


def learn(network: Network, answer: Answer, labels: np.ndarray, doubted: ArrayLike = False) -> None:
    """Add to each node's sums, and at the end of a run spend them.

    The sums are of `u (z - c)`, `u |z - c|^2 / s`, `t` and `p`, where `u = t + p`. Times the node's
    weight, `t` is the rule's pull on the logarithm of its answer, and `p` is the probability that
    the sample is the node's own. `doubted` samples teach nothing, and count as close.
    """
    rule, scores = network.rule, answer.scores
    labels = np.where(labels == DECIDE, scores.argmax(1), labels)
    margin, slopes = margins(rule, scores, labels), _slopes(rule, scores, labels)
    closeness = np.exp(np.maximum(-0.5 * (margin / rule["rho"]) ** 2, LEAST_EXPONENT))
    if not rule["lms"]:
        force = closeness / ((2 * np.pi) ** 0.5 * rule["rho"])
    elif rule["normalized"]:
        output = np.tanh(margin / 2)
        force = (1 - output) * (1 - output**2) / 2
    else:
        force = 1 - margin
    step = rule["step"] * float(rule["seen"] + 1) ** -rule["decay"]
    taught = step * force[:, None] * slopes[:, node_labels(network.ends)] * answer.activations
    owned = np.zeros_like(taught)
    if rule["normalized"]:
        reach = 4 * answer.offsets.shape[2] + 16  # a sample beyond this counts for less
        trust = reach / np.maximum(answer.distances.min(1, keepdims=True), reach)
        trust *= np.logical_not(doubted).reshape(-1, 1)
        taught *= LER_GAIN * trust
        owned = rule["tracking"] * trust / scores.sum(1, keepdims=True) * answer.activations
    both, sums = taught + owned, network.sums[:, :, 0]
    sums[:, :-3] += np.einsum("kn,knd->nd", both, answer.offsets)
    sums[:, -3:] += np.stack([both * answer.distances, taught, owned], 2).sum(0)
    rule["closeness"] += np.where(doubted, 1, closeness).sum()
    rule["pending"] += len(scores)
    if rule["pending"] >= rule["run"]:
        _update(network)


def _update(network: Network) -> None:
    rule, nodes, sums = network.rule, network.nodes, network.sums.sum(2)
    centers, widths, weights = nodes[:, :WIDTH], nodes[:, WIDTH], nodes[:, WEIGHT]
    if rule["normalized"]:
        _follow_natural_gradient(network, sums * weights[:, None])
    else:
        centers += (2 * weights / widths)[:, None] * sums[:, :-3]
        widths += np.clip(weights / widths * sums[:, -3], -widths / 2, widths)
        weights += sums[:, -2]
        nodes[:, WIDTH:] += rule["tracking"] * PLAIN_LEAK * (network.anchors - nodes)[:, WIDTH:]
    widths[:] = np.clip(widths, rule["narrowest"], rule["narrowest"] * HEAVIEST**2)
    weights[:] = np.clip(weights, 1 / HEAVIEST if rule["normalized"] else -HEAVIEST, HEAVIEST)
    network.sums[:] = 0
    rule["seen"] = min(rule["seen"] + rule["pending"], LAST_DECAY)
    rule["pending"] = 0


def _follow_natural_gradient(network: Network, sums: np.ndarray) -> None:
    rule, _, nodes, _, anchors, modes, trend, barred, _ = network
    half = (nodes.shape[1] - 2) / 2
    taught, owned = sums[:, -2], sums[:, -1]
    rates = rule["agility"] / (owned + OWN_MEMORY)
    pulls = sums[:, :-3] - owned[:, None] * anchors[:, :WIDTH]
    pulls -= (barred @ pulls.ravel() @ barred).reshape(pulls.shape)
    nodes[:, :WIDTH] += rates[:, None] * pulls
    if len(modes):
        shared = modes @ pulls
        memory = owned.max() + SHARED_MEMORY * len(modes) / len(nodes)
        nodes[:, :WIDTH] += rule["agility"] / memory * modes.T @ shared
        # Pulls that keep their direction from run to run mean that the channel is getting away.
        cosine = np.vdot(shared, trend) / (np.linalg.norm(shared) * np.linalg.norm(trend) + 1e-30)
        rule["agility"] = np.clip(rule["agility"] * (0.85 + max(cosine, -0.5)), LEAST_AGILITY, 1)
        trend[:] = shared
    spreads = (sums[:, -3] - half * taught - owned * anchors[:, WIDTH]) / half
    widening = (1 - rule["tracking"]) * OWN_WIDENING * rates * spreads
    common = rule["tracking"] * spreads.sum() / (owned.sum() + NOISE_MEMORY)
    growth = rates * (taught + LEAK * owned * (anchors[:, WEIGHT] / nodes[:, WEIGHT] - 1))
    nodes[:, WIDTH] *= 1 + np.clip(widening + common, -0.25, 0.25)
    nodes[:, WEIGHT] *= 1 + np.clip(growth - half * widening, -0.25, 0.25)


@kernel
def run_network(
    network: Network, windows: np.ndarray, labels: np.ndarray, scores: np.ndarray
) -> None:
    """Write the scores of each window, and learn from it if the rule has a run."""
    rule, done = network.rule, 0
    batch = max((1 << 20) // network.nodes.size, 1)
    while done < len(windows):
        count = min(batch, int(rule["run"] - rule["pending"])) if rule["run"] else batch
        part = slice(done, done + max(count, 1))
        answer = evaluate(network, windows[part])
        scores[part] = answer.scores
        if rule["run"]:
            learn(network, answer, labels[part])
        done = part.stop
