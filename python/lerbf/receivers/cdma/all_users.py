"""The detector of all users at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lerbf.kernels.cell import LAGS, LEAST_ABSENT, TRACKER, USER
from lerbf.kernels.front_end import split
from lerbf.kernels.joint_search import MAX_BRANCHES, MIN_GROUPS
from lerbf.kernels.multiuser import detect_users
from lerbf.receivers.cdma.preambles import Preambles
from lerbf.receivers.cdma.signature_fit import SignatureFit, acquire_users
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import RUN, Detector
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.samples import SampleBuffer
from lerbf.storage import Part

_MARGIN = 2  # chips


class AllUsersTrainer(Part):
    """Trains a detector for each burst."""

    def __init__(self, constellation: Constellation, preambles: Preambles) -> None:
        self.constellation, self.preambles = constellation, preambles

    def train(self, samples: SampleBuffer, tag: int) -> Detector:
        front, fit = acquire_users(samples, tag, self.preambles)
        return AllUsersDetector(front, fit, self.preambles, self.constellation)


class AllUsersDetector(Detector):
    """Holds the state of `detect_users`, in which the users are in their order of arrival."""

    def __init__(
        self, front: FrontEnd, fit: SignatureFit, preambles: Preambles, constellation: Constellation
    ) -> None:
        self.front, self.constellation = front, constellation
        parts, chips = 1 + np.iscomplexobj(fit.signatures), preambles.chips
        order = np.argsort(fit.spans[:, 0], kind="stable")
        signatures = fit.signatures[order]
        spans, memory = _plan_search(fit.spans[order], chips, len(constellation))
        self._signatures = np.zeros((2, parts, len(order), LAGS * chips), np.float32)
        self._signatures[0] = split(signatures.reshape(len(order), -1), parts)
        self._past = np.ascontiguousarray(split(preambles.symbols[order, 1 - LAGS :], parts))
        self._points = split(constellation.unit_points, parts)

        self._users: np.ndarray = np.zeros(len(order), USER)
        self._users["column"], self._users["first"], self._users["last"] = order, *spans.T
        self._users["exposure"] = _exposures(signatures)
        self._users["absent"] = LEAST_ABSENT
        energies = (np.abs(signatures) ** 2).sum((1, 2))
        self._users["doubt"] = [
            _lone_error_rate(snr, constellation, parts) for snr in energies / fit.noise
        ]
        # Tracking starts as if it had made the fit: the fewer unknowns that had, the more slowly.
        worth = len(preambles) * np.diff(spans).sum() / fit.unknowns
        self._users["step"] = RUN / (RUN + worth)

        self._tracker: np.ndarray = np.zeros((), TRACKER)
        self._tracker["memory"] = memory
        self._tracker["scale"] = constellation.rms
        self._tracker["spacing"] = constellation.spacing / constellation.rms
        self._tracker["noise"] = fit.noise
        # Where zero is a point, silence is just data.
        self._tracker["can_fall_silent"] = np.abs(constellation.unit_points).min() > 0.1
        self._most_noise = 2 * fit.noise + 0.1 * energies.sum() / (chips * len(constellation))

    def detect(
        self, samples: SampleBuffer, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        detect_users(
            self.front.state,
            samples.data,
            samples.origin,
            self._tracker,
            self._users,
            self._signatures,
            self._past,
            self._points,
            symbols.view(np.float32).reshape(*symbols.shape, samples.parts),
            llrs,
            learn,
        )

    def is_locked(self) -> bool:
        is_clear = self._is_active() & (self._users["doubt"] < 0.2)
        is_steady = self._tracker["held"] < 0.5 and self._tracker["noise"] < self._most_noise
        return bool(is_steady and is_clear.any())

    def status(self) -> dict[str, Any]:
        """Totals, and arrays with one entry or row a user."""
        by_user, active = np.argsort(self._users["column"]), self._is_active()
        parts = self._signatures[0].astype(float)
        snrs = (parts**2).sum((0, 2)) / self._tracker["noise"] * active
        guessing = 1 - 1 / len(self.constellation)
        rates = np.where(active & self.is_locked(), self._users["doubt"].astype(float), guessing)
        signatures = parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
        return {
            "snr_db": float(10 * np.log10(snrs.sum() / max(active.sum(), 1) + 1e-10)),
            "error_rate": float(rates[active].mean()) if active.any() else guessing,
            "channel": signatures[by_user].ravel() / (self.front.gain * self.constellation.rms),
            "user_snr_db": 10 * np.log10(snrs[by_user] + 1e-10),
            "user_error_rate": rates[by_user],
            "user_active": active[by_user].astype(np.uint8),
            "search": "joint" if self._tracker["memory"] else "cancellation",
            **self.front.status(),
        }

    def _is_active(self) -> np.ndarray:
        return (self._users["absent"] < 0.5) & (self._users["last"] > 0)


def _lone_error_rate(snr: float, constellation: Constellation, parts: int) -> float:
    """About the symbol error rate of a user whom no other disturbs."""
    distance = constellation.spacing / constellation.rms * math.sqrt(snr * parts / 8)
    return min(constellation.neighbours * math.erfc(distance) / 2, 1 - 1 / len(constellation))


def _exposures(signatures: np.ndarray) -> np.ndarray:
    """For each user, the mean share of another symbol's energy that its matched filter lets in."""
    users, _, chips = signatures.shape
    units = signatures.reshape(users, -1)
    units = units / np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-9)
    leaks = np.abs(units.conj() @ units.T) ** 2
    np.fill_diagonal(leaks, 0)
    for shift in range(chips, LAGS * chips, chips):
        later = np.abs(units[:, shift:].conj() @ units[:, :-shift].T) ** 2
        leaks += later + later.T
    return leaks.mean(1)


def _plan_search(spans: np.ndarray, chips: int, order: int) -> tuple[np.ndarray, int]:
    """The spans to track and the search's memory.

    A margin lets in paths that were in a fade during the preamble, unless it rules out the joint
    search.
    """
    margins = np.array([-_MARGIN, _MARGIN]) * (spans[:, 1:] > 0)
    wide = (spans + margins).clip(0, LAGS * chips)
    for candidate in (wide, spans):
        if memory := _memory(candidate, chips, order):
            return candidate, memory
    return wide, 0


def _memory(spans: np.ndarray, chips: int, order: int) -> int:
    """How many earlier symbols a joint search must keep in its state, or 0 if that is too many."""
    users = len(spans)
    if order not in (2, 4) or not spans[:, 1].all():
        return 0
    # The latest lag at which a symbol of the column's user still overlaps one of the row's.
    lags = (spans[:, 1] - 1 - spans[:, :1]) // chips
    memory = int((lags * users + np.arange(users)[:, None] - np.arange(users)).max())
    while order**memory < MIN_GROUPS * order:
        memory += 1
    return memory if users * order ** (memory + 1) <= MAX_BRANCHES else 0
