"""The linear equalizer's loop, with its five rules.

Each rule's steps are gathered over a run, and taken at its end.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lerbf.kernels import kernel
from lerbf.kernels.front_end import RUN, advance, condition, join, split
from lerbf.kernels.tracking import is_fit_to_learn, power, steer_by_errors
from lerbf.kernels.trellis import MAX_LLR

RULES = ("lms", "rls", "lber", "amber", "difference")

LINEAR = np.dtype(
    [
        ("rule", "i8"),  # index into RULES
        ("window", "i8"),  # filter taps in each plane
        ("unused", "i8"),  # 1 if the first tap of the first plane is left out
        ("step", "f8"),  # for RLS, one less the forgetting factor
        ("rho", "f8"),  # LBER's kernel width, AMBER's threshold, or the perturbation
        ("gain", "f8"),  # of the filter for the wanted symbol
        ("scale", "f8"),  # of the output
    ]
)


@kernel
def equalize_linear(
    front: np.ndarray,
    bank: np.ndarray,
    samples: np.ndarray,
    origin: int,
    levels: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    inverse: np.ndarray,
    points: np.ndarray,
    known: np.ndarray,
    symbols: np.ndarray,
    llrs: np.ndarray,
    learn: bool,
) -> None:
    """Filter as many runs as `symbols` holds, learning from `known` or, if empty, from decisions.

    weights[part, plane] is padded with zeros. inverse[part] is RLS's, and else empty.
    """
    parts, planes, _ = weights.shape
    rule, window = RULES[int(state["rule"])], int(state["window"])
    conditioned = np.empty((parts, planes, RUN + window - 1), np.float32)
    centers = join(points)
    for first in range(0, len(symbols), RUN):
        out = slice(first, first + RUN)
        condition(front, bank, samples, origin, conditioned)
        windows = np.hstack(list(sliding_window_view(join(conditioned), window, 1)))
        windows[:, : int(state["unused"])] = 0
        taps, gain = join(weights[..., :window]).flatten(), float(state["gain"])
        run = windows @ taps / gain
        symbols[out] = split(run * state["scale"], parts).T
        distances = np.abs(run[:, None] - centers) ** 2
        llrs[out] = _bit_llrs(distances * parts / (2 * levels["noise"]), llrs.shape[1])
        labels = known[out] if len(known) else distances.argmin(1)
        wanted = centers[labels]
        errors = run - wanted
        if is_fit_to_learn(levels, conditioned[:, 0, :RUN], run, errors, 1):
            gradient = (errors @ windows.conj()).reshape(planes, window)
            steer_by_errors(
                front, levels, taps.reshape(planes, window) / gain, gradient, run, errors, learn
            )
            if learn:
                state["gain"] = max(gain * (1 + np.vdot(wanted, errors).real / (16 * RUN)), 0.05)
                if rule == "lms":
                    taps += _lms_step(float(state["step"]), windows, wanted - gain * run)
                elif rule == "rls":
                    _rls(float(state["step"]), inverse, taps, windows, wanted)
                else:
                    distances[np.arange(RUN), labels] = np.inf
                    taps += _margin_step(state, windows, run, wanted, centers[distances.argmin(1)])
                    taps, state["gain"] = (
                        taps / state["gain"],
                        1,
                    )  # these rules leave the scale free
                weights[..., :window] = split(taps.reshape(planes, window), parts)
        advance(front, RUN)


def _bit_llrs(nats: np.ndarray, bits: int) -> np.ndarray:
    is_one = np.arange(nats.shape[1])[:, None] >> np.arange(bits)[::-1] & 1 == 1
    zero, one = (np.where(these, nats[..., None], np.inf).min(1) for these in (~is_one, is_one))
    return (zero - one).clip(-MAX_LLR, MAX_LLR)


def _lms_step(step: float, windows: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Damped by the curvature along it, so that no `step` diverges."""
    gradient = errors @ windows.conj()
    curvature = power(gradient) / (power(errors) + 1e-20)
    return step / (1 + step * curvature) * gradient


def _rls(
    step: float, stored: np.ndarray, taps: np.ndarray, windows: np.ndarray, wanted: np.ndarray
) -> None:
    inverse = join(stored)
    # Forgetting pauses where the samples leave a direction unexcited, or the inverse would blow up.
    forgetting = 1 - step * (inverse.trace().real < 1e3)
    for inputs, symbol in zip(windows, wanted, strict=True):
        direction = inverse @ inputs.conj()
        weight = 1 / (forgetting + (inputs @ direction).real)
        inverse = (inverse - weight * np.outer(direction, direction.conj())) / forgetting
        taps += weight * (symbol - taps @ inputs) * direction
    inverse = (inverse + inverse.conj().T) / 2
    stored[:] = [inverse.real, inverse.imag][: len(stored)]


def _margin_step(
    state: np.ndarray, windows: np.ndarray, run: np.ndarray, wanted: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """Raise the margins: how far outputs lie on the wanted side of the boundary to their rival."""
    rule, step, rho = RULES[int(state["rule"])], float(state["step"]), float(state["rho"])
    normals = (wanted - rivals) / np.abs(wanted - rivals)
    margins = ((run - (wanted + rivals) / 2) * normals.conj()).real
    slopes = normals[:, None] * windows.conj()
    if rule == "lber":
        return (
            step
            / (np.sqrt(2 * np.pi) * rho)
            * np.exp(-0.5 * np.minimum((margins / rho) ** 2, 80))
            @ slopes
        )
    if rule == "amber":
        return step * (margins < rho) @ slopes
    # The difference in errors between moving each weight by +rho and by -rho.
    slopes = split(slopes, 1 + np.iscomplexobj(slopes))
    tips = rho * np.abs(slopes) > np.abs(margins)[:, None]
    return step / (2 * rho) * join((np.sign(slopes) * tips).sum(1))
