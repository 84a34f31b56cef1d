"""What an equalizer's errors over one run say about its lock, carrier, clock and DC.

The C++ twins of these functions are in lib/tracking-inl.h.
"""

from __future__ import annotations

import numpy as np

from lerbf.kernels.front_end import RUN, steer

MAX_WINDOW = 48  # filter taps in one plane

LEVELS = np.dtype(
    [
        ("noise", "f8"),  # running means of the square error,
        ("signal", "f8"),  # of the filtered samples' power,
        ("held", "f8"),  # of how often a run was unfit to learn from,
        ("input", "f8"),  # and of the conditioned samples' power
        ("tolerance", "f8"),  # mean square error that wrong decisions alone can cause
        ("timing_gain", "f8"),  # zero at one sample a symbol
    ]
)


def power(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real / RUN)


def agility(levels: np.ndarray) -> float:
    """From 1 down to 0.1 as more decisions are wrong, which would lead quick loops astray."""
    clearance = float(levels["tolerance"] * levels["signal"] / levels["noise"])
    return min(max((clearance - 1.5) / 6, 0.1), 1)


def pace(levels: np.ndarray) -> float:
    """The same for learning rates, which wrong decisions harm more."""
    return agility(levels) ** 2


def is_fit_to_learn(
    levels: np.ndarray, inputs: np.ndarray, run: np.ndarray, errors: np.ndarray, expected: float
) -> bool:
    """Update the running means. Silence and spikes teach nothing."""
    noise, is_silent = float(levels["noise"]), power(run) < 0.05 * expected
    is_fit = not is_silent and power(errors) < 4 * noise + levels["tolerance"]
    if not is_silent:
        levels["noise"] += (min(max(power(errors), 1e-6), 4 * noise) - noise) / 32
    levels["signal"] += (power(run) - levels["signal"]) / 32
    levels["input"] += (power(inputs) - levels["input"]) / 32
    levels["held"] += ((not is_fit) - levels["held"]) / 32
    return bool(is_fit)


def steer_by_errors(
    front: np.ndarray,
    levels: np.ndarray,
    taps: np.ndarray,
    gradient: np.ndarray,
    run: np.ndarray,
    errors: np.ndarray,
    learn: bool,
) -> None:
    """taps[plane] made `run`, and gradient[plane] sums the errors times their conjugate samples."""
    model = run - errors
    phase = np.vdot(model, errors).imag / (RUN * power(model) + 1)
    # A later sampling time acts on the filter as this difference of its neighbouring taps.
    in_time = np.pad(taps.T.ravel(), 1)
    timing = levels["timing_gain"] * np.vdot(in_time[:-2] - in_time[2:], gradient.T).real / RUN
    passed = taps.sum()
    dc = learn * errors.mean() * passed.conj() / (abs(passed) ** 2 + 0.1)
    steer(front, phase, timing, dc, agility(levels))
