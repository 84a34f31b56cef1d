"""What the equalizers share: their arguments, and the start from a preamble or from none."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lerbf import checks
from lerbf.detect.detector import Detector
from lerbf.detect.equalizer import EqualizerDetector
from lerbf.estimate.acquisition import FIRST_FIT, acquire
from lerbf.estimate.regressors import Regressors
from lerbf.fields import Fields
from lerbf.receivers.receiver import BLIND_SYMBOLS, STATUS_INTERVAL, Receiver, Start
from lerbf.sync.band import CARRIER_RANGE, Band
from lerbf.sync.blind import blind_decisions, check_blind
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.search import PreambleSearch
from lerbf.sync.tuner import NoPreamble, Tuner

_BLIND_CLEARANCE = 0.1  # nats a symbol by which blind decisions must beat what noise can reach


class Equalizer(Receiver):
    """A receiver for one user's symbols. A subclass supplies `_new_detector`.

    `sps` is 1, or any number from 1.5 to 4,096. The signal lies within `max_carrier_offset` of
    `carrier`, both in cycles a symbol. With `acquire` it finds its own preambles.
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        sps: float = 1,
        *,
        carrier: float = 0,
        max_carrier_offset: float = CARRIER_RANGE,
        acquire: bool = False,
        payload_length: int | None = None,
        soft_output: bool = False,
        frozen: bool = False,
        status_interval: int = STATUS_INTERVAL,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            constellation, checks.finite_array("training_sequence", training_sequence),
            Band(sps, carrier, max_carrier_offset), acquire=acquire, payload_length=payload_length,
            soft_output=soft_output, frozen=frozen, status_interval=status_interval, dtype=dtype,
        )  # fmt: skip

    def _new_detector(self, tuner: Tuner, parts: int) -> EqualizerDetector:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        band = {
            "sps": self.sps,
            "carrier": self.band.carrier,
            "max_carrier_offset": self.band.max_carrier_offset,
        }
        return {**super().settings(), **band, "acquire": self.acquire}

    def _resume_detector(self, tuner: Tuner, model: Fields, parts: int) -> Detector:
        detector = self._new_detector(tuner, parts)
        detector.resume(model)
        return detector

    def _prepare(self) -> PreambleSearch | None:
        if not len(self.frame):
            check_blind(self.constellation)
            return None
        self._regressors = Regressors(self.frame.unit_symbols[:FIRST_FIT])
        return PreambleSearch(self.frame.symbols, self.band) if self.acquire else None

    def _train(self, samples: SampleBuffer, start: Start) -> Detector:
        return self._rehearse(samples, start)[0]

    def _rehearse(
        self, samples: SampleBuffer, start: Start
    ) -> tuple[EqualizerDetector, np.ndarray]:
        """A detector that has run over the preamble, and that preamble's symbols."""
        tuner = Tuner(self.band, start.sample, -(len(self.frame) or BLIND_SYMBOLS))
        if len(self.frame):
            known, regressors = self.frame.unit_symbols, self._regressors
        else:
            labels = blind_decisions(samples, tuner, BLIND_SYMBOLS, self.constellation)
            known = self.constellation.unit_points[labels]
            try:
                regressors = Regressors(known[:FIRST_FIT])
            except ValueError:
                raise NoPreamble("the symbols are too regular for a blind start") from None
        fit = acquire(samples, tuner, regressors, start.offset)
        detector = self._new_detector(tuner, samples.parts)
        detector.train(samples, fit, known)
        if not len(self.frame) and detector.clearance < _BLIND_CLEARANCE:
            raise NoPreamble("the blind decisions explain the samples no better than noise")
        return detector, known
