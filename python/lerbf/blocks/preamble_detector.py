"""The block that tags preambles."""

from __future__ import annotations

from typing import Any

import numpy as np
import pmt
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.blocks.base import Block, Tag
from lerbf.receivers.preamble_detector import PreambleDetector
from lerbf.sync.band import CARRIER_RANGE
from lerbf.sync.search import FALSE_ALARM_RATE


class _PreambleDetectorBlock(Block):
    """Passes the stream on, `latency` samples late, with a tag on the start of each preamble.

    The other parameters are those of `PreambleDetector`.
    """

    dtype: Any

    def __init__(
        self,
        training_sequence: ArrayLike,
        training_start_tag: str = "train",
        sps: float = 1,
        *,
        carrier: float = 0,
        max_carrier_offset: float = CARRIER_RANGE,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        spreading_factor: int = 1,
        patient: bool = False,
    ) -> None:
        if not (isinstance(training_start_tag, str) and training_start_tag):
            raise ValueError(f"training_start_tag must be a name, not {training_start_tag!r}")
        symbols = checks.finite_array("training_sequence", training_sequence)
        checks.stream("training_sequence", symbols, self.dtype)
        self.detector = PreambleDetector(
            symbols, sps, carrier=carrier, max_carrier_offset=max_carrier_offset,
            false_alarm_rate=false_alarm_rate, spreading_factor=spreading_factor, patient=patient,
        )  # fmt: skip
        if carrier and self.dtype is np.float32:
            raise ValueError("carrier is not 0, so the samples must be complex")
        super().__init__([self.dtype], [self.dtype])
        self.latency = self.detector.latency
        self._key = pmt.intern(training_start_tag)
        self._delayed = np.zeros(self.latency, self.dtype)
        self._waiting: list[Tag] = []  # by their position in the input stream
        self._count = 0

    def set_false_alarm_rate(self, false_alarm_rate: float) -> None:
        with self.guard:
            self.detector.false_alarm_rate = false_alarm_rate

    def process(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        output, count = outputs[0], len(outputs[0])
        samples = inputs[0][:count]
        old = min(count, self.latency)
        output[:old], output[old:] = self._delayed[:old], samples[: count - old]
        self._delayed = np.concatenate([self._delayed[old:], samples[count - old :]])

        tags = self._waiting
        tags += [tag._replace(position=self._count + tag.position) for tag in self.read_tags(count)]
        tags += [Tag(int(start), self._key, pmt.PMT_T) for start in self.detector.process(samples)]
        self._waiting = []
        for tag in tags:
            position = tag.position + self.latency - self._count
            if position < count:
                self.write_tag(tag._replace(position=position))
            else:
                self._waiting.append(tag)
        self._count += count


class preamble_detector_ff(_PreambleDetectorBlock):
    """Tags each preamble in a real stream. See `PreambleDetector`."""

    dtype = np.float32


class preamble_detector_cc(_PreambleDetectorBlock):
    """Tags each preamble in a complex stream. See `PreambleDetector`."""

    dtype = np.complex64
