"""From a fitted channel to the filter, trellis and centers that the equalizers search."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lerbf.kernels.tracking import MAX_WINDOW
from lerbf.kernels.trellis import MAX_BRANCHES, MAX_FEEDBACK, MIN_STATES
from lerbf.receivers.channel_fit import ChannelFit
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.curvature import fit_curvature, is_curved
from lerbf.receivers.mmse import MAX_AFTER_CENTER, Filter, mmse_filter, noise_colour, plain_filter
from lerbf.receivers.preamble import lagged

_CHEAP_BRANCHES, _USUAL_BRANCHES = 256, 1024
_TAIL_SHARE = 0.03  # of the target's energy, that may be left to feedback alone
_INAUDIBLE = 0.003  # of the error, that the end of the target may add if it is cut off
_CLEAR = 130  # squared distance over noise at which an error is rarer than one in 1e8
_REGULARIZATION = 0.03


@dataclass
class TrellisModel:
    """See `lerbf.kernels.trellis`. `points` have no mean and unit variance."""

    filter: Filter
    memory: int
    points: np.ndarray
    offsets: np.ndarray
    biases: np.ndarray
    curved: bool

    @property
    def is_filtered(self) -> bool:
        return self.filter.taps.size > 1

    def inverse_covariance(self) -> np.ndarray:
        """Of what the kernel's weights multiply, with zeros for the one weight that stays fixed."""
        design = self.filter
        if not self.is_filtered:
            return np.diag([0.0] + [1.0] * len(design.target))
        count, feedback = design.taps.size, len(design.target) - 1
        joint = np.eye(count + feedback, dtype=design.taps.dtype)
        joint[:count, :count] *= _REGULARIZATION
        joint[:count, :count] += design.covariance()
        joint[count:, :count] = -design.by_plane()[:, design.cursor - feedback : design.cursor].T
        joint[:count, count:] = joint[count:, :count].conj().T
        inverse = np.zeros((len(joint) + 1, len(joint) + 1), joint.dtype)
        inverse[:-1, :-1] = np.linalg.inv(joint)
        return inverse


def design_trellis(fit: ChannelFit, constellation: Constellation, is_network: bool) -> TrellisModel:
    bits, unit = constellation.bits_per_symbol, constellation.unit_points
    mean = unit.sum() / len(unit)
    deviation = np.sqrt(1 - abs(mean) ** 2)
    points = np.zeros(1 << bits, unit.dtype)
    points[: len(unit)] = (unit - mean) / deviation
    curved = is_curved(fit)
    design, memory = _choose_filter(fit, constellation, deviation, curved, is_network)

    branches = np.arange(len(points) << bits * memory)
    offsets = np.full(
        len(branches), mean / deviation * (design.taps.ravel() @ design.response).sum()
    )
    # An MMSE filter shrinks its output, which this bias undoes.
    shrinkage = design.error if design.taps.size > 1 else 0
    energy = (points * points.conj()).real
    biases = 4 * design.error + shrinkage * (energy.max() - energy)
    biases[len(unit) :] = 1e9
    if curved:
        recent = lagged((fit.symbols - mean) / deviation, len(design.target))
        errors = design.apply(fit)[-len(recent) :] - recent @ design.target - offsets[0]
        digits = branches[:, None] >> bits * np.arange(memory + 1) & len(points) - 1
        correction, curve, error = fit_curvature(
            recent, errors + shrinkage * recent[:, 0], design.target, points[digits]
        )
        design.target, design.error = design.target + correction, max(error, 1e-5)
        offsets = offsets + curve
    return TrellisModel(design, memory, points, offsets, biases[branches % len(points)], curved)


def _choose_filter(
    fit: ChannelFit, constellation: Constellation, deviation: float, curved: bool, is_network: bool
) -> tuple[Filter, int]:
    """The filter, and how many past symbols a state holds."""

    def memory_within(branches: int) -> int:
        return (branches.bit_length() - 1) // bits - 1

    bits, spacing = constellation.bits_per_symbol, constellation.spacing / constellation.rms
    channel, colour = fit.taps * deviation, noise_colour(fit)
    length, planes = channel.shape
    least = -(-(MIN_STATES.bit_length() - 1) // bits)
    # Unfiltered samples keep the noise white and the curve memoryless, but the network then needs
    # a longer delay, and every tap multiplies the states.
    budget = MAX_BRANCHES if curved else 0 if is_network or len(colour) else _CHEAP_BRANCHES
    if planes == 1 and budget and length - 1 <= max(memory_within(budget), least):
        memory = max(length - 1, least, min(length * is_network, memory_within(_USUAL_BRANCHES)))
        padded = np.concatenate([channel, np.zeros((memory + 1 - length, 1))])
        return plain_filter(padded, fit.noise), memory

    lead = 3 if len(colour) else planes - 1
    feedback = min(max(lead + length - 1, least), MAX_FEEDBACK)
    longest = min(lead + min(length + 12, int(fit.center) + MAX_AFTER_CENTER), MAX_WINDOW)
    design = mmse_filter(channel, fit.noise, colour, lead, range(2, longest + 1), feedback)
    energy = (design.target * design.target.conj()).real.cumsum()
    # Little is gained from more states once they span most of the energy, or errors are rare.
    enough = min((1 - _TAIL_SHARE) * energy[-1], _CLEAR * design.error / spacing**2)
    needed = int(np.argmax(energy >= enough))
    memory = max(min(needed, memory_within(_USUAL_BRANCHES)), least)
    audible = int(np.argmax(energy[-1] - energy < _INAUDIBLE * design.error))
    design.target = design.target[: max(audible, memory) + 1]
    return design, memory
