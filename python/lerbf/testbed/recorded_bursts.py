"""Finding the bursts in a recording, and cutting their payloads from a receiver's output."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lerbf.receivers.preamble_detector import PreambleDetector
from lerbf.receivers.receiver import Receiver, Reception


@dataclass
class FoundBurst:
    """A preamble near `sample`, whose payload is the output items from `first` to before `end`."""

    sample: int
    first: int
    status: dict[str, Any] = field(repr=False)  # the latest while it was locked
    end: int | None = None
    symbols: int = 0  # given out so far
    damaged: int = 0
    slips: int = 0
    lost: bool = False  # at any time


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

    A preamble that the receiver rejects comes as a burst with no symbols.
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

    def take(self, reception: Reception) -> None:
        slips = deque(self.made + position for position, _ in reception.slips)
        for status in reception.statuses:
            self._count_slips(slips, status["item"])
            self._note(status)
        self._held = np.concatenate([self._held, reception.symbols])
        self.made += len(reception.symbols)
        self._count_slips(slips, self.made)

    def _count_slips(self, slips: deque[int], before: int) -> None:
        while self._latest and slips and slips[0] < before:
            slips.popleft()
            self._latest.slips += 1

    def _note(self, status: dict[str, Any]) -> None:
        item, event, latest = status["item"], status["event"], self._latest
        if event in ("trained", "rejected"):
            sample = (item - self.training - self.receiver.latency) * self.receiver.sps
            self._waiting.append(FoundBurst(sample, item, status, item))
        if event == "trained":
            if latest and latest.end == item:
                self.end_burst(item - self.training)
            latest = self._latest = self._waiting[-1]
            latest.end = None
        elif latest and event != "rejected":
            latest.lost |= not status["locked"]
            if status["locked"]:
                latest.status = status
            if event == "ended":
                self.end_burst(item)
        if latest:
            latest.damaged += status["damaged"]

    def end_burst(self, item: int) -> None:
        if burst := self._latest:
            burst.end = max(item if burst.end is None else min(burst.end, item), burst.first)

    def release(self, before: int) -> Iterator[tuple[FoundBurst, np.ndarray, bool]]:
        origin = self.made - len(self._held)
        while self._waiting and self._waiting[0].first <= before:
            burst = self._waiting[0]
            is_last = burst.end is not None and burst.end <= before
            stop = before if burst.end is None else min(burst.end, before)
            piece = self._held[max(burst.first + burst.symbols - origin, 0) : max(stop - origin, 0)]
            burst.symbols += len(piece)
            yield burst, piece, is_last
            if not is_last:
                break
            self._waiting.popleft()
        self._held = self._held[max(before - origin, 0) :]
