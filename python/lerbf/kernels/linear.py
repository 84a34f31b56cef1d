"""The linear equalizer's loop, with its five sample-by-sample rules."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lerbf.kernels import kernel
from lerbf.kernels.front_end import RUN, advance, condition, join, split
from lerbf.kernels.tracking import is_fit_to_learn, steer_by_errors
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
    centers, labels = join(points), np.arange(points.shape[1])
    for first in range(0, len(symbols), RUN):
        condition(front, bank, samples, origin, conditioned)
        windows = np.hstack(list(sliding_window_view(join(conditioned), window, 1)))
        windows[:, : int(state["unused"])] = 0
        taps, gain = join(weights[..., :window]).flatten(), float(state["gain"])
        covariance = join(inverse).copy()
        run, wanted = np.empty((2, RUN), taps.dtype)
        for time, inputs in enumerate(windows):
            run[time] = taps @ inputs / gain
            distances = np.abs(run[time] - centers) ** 2
            label = known[first + time] if len(known) else distances.argmin()
            wanted[time] = centers[label]
            if learn and rule in ("lms", "rls"):
                error = wanted[time] - gain * run[time]
                taps += error * _least_squares_direction(state, covariance, inputs)
            elif learn:
                rival = centers[np.where(labels == label, np.inf, distances).argmin()]
                taps += _least_errors_step(state, run[time], wanted[time], rival, inputs)
            for bit in range(llrs.shape[1]):
                is_one = labels >> llrs.shape[1] - 1 - bit & 1 == 1
                gap = (distances[~is_one].min() - distances[is_one].min()) * parts / 2
                llrs[first + time, bit] = np.clip(gap / levels["noise"], -MAX_LLR, MAX_LLR)
        symbols[first : first + RUN] = split(run * state["scale"], parts).T

        errors = run - wanted
        if is_fit_to_learn(levels, run, errors, 1):
            shaped = taps.reshape(planes, window) / gain
            gradient = (errors @ windows.conj()).reshape(shaped.shape)
            steer_by_errors(front, levels, shaped, gradient, run, errors, learn)
            if learn:
                state["gain"] = max(gain * (1 + np.vdot(wanted, errors).real / (16 * RUN)), 0.05)
                if rule not in ("lms", "rls"):  # these rules leave the scale free
                    taps, state["gain"] = taps / state["gain"], 1
                weights[..., :window] = split(taps.reshape(shaped.shape), parts)
                inverse[:] = [covariance.real, covariance.imag][:parts]
        advance(front, RUN)


def _least_squares_direction(
    state: np.ndarray, inverse: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    step = float(state["step"])
    if RULES[int(state["rule"])] == "lms":
        # Capped, so that no step overshoots however loud the samples turn.
        return min(step, 1 / (np.vdot(inputs, inputs).real + 1e-9)) * inputs.conj()
    # Forgetting pauses where the samples leave a direction unexcited, or the inverse would blow up.
    forgetting = 1 - step * (inverse.trace().real < 1e3)
    direction = inverse @ inputs.conj()
    weight = 1 / (forgetting + (inputs @ direction).real)
    inverse[:] = (inverse - weight * np.outer(direction, direction.conj())) / forgetting
    inverse[:] = (inverse + inverse.conj().T) / 2
    return weight * direction


def _least_errors_step(
    state: np.ndarray, output: complex, wanted: complex, rival: complex, inputs: np.ndarray
) -> np.ndarray:
    """Raise the margin: how far the output lies on the wanted side of the boundary to its rival."""
    rule, step, rho = RULES[int(state["rule"])], float(state["step"]), float(state["rho"])
    normal = (wanted - rival) / abs(wanted - rival)
    margin = ((output - (wanted + rival) / 2) * np.conj(normal)).real
    slope = normal * inputs.conj()
    if rule == "lber":
        return step * np.exp(-0.5 * (margin / rho) ** 2) / (np.sqrt(2 * np.pi) * rho) * slope
    if rule == "amber":
        return step * (margin < rho) * slope
    # The difference in errors between moving each weight by +rho and by -rho.
    slopes = split(slope, 1 + np.iscomplexobj(slope))
    return join(step / (2 * rho) * np.sign(slopes) * (rho * np.abs(slopes) > abs(margin)))
