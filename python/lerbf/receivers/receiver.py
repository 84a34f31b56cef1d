"""What all receivers share: the stream, its tags and bursts, status, and saving."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lerbf import checks
from lerbf.receivers.burst import Burst
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import LATENCY, TAG_SLACK, Detector, NoPreamble
from lerbf.receivers.samples import MAX_APPEND, SampleBuffer
from lerbf.storage import Saveable

MAX_TRAINING = 1 << 14
BLIND_SYMBOLS = 1024


class Reception(NamedTuple):
    """The output for one chunk. Positions count from the chunk's first item."""

    symbols: np.ndarray
    llrs: np.ndarray  # log P(1) / P(0), bits on the last axis, which is empty without soft output
    starts: list[int]  # the items that stand for first training symbols
    marks: list[int]  # where the marks given so far come out, in their order
    slips: list[tuple[int, int]]  # (position, items added there, or dropped if negative)
    statuses: list[dict[str, Any]]


class Receiver(Saveable):
    """Turns `sps` samples into one item, `latency` items later, and retrains at every tag.

    A subclass supplies `_train`. `training_sequence` is flat, or has one row a user. The samples
    are of `dtype`, or else complex if the constellation or the first chunk is.
    """

    latency = LATENCY

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        sps: int,
        *,
        payload_length: int | None = None,
        soft_output: bool = False,
        frozen: bool = False,
        status_interval: int = 1 << 16,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.constellation = Constellation(constellation)
        training = checks.finite_array("training_sequence", training_sequence, (1, 2))
        checks.integer("the length of training_sequence", training.shape[-1], 0, MAX_TRAINING)
        self.training = self.constellation.indices_of("training_sequence", training).astype(
            np.uint8
        )
        self.sps = sps
        self.payload_length = payload_length
        self.soft_output = bool(soft_output)
        self.status_interval = checks.integer("status_interval", status_interval, 32)
        self.frozen = bool(frozen)
        self._training_length = training.shape[-1] or BLIND_SYMBOLS
        self._samples: SampleBuffer | None = None
        self._item = 0  # the next output item
        self._burst: Burst | None = None
        self._status_at = 0
        self._tags: list[int] = []  # samples at which preambles start, until they are fitted
        self._blind_at: int | None = None  # the item at which a blind start is next tried
        self._starts: list[int] = []
        self._marks: list[int] = []
        if dtype is not None:
            self._open(np.dtype(dtype).kind == "c")

    def _train(self, samples: SampleBuffer, tag: int) -> Detector:
        """Fit the preamble near the sample `tag`, or raise `NoPreamble`."""
        raise NotImplementedError

    @property
    def payload_length(self) -> int | None:
        """Symbols after each preamble, after which learning stops and zeros come out."""
        return self._payload_length

    @payload_length.setter
    def payload_length(self, length: int | None) -> None:
        self._payload_length = checks.optional_integer("payload_length", length, 1)

    @property
    def detector(self) -> Detector | None:
        """What the latest preamble trained."""
        return self._burst.detector if self._burst else None

    @property
    def is_complex(self) -> bool:
        return self._samples.parts == 2 if self._samples else self.constellation.is_complex

    def freeze(self) -> None:
        """Stop learning from decisions. Tags still retrain, and carrier and clock are followed."""
        self.frozen = True

    def resume(self) -> None:
        self.frozen = False

    def reset(self) -> None:
        """Forget the channel, and put out zeros until the next training."""
        self._burst = None

    def drop_marks(self) -> None:
        """Forget the marks that have not come out yet."""
        self._marks.clear()

    def process(
        self,
        samples: ArrayLike,
        starts: Iterable[int] = (),
        *,
        marks: Iterable[int] = (),
        out: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Reception:
        """Take the next chunk, in which preambles begin at `starts`.

        `marks` are other positions in the chunk, to be carried to their symbols. `out` may give
        contiguous arrays for the symbols and the log-likelihood ratios.
        """
        is_complex = self.is_complex or (not self._samples and np.iscomplexobj(samples))
        chunk = checks.stream("samples", samples, np.complex64 if is_complex else np.float32)
        starts = sorted(checks.integer("starts", at, 0, len(chunk) - 1) for at in starts)
        marks = sorted(checks.integer("marks", at, 0, len(chunk) - 1) for at in marks)
        buffer = self._samples or self._open(is_complex)
        for start in starts:
            self._add_tag(buffer.end + start)
        self._marks += [(buffer.end + mark) // self.sps + LATENCY for mark in marks]
        first, last = self._item, (buffer.end + len(chunk)) // self.sps
        symbols, llrs = out or self._allocate(last - first, chunk.dtype)
        passed = bisect_left(self._starts, last)
        result = Reception(symbols, llrs, [at - first for at in self._starts[:passed]], [], [], [])
        del self._starts[:passed]
        for offset in range(0, len(chunk), MAX_APPEND):
            buffer.append(chunk[offset : offset + MAX_APPEND])
            while self._item < buffer.end // self.sps:
                self._handle_events(buffer, result, first)
                self._emit(buffer, result, first)
        return result

    def flush(self) -> Reception:
        """Push the last `latency` items out with silence."""
        unfinished = -self._samples.end % self.sps if self._samples else 0
        return self.process(np.zeros(unfinished + LATENCY * self.sps, np.float32))

    def receive(self, samples: ArrayLike, start: int = 0) -> np.ndarray:
        """Take one whole burst, and return its symbols from the first training symbol on."""
        head = self.process(samples, [start])
        tail = self.flush()
        first = tail.starts[-1] + len(head.symbols) if tail.starts else head.starts[-1]
        return np.concatenate([head.symbols, tail.symbols])[first:]

    def _open(self, is_complex: bool) -> SampleBuffer:
        if self.constellation.is_complex and not is_complex:
            raise ValueError("constellation is complex, so the samples must be complex too")
        history = (self._training_length + 2 * LATENCY) * self.sps
        self._samples = SampleBuffer(1 + is_complex, history)
        return self._samples

    def _allocate(self, count: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        shape = (count, *self.training.shape[:-1])
        bits = self.constellation.bits_per_symbol * self.soft_output
        return np.empty(shape, dtype), np.empty((*shape, bits), np.float32)

    def _add_tag(self, sample: int) -> None:
        # Correlators often tag several neighbouring samples.
        if not self._tags or sample - self._tags[-1] > TAG_SLACK * self.sps:
            self._tags.append(sample)
            self._starts.append(sample // self.sps + LATENCY)

    def _payload_item(self, tag: int) -> int:
        return tag // self.sps + LATENCY + self._training_length

    def _handle_events(self, samples: SampleBuffer, result: Reception, first: int) -> None:
        if self._tags and self._payload_item(self._tags[0]) == self._item:
            self._retrain(samples, result, self._tags.pop(0))
        if self._item == self._blind_at:
            self._blind_at, tag = None, (self._item - LATENCY - BLIND_SYMBOLS) * self.sps
            self._retrain(samples, result, tag, is_retry=True)
        burst = self._burst
        if burst and burst.end is not None and self._item >= burst.end:
            self._report(samples, result, "ended")
            self._burst = None
        elif burst and self._item == burst.review_at:
            if slip := burst.review(samples, result.symbols, result.llrs, not self.frozen):
                result.slips.append((self._item - first, slip))
            if burst.locked != burst.detector.is_locked():
                burst.locked = not burst.locked
                self._status_at = self._item
        if self._burst and self._item >= self._status_at:
            self._report(samples, result, "tracking")
        is_lost = not (self._burst and self._burst.locked)
        if is_lost and not self.training.size and self._blind_at is None:
            self._blind_at = max(self._item, LATENCY) + BLIND_SYMBOLS

    def _retrain(
        self, samples: SampleBuffer, result: Reception, tag: int, is_retry: bool = False
    ) -> None:
        """Until a fit succeeds the last burst goes on, so a false tag costs nothing."""
        try:
            detector = self._train(samples, tag)
        except (NoPreamble, np.linalg.LinAlgError) as failure:
            self._report(samples, result, "rejected", reason=str(failure))
            return
        if self._burst:
            # Another blind start has another phase and delay, so it must be a clear gain.
            if is_retry and self._burst.detector.is_locked() >= detector.is_locked():
                return
            self._report(samples, result, "ended")
        self._burst = Burst(detector, self._item, self.sps, self.payload_length)
        self._report(samples, result, "trained")

    def _emit(self, samples: SampleBuffer, result: Reception, first: int) -> None:
        """Put out the items up to the next event."""
        burst, stops = self._burst, [samples.end // self.sps]
        if self._blind_at:
            stops.append(self._blind_at)
        if self._tags:
            stops.append(self._payload_item(self._tags[0]))
        if burst:
            stops += [burst.review_at, self._status_at, burst.end or burst.review_at]
        stop = min(stops)
        due = slice(self._item - first, stop - first)
        if burst:
            burst.fill(samples, result.symbols[due], result.llrs[due], not self.frozen)
        else:
            result.symbols[due] = result.llrs[due] = 0
        drift = burst.drift if burst else 0
        passed = bisect_left(self._marks, stop + drift)
        result.marks.extend(max(mark - drift, self._item) - first for mark in self._marks[:passed])
        del self._marks[:passed]
        self._item = stop

    def _report(self, samples: SampleBuffer, result: Reception, event: str, **fields: Any) -> None:
        status = {"event": event, "item": self._item, "locked": False, **fields}
        status["damaged"] = samples.take_damage(self._item * self.sps)
        if self._burst and event != "rejected":
            detector = self._burst.detector
            status.update(detector.status(), locked=detector.is_locked())
            self._status_at = self._item + self.status_interval
        result.statuses.append(status)
