"""The arrays of `lerbf.kernels.equalize`, laid out from a model."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.equalize import HISTORY, MAX_STEP, TRACKER, equalize
from lerbf.kernels.front_end import RUN, join, split
from lerbf.kernels.trellis import BIAS, PRECISION, RING, WORD_BITS
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import lagged
from lerbf.receivers.samples import SampleBuffer
from lerbf.receivers.trellis_model import TrellisModel
from lerbf.storage import Part

_UNREACHED = 1e9


class TrellisState(Part):
    """Ready to search on from the end of the symbols `known`, which are indices of points."""

    def __init__(
        self,
        model: TrellisModel,
        constellation: Constellation,
        known: np.ndarray,
        *,
        is_network: bool,
        soft_output: bool,
    ) -> None:
        design, bits = model.filter, constellation.bits_per_symbol
        parts, (window, planes) = 1 + np.iscomplexobj(design.taps), design.taps.shape
        branches, states = len(model.offsets), 1 << bits * model.memory

        size = design.taps.size + len(design.target)
        padded = -(-size // 16) * 16
        self.weights = np.zeros((2, parts, padded), np.float32)
        taps = np.concatenate([design.taps.T.ravel(), design.target[::-1]])
        self.weights[0, :, :size] = split(taps, parts)
        self.inverse = np.zeros((parts, size, padded), np.float32)
        self.inverse[..., :size] = split(model.inverse_covariance().T, parts)
        self.points = np.zeros((2, parts, 1 << bits), np.float32)
        self.points[0] = split(model.points, parts)
        self.points[1, :, : len(constellation)] = split(constellation.points, parts)
        self.table = np.empty((parts + 2, branches), np.float32)
        self.table[:BIAS] = split(model.offsets, parts)
        self.table[BIAS], self.table[PRECISION] = model.biases, 1

        self.decided = np.zeros(HISTORY, np.uint8)
        self.decided[-min(len(known), RING) :] = known[-RING:]
        digits = WORD_BITS // bits
        words = lagged(self.decided[1 - RUN - digits :], digits) @ (1 << bits * np.arange(digits))
        self.words = np.zeros((RING, states), np.uint32)
        self.words[-RUN:] = words[:, None]
        self.costs = np.full((2, states), _UNREACHED, np.float32)
        self.costs[:, words[-1] % states] = 0
        self.metrics = np.zeros((RING * soft_output, branches + states), np.float32)
        self.means = np.zeros((RING, parts), np.float32)
        self.seen = np.zeros((parts, planes, HISTORY), np.float32)

        self.tracker: np.ndarray = np.zeros((), TRACKER)
        for name, value in {
            "bits": bits,
            "memory": model.memory,
            "window": window,
            "length": len(design.target),
            "is_network": is_network,
            "older": words[-1] // states,
            "step": min(RUN / (len(known) + RUN), MAX_STEP),
            "rho": 1,
        }.items():
            self.tracker[name] = value

    @property
    def target(self) -> np.ndarray:
        """As tracked so far, newest symbol first."""
        first = self.seen.shape[1] * int(self.tracker["window"])
        return join(self.weights[0, :, first : first + int(self.tracker["length"])])[::-1]

    def run(
        self,
        front: FrontEnd,
        samples: SampleBuffer,
        levels: np.ndarray,
        symbols: np.ndarray,
        llrs: np.ndarray,
        learn: bool,
    ) -> None:
        out = symbols.view(np.float32).reshape(-1, samples.parts)
        equalize(
            front.state, front.bank, samples.data, samples.origin, levels, self.tracker,
            self.weights, self.inverse, self.points, self.table, self.costs, self.words,
            self.metrics, self.means, self.decided, self.seen, out, llrs, learn,
        )  # fmt: skip

    def recall(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The decisions and conditioned samples of the last `count` symbols searched."""
        times = (int(self.tracker["count"]) + np.arange(-count, 0)) % HISTORY
        return self.decided[times], join(self.seen[..., times].astype(float)).T
