"""The block around any `Equalizer`."""

from __future__ import annotations

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from lerbf.blocks.receiver import ReceiverBlock
from lerbf.receivers.equalizer import Equalizer


class EqualizerBlock(ReceiverBlock):
    """`options` are those of the array class, `equalizer_type`."""

    equalizer_type: ClassVar[type[Equalizer]]

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        training_start_tag: str,
        sps: int = 1,
        **options: Any,
    ) -> None:
        equalizer = self.equalizer_type(
            constellation, training_sequence, sps, dtype=self.sample_type, **options
        )
        super().__init__(equalizer, training_start_tag)
