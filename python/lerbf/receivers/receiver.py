"""What all receivers share: the stream, the starts of its bursts, and the place of each item.

Everything happens at a sample that the stream alone decides, so chunks change nothing. Inside,
samples count after any decimation. docs/architecture.md draws the timeline.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lerbf import checks
from lerbf.detect.detector import Detector
from lerbf.detect.equalizer import EqualizerDetector
from lerbf.estimate.channel_fit import MARGIN, TAG_SLACK
from lerbf.fields import Fields
from lerbf.kernels.equalize import HISTORY
from lerbf.kernels.tuner import RUN
from lerbf.receivers import version_1
from lerbf.receivers.burst import FOLLOWED, Burst
from lerbf.receivers.output import Output, Reception
from lerbf.receivers.status import Status
from lerbf.signal.constellation import Constellation
from lerbf.signal.frame import Frame
from lerbf.storage import Resumable
from lerbf.sync.band import Band
from lerbf.sync.samples import MAX_APPEND, SampleBuffer
from lerbf.sync.search import PreambleSearch
from lerbf.sync.tuner import NoPreamble, Tuner

if TYPE_CHECKING:
    from typing_extensions import Self

LATENCY = 127  # symbols from a tag in to the same tag out
MAX_TRAINING = 1 << 14
BLIND_SYMBOLS = 1024
STATUS_INTERVAL = 1 << 16

_TRAINING_DELAY = 64  # symbols after a preamble that its fit waits for
_JITTER = 8  # symbols by which a clock's estimate may move an item between two looks
_OVERLAP = TAG_SLACK + RUN  # symbols before a preamble at which a run may be upset by it
_MEMORY = 512  # symbols of samples that a burst may look back, beside its preamble
_SAME_CLOCK = 512  # symbols after a burst in which the next is taken to share its clock
_CERTAIN = 40.0  # the ratio of a known bit: as much as any sample can say
_NO_MATCH = "nothing in samples matches training_sequence"
_MAX_PIECE = 1 << 16  # symbols taken at a time


@dataclass
class Start:
    """A preamble near `sample`, to be fitted at the sample `due`."""

    sample: float
    due: int
    item: int | None = None  # of its first symbol, once a tag has been given one
    offset: float | None = None  # of the carrier, if the search found it
    is_tag: bool = True


class Receiver(Resumable):
    """Turns samples into one item a symbol, `latency` items later, and retrains at each preamble.

    A subclass supplies `_train`. `training_sequence` is flat, or has one row a user. The samples
    are of `dtype`, or else complex if the constellation or the first chunk is.
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        band: Band,
        *,
        acquire: bool = False,
        payload_length: int | None = None,
        soft_output: bool = False,
        frozen: bool = False,
        status_interval: int = STATUS_INTERVAL,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.constellation, self.band = Constellation(constellation), band
        training = checks.finite_array("training_sequence", training_sequence, (1, 2))
        checks.integer("the length of training_sequence", training.shape[-1], 0, MAX_TRAINING)
        self.frame = Frame(
            self.constellation, self.constellation.indices_of("training_sequence", training)
        )
        self.payload_length = payload_length
        self.acquire, self.soft_output, self.frozen = bool(acquire), bool(soft_output), bool(frozen)
        self.status_interval = checks.integer("status_interval", status_interval, 32)
        self.latency = LATENCY
        self.detector: Detector | None = None  # what the latest preamble trained
        self._known = len(self.frame) or BLIND_SYMBOLS
        self._search = self._prepare()
        if self._search:
            self.latency = (
                max(self._search.latency, self._known + _TRAINING_DELAY, LATENCY)
                + _OVERLAP
                + 2 * _JITTER
            )
        self._samples: SampleBuffer | None = None
        self._burst: Burst | None = None
        self._starts: list[Start] = []
        self._marks: deque[float] = deque()
        self._drift = 0  # items by which the senders' clocks have gained on ours
        self._last_clock = (
            -math.inf,
            0.0,
            1.0,
        )  # a sample at the last burst's end, its item, the step
        self._payload_item = 0  # of the last burst
        self._whole_until = 0  # the end of the last burst that came to its known length
        self._ends_at = math.inf  # the sample at which a flush ends any burst
        if dtype is not None:
            self._open(np.dtype(dtype).kind == "c")

    def _train(self, samples: SampleBuffer, start: Start) -> Detector:
        """Fit the preamble, or raise `NoPreamble`."""
        raise NotImplementedError

    def _resume_detector(self, tuner: Tuner, model: Fields, parts: int) -> Detector:
        raise NotImplementedError

    def _prepare(self) -> PreambleSearch | None:
        """Check the preamble and work out what follows from it. Return any search for it."""
        return None

    @property
    def sps(self) -> float:
        return self.band.input_sps

    @property
    def training(self) -> np.ndarray:
        """The indices of the preamble's points."""
        return self.frame.labels

    @property
    def payload_length(self) -> int | None:
        """Symbols after each preamble, after which learning stops and zeros come out."""
        return self._payload_length

    @payload_length.setter
    def payload_length(self, length: int | None) -> None:
        self._payload_length = checks.optional_integer("payload_length", length, 1, 1 << 59)

    @property
    def is_complex(self) -> bool:
        if self._samples:
            return self._samples.parts == 2
        return self.constellation.is_complex or bool(self.band.carrier)

    @property
    def samples_taken(self) -> int:
        return self._samples.taken if self._samples else 0

    @property
    def waiting(self) -> int:
        """Items that are due, but found no room in `out`."""
        return self._output.due - self._output.given if self._samples else 0

    def freeze(self) -> None:
        """Stop learning from decisions. Tags still retrain, and carrier and clock are followed."""
        self.frozen = True

    def resume(self) -> None:
        self.frozen = False

    def reset(self) -> None:
        """Forget the channel, and put out zeros until the next training."""
        if self._burst and self._samples:
            self._output.reach(self._output.due)
            self._output.retract(self._output.due)
            self._leave(self._burst)
            self._await_blind_start(self._samples.end)
        self.detector = None

    def drop_marks(self) -> None:
        """Forget the marks that have not come out yet."""
        self._marks.clear()
        if self._samples:
            self._output.marks.clear()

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
        arrays for the symbols and the log-likelihood ratios: what does not fit waits.
        """
        is_complex = self.is_complex or (not self._samples and np.iscomplexobj(samples))
        chunk = checks.stream("samples", samples, np.complex64 if is_complex else np.float32)
        starts = sorted(checks.integer("starts", at, 0, len(chunk) - 1) for at in starts)
        marks = sorted(checks.integer("marks", at, 0, len(chunk) - 1) for at in marks)
        buffer, decimation = self._samples or self._open(is_complex), self.band.decimation
        for start in starts:
            self._add_start((buffer.taken + start) / decimation)
        self._marks.extend((buffer.taken + mark) / decimation for mark in marks)
        piece = min(MAX_APPEND, int(_MAX_PIECE * self.sps))
        for first in range(0, len(chunk), piece):
            buffer.append(chunk[first : first + piece])
            for found in self._search.advance(buffer) if self._search else ():
                self._add_start(found.position, found.offset)
            self._catch_up(buffer)
        return self._output.take(out, self._unsettled_from())

    def flush(self) -> Reception:
        """End the burst with the stream, and push the last `latency` items out with silence."""
        buffer = self._samples or self._open(self.is_complex)
        self._ends_at = buffer.taken / self.band.decimation
        if self._burst:
            self._burst.end_by(math.floor(self._burst.item_at(self._ends_at)))
        count = (
            math.ceil((math.ceil(buffer.taken / self.sps) + self.latency) * self.sps) - buffer.taken
        )
        idle = self.detector.tuner.state["dc"] if self.detector else 0
        reception = self.process(np.full(count, idle if buffer.parts == 2 else np.real(idle)))
        self._ends_at = math.inf
        return reception

    def receive(self, samples: ArrayLike, start: int | None = None) -> np.ndarray:
        """Take one whole burst, and return its symbols from the first training symbol on.

        `start` is 0 by default, or with `acquire` is sought. If no preamble is there, it raises.
        """
        head = self.process(samples, [] if start is None and self._search else [start or 0])
        tail = self.flush()
        symbols, statuses = (
            np.concatenate([head.symbols, tail.symbols]),
            head.statuses + tail.statuses,
        )
        if not (trained := [status.item for status in statuses if status.event == "trained"]):
            reasons = [status.reason for status in statuses if status.event == "rejected"]
            raise NoPreamble(f"no preamble was found: {(reasons or [_NO_MATCH])[-1]}")
        if not len(self.frame):  # a blind start may have taken several tries
            return symbols[
                (len(head.symbols) + tail.starts[-1]) if tail.starts else head.starts[-1] :
            ]
        return symbols[trained[0] - self._known - self._output.given + len(symbols) :]

    def settings(self) -> dict[str, Any]:
        """The arguments that would make a receiver like this one, untrained."""
        return {
            "constellation": self.constellation.points,
            "training_sequence": self.frame.symbols,
            **{
                name: getattr(self, name)
                for name in ("payload_length", "soft_output", "frozen", "status_interval")
            },
            "dtype": self._samples and ("complex64" if self.is_complex else "float32"),
        }

    def describe(self) -> dict[str, Any]:
        """Samples count at the input's rate."""
        model: dict[str, Any] = {"settings": self.settings(), "stream": None, "burst": None}
        if self._samples:
            scale, known = (
                self.band.decimation,
                [start for start in self._starts if start.is_tag or len(self.frame)],
            )
            model["stream"] = {
                "input": self._samples.describe(),
                "output": self._output.describe(),
                "starts": [
                    {"sample": scale * at.sample, "item": at.item, "offset": at.offset}
                    for at in known
                ],
                "marks": [scale * mark for mark in self._marks],
                "drift": self._drift,
                "searched": scale * self._search.searched if self._search else 0,
            }
            model["burst"] = self._burst and self._burst.describe(self._output)
        return model

    @classmethod
    def from_model(cls, model: Fields) -> Self:
        receiver = cls(**model["settings"])
        if model["stream"]:
            receiver._resume(model.group("stream"), model["burst"] and model.group("burst"))
        return receiver

    @classmethod
    def from_version_1(cls, attributes: dict[str, Any]) -> Self:
        receiver = cls.from_model(Fields(version_1.receiver_model(attributes)))
        if isinstance(receiver.detector, EqualizerDetector) and receiver._samples:
            version_1.refresh_channel(receiver.detector, receiver._samples)
        return receiver

    def _resume(self, stream: Fields, burst: Fields | None) -> None:
        samples, scale = self._samples or self._open(self.is_complex), self.band.decimation
        samples.resume(stream.group("input"))
        self._output.resume(stream.group("output"))
        self._starts, self._drift = [], stream.integer("drift")
        self._marks.extend(stream.array("marks", float, None) / scale)
        for start in map(Fields, stream["starts"]):
            self._add_start(
                start.number("sample") / scale, start["offset"] and start.number("offset")
            )
            self._starts[-1].item = start["item"] and start.integer("item")
        if self._search:
            self._search.open(samples.parts, samples.end, stream.number("searched") / scale)
        if burst:
            tuner, item = Tuner.from_model(self.band, burst.group("tuner")), burst.integer("item")
            is_near = abs(tuner.position - samples.end) <= (self.latency + _MEMORY) * self.band.sps
            if item + tuner.symbol != self._output.end or tuner.symbol % RUN or not is_near:
                raise ValueError("burst.tuner is out of step with the stream")
            self.detector = self._resume_detector(tuner, burst.group("detector"), samples.parts)
            length = burst["length"] and burst.integer("length", 0)
            self._burst = Burst(self.detector, item, length, self.status_interval)
            self._burst.resume(bool(burst["is_lost"]))
        if not (self._burst and self._burst.locked):
            self._await_blind_start(max(samples.end - self.latency * self.band.sps, 0))

    def _open(self, is_complex: bool) -> SampleBuffer:
        if not is_complex and (self.constellation.is_complex or self.band.carrier):
            cause = (
                "constellation is complex" if self.constellation.is_complex else "carrier is not 0"
            )
            raise ValueError(f"{cause}, so the samples must be complex too")
        history = max(self._known, self.latency, HISTORY * self.band.resamples) + MARGIN + _MEMORY
        self._samples = SampleBuffer(1 + is_complex, math.ceil(history * self.band.sps), self.band)
        bits = self.constellation.bits_per_symbol * self.soft_output
        self._output = Output(
            self.training.shape[:-1], bits, np.complex64 if is_complex else np.float32
        )
        if self._search:
            self._search.open(1 + is_complex)
        self._await_blind_start(0)
        return self._samples

    def _add_start(self, sample: float, offset: float | None = None, is_tag: bool = True) -> None:
        is_tag = is_tag and offset is None
        slack, sps = TAG_SLACK * self.band.sps, self.band.sps
        # Correlators often tag several neighbouring samples.
        if is_tag and any(
            other.is_tag and abs(sample - other.sample) <= slack for other in self._starts[-2:]
        ):
            return
        wait = self._known + min(
            _TRAINING_DELAY, (self.payload_length or _TRAINING_DELAY) + FOLLOWED
        )
        if self._search:
            wait = max(wait, self._search.latency)
        self._starts.append(Start(sample, math.ceil(sample + wait * sps), None, offset, is_tag))
        self._starts.sort(key=lambda start: start.sample)

    def _await_blind_start(self, sample: float) -> None:
        if not len(self.frame) and all(start.is_tag for start in self._starts):
            self._add_start(sample, is_tag=False)

    def _catch_up(self, samples: SampleBuffer) -> None:
        """Do all that is due by the latest sample, each thing at its own."""
        output, end = self._output, samples.end
        while True:
            unplaced = next(
                (start for start in self._starts if start.is_tag and start.item is None), None
            )
            times = [end, *(start.due for start in self._starts[:1])]
            if unplaced:
                times.append(math.floor(unplaced.sample))
            if self._marks and self._burst and self.band.resamples:
                times.append(math.ceil(self._marks[0] + (self.latency - _JITTER) * self.band.sps))
            now = samples.horizon = min(times)
            if (burst := self._burst) and burst.advance(samples, output, not self.frozen):
                if burst.is_over:
                    self._leave(burst)
                if burst.is_over or not burst.locked:
                    self._await_blind_start(burst.detector.tuner.time_of(output.end - burst.item))
                continue
            self._release(now)
            if unplaced and unplaced.sample < now + 1:
                unplaced.item = max(math.floor(self._item_at(unplaced.sample)), output.due)
                output.mark_start(unplaced.item, round(unplaced.sample * self.band.decimation))
                self._starts = [start for start in self._starts if start.is_tag or len(self.frame)]
            elif self._starts and self._starts[0].due <= now:
                self._retrain(samples, self._starts.pop(0))
            elif now == end:
                return

    def _item_at(self, sample: float) -> float:
        """The item whose symbol is due at this sample, by any clock that is followed."""
        if self._burst and self.band.resamples:
            return self._burst.item_at(sample)
        last, item, step = self._last_clock
        if sample < last + _SAME_CLOCK * step:
            return item + (sample - last) / step
        return sample / self.band.sps + self.latency + self._drift + 1e-9

    def _release(self, now: int) -> None:
        """Make final the items that are `latency` old, and all of a burst that has ended."""
        output = self._output
        due = math.floor(self._item_at(now)) - self.latency
        if self._whole_until > due:
            payloads = (
                start.item + self._known for start in self._starts if start.item is not None
            )
            due = max(due, min((self._whole_until, *payloads)))
        if not self._burst and due > output.end:
            output.reach(due)
        output.due = max(output.due, min(due, output.end))
        soon = now - (self.latency - _JITTER) * self.band.sps
        while self._marks and self._marks[0] < now:
            item = math.floor(self._item_at(self._marks[0]))
            if self._marks[0] > soon and item >= output.due:
                break
            self._marks.popleft()
            output.marks.append(max(item, *output.marks[-1:], output.given))

    def _unsettled_from(self) -> float:
        """The item from which a burst's troubles may turn out to be the next one's preamble."""
        return next(
            (start.item - _OVERLAP for start in self._starts if start.item is not None), math.inf
        )

    def _leave(self, burst: Burst) -> None:
        tuner, self._burst = burst.detector.tuner, None
        self._payload_item, self._whole_until = burst.item, self._output.end
        if self.band.resamples:
            item = self._output.end
            sample = tuner.time_of(item - burst.item)
            self._last_clock = sample, item, tuner.step
            self._drift = round(item - sample / self.band.sps - self.latency)

    def _retrain(self, samples: SampleBuffer, start: Start) -> None:
        """Until a fit succeeds the last burst goes on, so a false tag costs nothing."""
        output, old = self._output, self._burst
        is_retry = not start.is_tag and start.offset is None
        if is_retry and old and old.locked:
            return
        item = math.floor(self._item_at(start.sample)) if start.item is None else start.item
        if self._search and old and abs(item + self._known - old.item) <= TAG_SLACK:
            return  # a tag and the search have both found it
        try:
            detector = self._train(samples, start)
        except (NoPreamble, np.linalg.LinAlgError) as failure:
            damaged = samples.take_damage(start.due)
            output.report(
                Status("rejected", item + self._known, damaged=damaged, reason=str(failure))
            )
            if is_retry or not (old and old.locked):
                self._await_blind_start(start.sample + self._known * self.band.sps)
            return
        tuner = detector.tuner
        if start.offset is not None:
            # The strongest path may change from one burst to the next, but their middle stays.
            tuner.delay = -detector.arrival()
            item = max(
                round((old.item_at if old else self._item_at)(tuner.time_of(-self._known))),
                output.due,
            )
            item = self._whole_until if self._whole_until - 2 <= item < self._whole_until else item
        elif self.band.resamples:
            tuner.delay += self._item_at(start.sample) - item
        self._end(samples, item)
        if start.offset is not None:
            output.mark_start(item, round(start.sample * self.band.decimation))
        if self._search:
            output.reach(item)
            known = self.frame.symbols[max(output.end - item, 0) :]
            output.write(known, self._known_ratios()[self._known - len(known) :])
        output.reach(item + self._known)
        self._whole_until = min(self._whole_until, item)
        self.detector, self._burst = (
            detector,
            Burst(detector, output.end, self.payload_length, self.status_interval),
        )
        self._burst.report(samples, output, "trained", 0)
        if self._ends_at < math.inf:
            self._burst.end_by(math.floor(self._burst.item_at(self._ends_at)))
        if not self._burst.locked:
            self._await_blind_start(start.sample + self._known * self.band.sps)

    def _end(self, samples: SampleBuffer, item: int) -> None:
        """End the last burst where the next preamble begins, if it has not ended before."""
        output, last = self._output, self.detector
        if burst := self._burst:
            # A tag may be early, and what comes out during its preamble means nothing.
            burst.cut_short(samples, output, item + TAG_SLACK * (not self._search), not self.frozen)
            self._leave(burst)
        ended = next((status for status in output.statuses[::-1] if status.event == "ended"), None)
        if not (last and ended and ended.item >= item):
            return
        # The new preamble may have looked like a loss, or like the old signal's return.
        if (trouble := output.retract(item - _OVERLAP)) and trouble.reason:
            ended.locked = not trouble.locked
            ended.error_rate = (
                last.foretold_error_rate() if ended.locked else self.constellation.guessing
            )
        ended.item = max(item, self._payload_item)
        output.statuses.sort(key=lambda status: status.item)

    def _known_ratios(self) -> np.ndarray:
        bits = self.constellation.bits(self.training)[
            :, : self.constellation.bits_per_symbol * self.soft_output
        ]
        return np.where(bits, _CERTAIN, -_CERTAIN)
