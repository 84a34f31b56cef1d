"""The block around any `Receiver`."""

from __future__ import annotations

import os
from collections import deque
from typing import Any, ClassVar

import numpy as np
import pmt

from lerbf.blocks.adaptive import AdaptiveBlock
from lerbf.blocks.base import Tag
from lerbf.receivers.receiver import Receiver

SLIP_KEY = "slip"
_PATIENCE = 100_000  # items without a training tag before the block says so
_MAX_KEYS_SEEN = 16


class ReceiverBlock(AdaptiveBlock):
    """Samples in, symbols out, and with `soft_output` a second port of log-likelihood ratios.

    A subclass sets `sample_type`, and passes it to its receiver as `dtype`.
    """

    sample_type: ClassVar[type]

    def __init__(self, receiver: Receiver, training_start_tag: str) -> None:
        if not isinstance(training_start_tag, str):
            raise ValueError(f"training_start_tag must be a string, not {training_start_tag!r}")
        if receiver.training.size and not training_start_tag:
            raise ValueError("training_start_tag is empty, so the preamble would never be found")
        users = receiver.training.shape[:-1]
        self._llr_shape = (*users, receiver.constellation.bits_per_symbol * receiver.soft_output)
        outputs = [np.dtype((self.sample_type, users))]
        if receiver.soft_output:
            outputs.append(np.dtype((np.float32, self._llr_shape)))
        super().__init__([self.sample_type], outputs, decimation=receiver.sps)
        self.receiver = receiver
        self._key = pmt.intern(training_start_tag)
        self._training_tags: deque[tuple[int, Tag]] = deque()
        self._other_tags: deque[Tag] = deque()
        self._items = 0
        self._keys_seen: set[str] | None = set() if receiver.training.size else None
        self.open_message_ports()

    @property
    def learner(self) -> Receiver:
        return self.receiver

    def latency(self) -> int:
        """Items from a symbol's arrival to its output."""
        return self.receiver.latency

    def set_payload_length(self, payload_length: int | None) -> None:
        self._set("payload_length", payload_length)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Go on from a saved receiver, which must have the same ports."""
        loaded = type(self.receiver).load(path)
        if _ports(loaded) != _ports(self.receiver):
            raise ValueError(f"{path} holds a receiver with other ports: {_ports(loaded)}")
        loaded.drop_marks()
        with self.guard:
            self.receiver, self._keys_seen = loaded, None
            self._other_tags.clear()

    def process(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        samples, count = inputs[0], len(outputs[0])
        starts: list[Tag] = []
        others: list[Tag] = []
        for tag in self.read_tags(len(samples)):
            (starts if pmt.eq(tag.key, self._key) else others).append(tag)
        llrs = outputs[1] if outputs[1:] else np.empty((count, *self._llr_shape), np.float32)
        got = self.receiver.process(
            samples,
            [tag.position for tag in starts],
            marks=[tag.position for tag in others],
            out=(outputs[0], llrs),
        )
        self._other_tags += others
        due = [self._other_tags.popleft()._replace(position=at) for at in got.marks]
        due += self._moved_training_tags(starts, got.starts, count)
        due += [Tag(at, pmt.intern(SLIP_KEY), pmt.from_long(slip)) for at, slip in got.slips]
        for port in range(len(outputs)):
            for tag in due:
                self.write_tag(tag, port)
        for status in got.statuses:
            self.publish("status", status)
        self._items += count
        self._watch_for_training(bool(starts), others)

    def _moved_training_tags(
        self, arrived: list[Tag], positions: list[int], count: int
    ) -> list[Tag]:
        """The tags for these output positions, with the values that they came with."""
        delay = self._items + self.receiver.latency
        self._training_tags += [(delay + tag.position // self.receiver.sps, tag) for tag in arrived]
        leaving: dict[int, Tag] = {}
        while self._training_tags and self._training_tags[0][0] < self._items + count:
            item, tag = self._training_tags.popleft()
            leaving.setdefault(item - self._items, tag)
        plain = Tag(0, self._key, pmt.PMT_T)
        return [leaving.get(at, plain)._replace(position=at) for at in positions]

    def _watch_for_training(self, has_come: bool, others: list[Tag]) -> None:
        if has_come or self._keys_seen is None:
            self._keys_seen = None
            return
        if len(self._keys_seen) < _MAX_KEYS_SEEN:
            self._keys_seen.update(repr(str(tag.key)) for tag in others)
        if self._items >= _PATIENCE:
            seen = ", ".join(sorted(self._keys_seen)[:_MAX_KEYS_SEEN]) or "none"
            self.warn(
                f"no tag with the key {str(self._key)!r} in {self._items} symbols, so the output "
                f"is zeros. Keys seen: {seen}"
            )
            self._keys_seen = None


class TunableBlock(ReceiverBlock):
    """For a receiver whose learning rule has settings, which its `tune` changes."""

    receiver: Any

    def set_step(self, step: float | None) -> None:
        self._tune(step=step)

    def set_rho(self, rho: float | None) -> None:
        self._tune(rho=rho)

    def _tune(self, **settings: float | None) -> None:
        with self.guard:
            self.receiver.tune(**settings)


class NetworkBlock(TunableBlock):
    """For a receiver with an RBF network, whose step can also decay."""

    def set_decay(self, decay: float | None) -> None:
        self._tune(decay=decay)


def _ports(receiver: Receiver) -> dict[str, Any]:
    return {
        "complex": receiver.is_complex,
        "sps": receiver.sps,
        "users": receiver.training.shape[:-1],
        "soft bits": receiver.constellation.bits_per_symbol * receiver.soft_output,
    }
