"""Taking damage, gain, DC, carrier offset and clock error out of a stream.

Streams are float32 arrays of shape (samples, parts), with one part if real and two if complex.
"""

from __future__ import annotations

import numpy as np

from lerbf.kernels import kernel

RUN = 32  # symbols between two updates of the loops
CLIP = 8.0  # conditioned samples have a deviation near 1, so only spikes reach this
SPAN = 6  # symbols under the resampling filter
LARGEST_SAMPLE = 1e18  # squares of larger ones overflow

FRONT_END = np.dtype(
    [
        ("sample", "i8"),  # where the next symbol starts in the whole stream
        ("fraction", "f8"),  # and how far towards the sample after that
        ("clock", "f8"),  # relative excess of samples a symbol
        ("phase", "f8"),  # of the carrier at `sample`
        ("frequency", "f8"),  # radians a symbol
        ("dc", "c16"),
        ("gain", "f8"),
        ("runs", "f8"),  # how many runs the estimates rest on, the preamble included
        ("sps", "i8"),
        ("clipped", "i8"),  # set when a sample is clipped
    ]
)

_PHASE_GAIN, _FREQUENCY_GAIN = 0.4, 0.03
_TIMING_GAIN, _CLOCK_GAIN = 0.08, 0.002
_DC_GAIN = 1 / 256
_MAX_CLOCK = 3e-4


def join(parts: np.ndarray) -> np.ndarray:
    """Real or complex values from an array whose first axis holds their parts."""
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]


def split(values: np.ndarray, count: int) -> np.ndarray:
    """The inverse of `join`."""
    return np.array([values.real, values.imag][:count], np.float32)


@kernel
def copy_undamaged(samples: np.ndarray, out: np.ndarray) -> bool:
    """Copy floats with NaN, Inf, huge and denormal ones made zero. Say whether there were any."""
    size = np.abs(samples)
    sound = (size == 0) | ((size >= np.finfo(np.float32).tiny) & (size <= LARGEST_SAMPLE))
    out[:] = np.where(sound, samples, 0)
    return not sound.all()


@kernel
def condition(
    front: np.ndarray, bank: np.ndarray, samples: np.ndarray, origin: int, out: np.ndarray
) -> None:
    """Fill out[part, plane, symbol] from the front end's position on, without moving it.

    `samples[0]` is the sample `origin` of the stream. Plane p holds the samples that lie p / planes
    into each symbol. With an empty `bank` there is one plane a sample. Otherwise row r of the bank
    interpolates at r / (rows - 1) of a sample past its tap SPAN * sps / 2 - 1.
    """
    parts, planes, count = out.shape
    sps = int(front["sps"])
    margin = SPAN // 2 if len(bank) else 0
    first = int(front["sample"]) - origin - margin * sps
    last = first + (count + 2 * margin + bool(margin)) * sps
    if first < 0 or last > len(samples):
        raise ValueError("the front end is outside the samples")
    dc = split(front["dc"], parts)
    with np.errstate(over="ignore"):
        scaled = (samples[first:last] - dc) * np.float32(front["gain"])
    front["clipped"] |= bool((np.abs(scaled) > CLIP).any())
    values = join(scaled.clip(-CLIP, CLIP).T)
    if margin:
        windows = np.lib.stride_tricks.sliding_window_view(values, bank.shape[1])
        whole, fractions = np.divmod(front["fraction"] + np.arange(planes) * sps / planes, 1)
        rows = (fractions * (len(bank) - 1) + 0.5).astype(int)
        starts = whole.astype(int) + 1
        values = np.array(
            [windows[starts[p] :: sps][:count] @ bank[rows[p]] for p in range(planes)]
        )
    else:
        values = values.reshape(count, planes).T
    if parts == 2:
        times = np.arange(count) + np.arange(planes)[:, None] / planes
        values = values * np.exp(-1j * (front["phase"] + front["frequency"] * times))
    out[:] = split(values, parts)


def advance(front: np.ndarray, symbols: int) -> None:
    """Move on, or back, at the present carrier and clock rates."""
    whole, front["fraction"] = divmod(
        float(front["fraction"] + symbols * front["sps"] * front["clock"]), 1
    )
    front["sample"] += symbols * front["sps"] + int(whole)
    front["phase"] = (front["phase"] + symbols * front["frequency"]) % (2 * np.pi)


def steer(front: np.ndarray, phase: float, timing: float, dc: complex, agility: float = 1) -> None:
    """Correct the loops by the errors measured over one run, before `advance` leaves it.

    `phase` is the turn left in the conditioned samples, `timing` how many symbols late they were
    taken, and `dc` the offset left in them. The carrier loop's gains start as those of a
    least-squares line through all runs so far, and fall to a bandwidth that scales with `agility`.
    """
    runs = front["runs"] = float(front["runs"]) + 1
    line = runs * (runs + 1)
    middle = front["phase"] + front["frequency"] * RUN / 2
    front["dc"] += max(1 / runs, _DC_GAIN) * dc * np.exp(1j * middle) / front["gain"]
    phase, timing = np.clip(phase, -0.5, 0.5), np.clip(timing, -0.2, 0.2)
    turn = max(6 / line, _FREQUENCY_GAIN * agility**2) * phase / RUN
    front["frequency"] += turn
    front["phase"] += max((4 * runs - 2) / line, _PHASE_GAIN * agility) * phase - turn * RUN / 2
    front["fraction"] -= _TIMING_GAIN * timing * front["sps"]
    front["clock"] = np.clip(front["clock"] - _CLOCK_GAIN * timing / RUN, -_MAX_CLOCK, _MAX_CLOCK)
