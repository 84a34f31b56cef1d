"""Finding the bursts in a recording, and cutting their payloads from a receiver's output."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lerbf.receivers import Reception, Status
from lerbf.receivers.burst import BACK, LOST
from lerbf.receivers.preamble_detector import PreambleDetector
from lerbf.receivers.receiver import Receiver


@dataclass
class FoundBurst:
    """A preamble near `sample`, whose payload is the output items from `first` to before `end`."""

    sample: int
    first: int
    status: Status = field(repr=False)  # the latest while it was locked
    end: int | None = None
    symbols: int = 0  # given out so far
    damaged: int = 0
    discontinuities: int = 0
    lost: bool = False  # at any time before its end
    silent_from: int | None = None  # the item at which its signal went, unless that came back


def tag_chunks(
    chunks: Iterable[np.ndarray], detector: PreambleDetector
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The same samples, in chunks held back until the preambles in them are known."""
    held, origin = np.zeros(0, np.float32), 0
    starts: list[int] = []
    for chunk in chunks:
        held = np.concatenate([held, chunk])
        starts += detector.process(chunk).tolist()
        sure = max(len(held) - detector.latency - 1, 0)
        yield held[:sure], [at - origin for at in starts if at < origin + sure]
        held, origin = held[sure:], origin + sure
        starts = [at for at in starts if at >= origin]
    starts += detector.flush().tolist()
    yield held, [at - origin for at in starts if at < origin + len(held)]


def payloads(
    tagged: Iterable[tuple[np.ndarray, list[int]]], receiver: Receiver
) -> Iterator[tuple[FoundBurst, np.ndarray, bool]]:
    """Each burst with the next piece of its payload, and whether that piece is its last.

    A preamble that the receiver rejects comes as a burst with no symbols. Unless the payload's
    length is known, it ends with its signal. A dropout within it is zeros.
    """
    cutter = _Cutter(receiver)
    for chunk, starts in tagged:
        cutter.take(receiver.process(chunk, starts))
        # What looks like payload may yet turn out to be the next preamble.
        yield from cutter.release(cutter.made - cutter.training)
    cutter.take(receiver.flush())
    cutter.end_burst(cutter.made)
    yield from cutter.release(cutter.made)


class _Cutter:
    def __init__(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self.training = len(receiver.training)
        self.made = 0
        self._held = np.zeros(0, np.float32)  # the output items just before `made`
        self._waiting: deque[FoundBurst] = deque()
        self._latest: FoundBurst | None = None
        self._sources: deque[int] = deque()

    def take(self, reception: Reception) -> None:
        self._sources += reception.sources
        for status in reception.statuses:
            self._note(status)
        self._held = np.concatenate([self._held, reception.symbols])
        self.made += len(reception.symbols)

    def _note(self, status: Status) -> None:
        if status.event in ("trained", "rejected"):
            end = status.item if status.event == "rejected" else None
            self._waiting.append(FoundBurst(self._sources.popleft(), status.item, status, end))
        if status.event == "trained":
            self._latest = self._waiting[-1]
        if not (burst := self._latest):
            return
        burst.damaged += status.damaged
        if status.event == "rejected":
            return
        burst.status = status if status.locked else burst.status
        if status.reason == LOST and self.receiver.payload_length is None:
            burst.silent_from = status.item
        elif status.reason == BACK:
            burst.silent_from, burst.lost = None, True
        elif burst.silent_from is None:
            burst.lost |= not status.locked
        burst.discontinuities += status.event == "tracking" and status.reason not in (None, LOST)
        if status.event == "ended":
            self.end_burst(status.item)

    def end_burst(self, item: int) -> None:
        if (burst := self._latest) and burst.end is None:
            burst.end = max(min(item, burst.silent_from or item), burst.first)

    def release(self, before: int) -> Iterator[tuple[FoundBurst, np.ndarray, bool]]:
        origin = self.made - len(self._held)
        while self._waiting and self._waiting[0].first <= before:
            burst = self._waiting[0]
            is_last = burst.end is not None and burst.end <= before
            start = burst.first + burst.symbols
            stop = max(min(before, burst.end or before, burst.silent_from or before), start)
            # A silence is let go of while it lasts, and made again if the signal comes back.
            silence = np.zeros(max(min(origin, stop) - start, 0), self._held.dtype)
            piece = np.concatenate(
                [silence, self._held[max(start - origin, 0) : max(stop - origin, 0)]]
            )
            burst.symbols += len(piece)
            yield burst, piece, is_last
            if not is_last:
                break
            self._waiting.popleft()
        self._held = self._held[max(before - origin, 0) :]
