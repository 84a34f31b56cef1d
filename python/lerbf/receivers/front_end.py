"""The front end that all receivers share: gain, DC, carrier and clock."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lerbf.kernels.front_end import FRONT_END, RUN, SPAN, advance, condition, join
from lerbf.receivers.detector import NoPreamble
from lerbf.receivers.samples import SampleBuffer
from lerbf.storage import Part

_FRACTIONS = 128
_NO_BANK = np.empty((0, 0), np.float32)


class FrontEnd(Part):
    """Turns the stream into `planes` samples a symbol, with unit power and no DC or carrier.

    It starts at the sample `start`, with gain and DC measured over `symbols` symbols from there.
    If it `resamples`, two or more samples a symbol become two, and follow the sender's clock.
    The kernels take `state` and `bank`.
    """

    def __init__(
        self, samples: SampleBuffer, start: int, symbols: int, sps: int, *, resamples: bool = True
    ) -> None:
        seen = samples.values(start, start + symbols * sps)
        seen = seen.astype(np.result_type(seen, float))
        dc = seen.sum() / len(seen)
        seen -= dc
        power = np.vdot(seen, seen).real / len(seen)
        if not power > max(1e-13 * abs(dc) ** 2, 1e-60):
            raise NoPreamble("the samples are silent")
        self.resamples = resamples and sps > 1
        self.planes = 2 if self.resamples else sps
        self.state: np.ndarray = np.array(
            (start, 0, 0, 0, 0, dc, power**-0.5, symbols / RUN, sps, 0), FRONT_END
        )

    @property
    def bank(self) -> np.ndarray:
        return _resampling_bank(self.sps) if self.resamples else _NO_BANK

    @property
    def sample(self) -> int:
        """Where the next symbol starts."""
        return int(self.state["sample"])

    @property
    def sps(self) -> int:
        return int(self.state["sps"])

    @property
    def gain(self) -> float:
        return float(self.state["gain"])

    def move(self, symbols: int) -> None:
        advance(self.state, symbols)

    def read(self, samples: SampleBuffer, symbols: int) -> np.ndarray:
        """The next symbols' conditioned samples, one row a symbol. It looks up to 19 further."""
        out = np.empty((samples.parts, self.planes, -(-symbols // 16) * 16), np.float32)
        condition(self.state, self.bank, samples.data, samples.origin, out)
        return join(out.astype(float)).T[:symbols]

    def take_out(self, dc: complex, frequency: float) -> None:
        """Also remove this DC, and then this carrier, as found in `read` with none removed yet."""
        self.state["dc"] += dc / self.state["gain"]
        self.state["frequency"] = frequency

    def status(self) -> dict[str, Any]:
        clipped, self.state["clipped"] = bool(self.state["clipped"]), 0
        return {
            "carrier_offset": float(self.state["frequency"]) / (2 * np.pi),
            "clock_offset_ppm": float(self.state["clock"]) * 1e6,
            "clipped": clipped,
        }


def carrier_rotor(shape: tuple[int, ...], frequency: float) -> np.ndarray:
    """What takes this carrier out of rows of samples, one a symbol."""
    if not frequency:
        return np.ones(shape)
    rows, planes = (-1j * frequency * np.arange(count) for count in shape)
    return np.outer(np.exp(rows), np.exp(planes / shape[1]))


@functools.cache
def _resampling_bank(sps: int) -> np.ndarray:
    """Windowed sincs that pass up to the symbol rate, one for each fraction of a sample."""
    taps = np.arange(SPAN * sps) - (SPAN * sps // 2 - 1)
    times = (taps - np.linspace(0, 1, _FRACTIONS + 1)[:, None]) / sps
    filters = np.sinc(2 * times) * np.i0(4.5 * np.sqrt(1 - (2 * times / SPAN) ** 2))
    return (filters / filters.sum(1, keepdims=True)).astype(np.float32)
