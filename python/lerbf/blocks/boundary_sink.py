"""A Qt view of an RBF equalizer's centers and decision boundary over its input."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pmt
from gnuradio import qtgui

from lerbf import checks
from lerbf.blocks.view import Painter, View
from lerbf.testbed.boundary import NetworkPlane

_POINTS = 2048
_LONGEST_LAG = 256
_STYLES = {"Samples": ("cyan", 0.35), "Boundary": ("black", 1), "Centers": ("red", 1)}


class _BoundarySink(View):
    """Takes the equalizer's input, and its `status` on a port of that name.

    Both axes span `limit` each way. `NetworkPlane` says what they are.
    """

    sample_type: ClassVar[type]

    def __init__(self, *, title: str = "", limit: float = 2.5, update_time: float = 0.25) -> None:
        limit = checks.positive("limit", limit)
        super().__init__(_BoundaryPainter(self.sample_type, limit, update_time), ["status"])
        plot = qtgui.const_sink_c(_POINTS, "", len(_STYLES), None)
        self.show_on(plot, title, list(_STYLES), is_complex=True)
        plot.set_x_axis(-limit, limit)
        plot.set_y_axis(-limit, limit)
        for line, (color, alpha) in enumerate(_STYLES.values()):
            plot.set_line_color(line, color)
            plot.set_line_alpha(line, alpha)


class _BoundaryPainter(Painter):
    def __init__(self, sample_type: type, limit: float, update_time: float) -> None:
        super().__init__([sample_type], update_time)
        self._limit, self._lag = limit, 1
        self._recent: np.ndarray = np.zeros(0, sample_type)
        self._status = None  # it is read only when a frame is due
        self._network: list[np.ndarray] = [np.zeros(0)] * 2
        self._has_warned = False
        self.listen("status", self._keep)

    def _keep(self, message: Any) -> None:
        if not pmt.is_dict(message):
            raise ValueError("a status is a dictionary")
        if pmt.dict_has_key(message, pmt.intern("centers")):
            self._status = message
        elif pmt.dict_has_key(message, pmt.intern("num_centers")):
            self._status, self._network = None, [np.zeros(0)] * 2
            if not self._has_warned:
                self._has_warned = True
                self.warn("the equalizer's centers are tied to its channel: set its num_taps")

    def process(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        most = _POINTS + _LONGEST_LAG
        self._recent = np.concatenate([self._recent, inputs[0][-most:]])[-most:]
        if self.is_due():
            self._read_status()
            samples = self._recent
            if not np.iscomplexobj(samples):
                samples = np.stack([samples[self._lag :], samples[: -self._lag]], 1).view("F")
            self.paint(np.array([*map(self._row, (samples.ravel(), *self._network))]))

    def _read_status(self) -> None:
        status, self._status = self._status, None
        if status is not None:
            try:
                plane = NetworkPlane(pmt.to_python(status))
                self._lag, self._network = plane.lag, [plane.boundary(self._limit), plane.centers]
            except Exception as error:  # a bad message must not end the stream
                self.warn(f"dropped a message on status: {error!r}")

    def _row(self, points: np.ndarray) -> np.ndarray:
        """The stock sink takes the same number for each line: spare ones go far off the plot."""
        points = points[np.isfinite(points)]
        row = np.full(_POINTS, 100 * self._limit, complex)
        count = min(len(points), _POINTS)
        row[:count] = points[np.linspace(0, len(points) - 1, count).astype(int)]
        return row


class boundary_sink_f(_BoundarySink):
    sample_type = np.float32


class boundary_sink_c(_BoundarySink):
    sample_type = np.complex64
