"""What the Qt views share. Stock sinks do all the drawing, which keeps Python out of the GUI."""

from __future__ import annotations

import html
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pmt
from gnuradio import blocks, gr, pdu

from lerbf import checks
from lerbf.blocks.base import Block

_FRAME = "frame"
_FRAME_ROOM = 1 << 14  # items: a frame must fit the buffer whole


class Painter(Block):
    """Sends frames, each with one row of points for every line of a plot."""

    def __init__(self, inputs: Sequence[Any], update_time: float) -> None:
        self.update_time = checks.number("update_time", update_time, 0.02, 3600)
        super().__init__(inputs, [])
        self.frame: np.ndarray | None = None
        self.add_message_output(_FRAME)
        self._painted_at = time.monotonic()

    def listen(self, port: str, take: Any) -> None:
        """Open a message port. A message that `take` cannot use is logged and dropped."""

        def handle(message: Any) -> None:
            try:
                take(message)
            except Exception as error:  # one that escaped would kill the block's thread
                self.warn(f"dropped a message on {port}: {error!r}")

        handle.__name__ = f"handle_{port}"  # GNU Radio looks handlers up by name
        setattr(self, handle.__name__, handle)
        self.message_port_register_in(pmt.intern(port))
        self.set_msg_handler(pmt.intern(port), handle)

    def is_due(self) -> bool:
        return time.monotonic() >= self._painted_at + self.update_time

    def paint(self, frame: np.ndarray) -> None:
        self.frame, self._painted_at = frame, time.monotonic()
        make = pmt.init_c32vector if np.iscomplexobj(frame) else pmt.init_f32vector
        points = make(frame.size, frame.T.ravel().tolist())
        self.message_port_pub(pmt.intern(_FRAME), pmt.cons(pmt.PMT_NIL, points))


class View(gr.hier_block2):
    """A painter that feeds a stock Qt sink, which is `plot` for any further styling."""

    def __init__(self, painter: Painter, ports: Sequence[str]) -> None:
        stream = painter.input_signature()
        super().__init__(type(self).__name__, stream, gr.io_signature(0, 0, 0))
        self.painter = painter
        if stream.min_streams():
            self.connect(self, painter)
        for port in ports:
            self.message_port_register_hier_in(port)
            self.msg_connect(self, port, painter, port)

    def show_on(self, plot: Any, title: str, lines: Sequence[str], *, is_complex: bool) -> None:
        self.plot = plot
        plot.set_title(_plain(title))
        plot.set_update_time(self.painter.update_time / 4)
        plot.enable_grid(True)
        stream = pdu.pdu_to_tagged_stream(gr.types.complex_t if is_complex else gr.types.float_t)
        stream.set_min_output_buffer(0, _FRAME_ROOM)
        rows = blocks.deinterleave(gr.sizeof_gr_complex if is_complex else gr.sizeof_float)
        rows.set_tag_propagation_policy(gr.TPP_DONT)
        self.msg_connect(self.painter, _FRAME, stream, "pdus")
        self.connect(stream, rows)
        for line, label in enumerate(lines):
            plot.set_line_label(line, _plain(label))
            self.connect((rows, line), (plot, line))

    def qwidget(self) -> int:
        """The widget's address, for `sip.wrapinstance`, as the stock sinks give it."""
        return self.plot.qwidget()


def _plain(text: str) -> str:
    """Qt would take some texts for markup."""
    return f"<span>{html.escape(str(text))}</span>" if text else ""
