"""The CDMA receiver: chips in, and the symbols of one user or of all out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.kernels.cell import MAX_CHIPS, MAX_USERS
from lerbf.receivers.cdma.all_users import AllUsersTrainer
from lerbf.receivers.cdma.codes import unit_codes
from lerbf.receivers.cdma.preambles import Preambles
from lerbf.receivers.cdma.single_user import SingleUserDetector, SingleUserTrainer
from lerbf.receivers.detector import Detector
from lerbf.receivers.receiver import Receiver
from lerbf.receivers.samples import SampleBuffer

_MAX_TRAINING_CHIPS = 1 << 21


class CdmaDetector(Receiver):
    """Learns the users' signatures from their preambles. It takes one sample a chip.

    A flat `training_sequence` is one user's, among others who are unknown. `num_centers`, `rho`,
    `step` and `decay` then set that user's RBF network. With one row for each user in the signal
    it detects them all, and puts out one column a user. `codes`, one row a user, are optional and
    let a shorter preamble do. `options` are those of `Receiver`.

    >>> rng = np.random.default_rng(0)
    >>> sent, codes = rng.choice([-1.0, 1.0], (1000, 6)), rng.choice([-1, 1], (6, 8))
    >>> chips = np.convolve((sent @ codes).ravel(), [0.8, 0.6, 0.5]) + rng.normal(0, 0.1, 8002)
    >>> symbols = CdmaDetector([-1, 1], sent[:64].T, 8).receive(chips)
    >>> bool((np.sign(symbols[64:1000]) == sent[64:]).all())
    True
    """

    def __init__(
        self,
        constellation: Any,
        training_sequence: ArrayLike,
        spreading_factor: int,
        *,
        codes: ArrayLike | None = None,
        num_centers: int | None = None,
        rho: float | None = None,
        step: float | None = None,
        decay: float | None = None,
        **options: Any,
    ) -> None:
        chips = checks.integer("spreading_factor", spreading_factor, 2, MAX_CHIPS)
        training = checks.finite_array("training_sequence", training_sequence, (1, 2))
        users, length = np.atleast_2d(training).shape
        if users > length > 0 and codes is None:  # with codes, so short a preamble can do
            raise ValueError(
                f"training_sequence has the shape {training.shape}: it needs one row a user, and "
                "one column a symbol"
            )
        checks.integer("the number of rows (users) in training_sequence", users, 1, MAX_USERS)
        checks.integer("the preamble's length in chips", length * chips, high=_MAX_TRAINING_CHIPS)
        super().__init__(constellation, training, chips, **options)
        known = self.constellation.unit_points[np.atleast_2d(self.training)]
        preambles = Preambles(known, chips, None if codes is None else self._checked(codes, users))
        network: dict[str, Any] = {
            "num_centers": num_centers,
            "rho": rho,
            "step": step,
            "decay": decay,
        }
        self._trainer: SingleUserTrainer | AllUsersTrainer
        if training.ndim == 1:
            self._trainer = SingleUserTrainer(self.constellation, preambles, **network)
        else:
            _refuse_for_all_users(network)
            self._trainer = AllUsersTrainer(self.constellation, preambles)

    def tune(self, **settings: float | None) -> None:
        """Change `step`, `decay` or `rho`, now and for later bursts. None is the default."""
        if isinstance(self._trainer, AllUsersTrainer):
            _refuse_for_all_users(settings)
            return
        self._trainer.options.tune(settings)
        if isinstance(self.detector, SingleUserDetector):
            self.detector.tune(self._trainer.options.settings)

    def _checked(self, codes: ArrayLike, users: int) -> np.ndarray:
        rows = unit_codes(codes)
        if rows.shape[1] != self.sps:
            raise ValueError(
                f"codes have {rows.shape[1]} chips, but spreading_factor is {self.sps}"
            )
        if len(rows) != users:
            raise ValueError(f"codes has {len(rows)} rows, but training_sequence has {users}")
        if np.iscomplexobj(rows) and not (self._samples or self._open(True)).parts == 2:
            raise ValueError("codes are complex, so the samples must be complex too")
        return rows

    def _train(self, samples: SampleBuffer, tag: int) -> Detector:
        return self._trainer.train(samples, tag)


def _refuse_for_all_users(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if value is not None:
            raise ValueError(f"{name} sets one user's network: training_sequence must be flat")
