"""The detector of all users at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lerbf.detect.cdma.preambles import Preambles
from lerbf.detect.cdma.signature_fit import SignatureFit, acquire_users
from lerbf.detect.detector import Detector, as_floats, basin
from lerbf.estimate.tracker import tracker_after_fit
from lerbf.fields import Fields
from lerbf.kernels.cell import CELL, LAGS, LEAST_ABSENT, USER
from lerbf.kernels.estimate import energy
from lerbf.kernels.joint_search import MAX_BRANCHES, MIN_GROUPS
from lerbf.kernels.multiuser import detect_users
from lerbf.kernels.tuner import RUN, join, split
from lerbf.signal.constellation import Constellation
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import Tuner

_MARGIN = 2  # chips
_SETTLED_RUNS = 32  # that the DC of a loaded cell is taken to rest on
_MOST_DOUBT = 0.2  # the error rate up to which a user is heard


class AllUsersTrainer:
    """Trains a detector for each burst."""

    def __init__(self, constellation: Constellation, preambles: Preambles) -> None:
        self.constellation, self.preambles = constellation, preambles

    def train(self, samples: SampleBuffer, tag: int) -> Detector:
        tuner, fit = acquire_users(samples, tag, self.preambles)
        detector = self.new_detector(tuner)
        detector.train(fit, self.preambles)
        return detector

    def new_detector(self, tuner: Tuner) -> AllUsersDetector:
        return AllUsersDetector(tuner, self.constellation, len(self.preambles.symbols))


class AllUsersDetector(Detector):
    """Holds the state of `detect_users`, in which the users are in their order of arrival."""

    spare = RUN  # it silences each user by itself

    def __init__(self, tuner: Tuner, constellation: Constellation, count: int) -> None:
        super().__init__(tuner, constellation)
        self.users: np.ndarray = np.zeros(count, USER)
        self.state: np.ndarray = np.zeros((), CELL)
        self.state["scale"], self.state["spacing"] = (
            constellation.rms,
            constellation.spacing / constellation.rms,
        )
        self.state["can_fall_silent"] = constellation.can_fall_silent

    def train(self, fit: SignatureFit, preambles: Preambles) -> None:
        constellation, users, parts = (
            self.constellation,
            self.users,
            1 + np.iscomplexobj(fit.signatures),
        )
        order = np.argsort(fit.spans[:, 0], kind="stable")
        signatures = fit.signatures[order]
        spans, memory = _plan_search(fit.spans[order], preambles.chips, len(constellation))
        self._lay_out(
            signatures.reshape(len(order), -1), preambles.symbols[order, 1 - LAGS :], parts
        )
        users["column"], users["first"], users["last"] = order, *spans.T
        users["exposure"], users["absent"] = _exposures(signatures), LEAST_ABSENT
        snrs = (np.abs(signatures) ** 2).sum((1, 2)) / fit.noise
        users["doubt"] = [_lone_error_rate(snr, constellation, parts) for snr in snrs]
        # Tracking starts as if it had made the fit: the fewer unknowns that had, the more slowly.
        worth = len(preambles) * np.diff(spans).sum() / fit.unknowns
        users["step"] = RUN / (RUN + worth)
        self.state["memory"], self.state["noise"], self.state["dc_runs"] = (
            memory,
            fit.noise,
            len(preambles) / RUN,
        )
        self.tracker = tracker_after_fit(
            basin(constellation), snrs.sum(), len(preambles), -len(preambles) / 2
        )

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "all users",
            "users": {name: self.users[name] for name in USER.names or ()},
            "signatures": join(self.signatures[0]),
            "recent": join(self.past),
            "noise": float(self.state["noise"]),
            "memory": int(self.state["memory"]),
        }

    def resume(self, model: Fields, parts: int) -> None:
        """Take what `describe` gave."""
        count, chips, kind = (
            len(self.users),
            self.tuner.band.branches,
            complex if parts == 2 else float,
        )
        for name in USER.names or ():
            self.users[name] = model.group("users").array(name, USER[name], count)
        spans = np.column_stack([self.users["first"], self.users["last"]])
        if (
            sorted(self.users["column"]) != list(range(count))
            or np.diff(spans, prepend=0, append=LAGS * chips).min() < 0
        ):
            raise ValueError("a user's column or span is out of range")
        self._lay_out(
            model.array("signatures", kind, count, LAGS * chips),
            model.array("recent", kind, count, LAGS - 1),
            parts,
        )
        self.state["memory"] = _memory(spans, chips, len(self.constellation)) * bool(
            model["memory"]
        )
        self.state["noise"], self.state["dc_runs"] = model.positive("noise"), _SETTLED_RUNS

    def _lay_out(self, signatures: np.ndarray, recent: np.ndarray, parts: int) -> None:
        self.signatures = np.zeros((2, parts, *signatures.shape), np.float32)
        self.signatures[0] = split(signatures, parts)
        self.past = np.ascontiguousarray(split(recent, parts))
        self._points = split(self.constellation.unit_points, parts)

    def detect(
        self, samples: SampleBuffer, until: int, symbols: np.ndarray, llrs: np.ndarray, learn: bool
    ) -> None:
        due = slice(until - self.symbol)
        detect_users(
            self.tuner.stream(samples), self.tracker, self.lock, self.state, self.users,
            self.signatures, self.past, self._points, as_floats(symbols[due], samples.parts),
            llrs[due], learn,
        )  # fmt: skip

    def restart(self, looseness: float = 0, knows_past: bool = False) -> None:
        if looseness and not knows_past:
            self.past[:], self.users["absent"] = 0, LEAST_ABSENT

    def levels(self) -> list[np.ndarray]:
        return [self.state, self.users]

    def powers(self) -> tuple[float, float]:
        return energy(self.signatures[0]) / self.tuner.band.branches, float(self.state["noise"])

    def arrival(self) -> float:
        return LAGS / 2

    def foretold_error_rate(self) -> float:
        active = self._is_active()
        return (
            float(self.users["doubt"][active].mean())
            if active.any()
            else self.constellation.guessing
        )

    def is_locked(self) -> bool:
        return super().is_locked() and bool(
            (self._is_active() & (self.users["doubt"] < _MOST_DOUBT)).any()
        )

    def measurements(self) -> dict[str, Any]:
        """Totals, and arrays with one entry or row a user."""
        by_user, active = np.argsort(self.users["column"]), self._is_active()
        signatures = join(self.signatures[0].astype(float))
        snrs = (np.abs(signatures) ** 2).sum(1) / self.state["noise"] * active
        rates = np.where(
            active & self.is_locked(),
            self.users["doubt"].astype(float),
            self.constellation.guessing,
        )
        return {
            "snr_db": float(10 * np.log10(snrs.sum() / max(active.sum(), 1) + 1e-10)),
            "channel": signatures[by_user].ravel() / (self.tuner.gain * self.constellation.rms),
            "user_snr_db": 10 * np.log10(snrs[by_user] + 1e-10),
            "user_error_rate": rates[by_user],
            "user_active": active[by_user].astype(np.uint8),
            "search": "joint" if self.state["memory"] else "cancellation",
        }

    def _is_active(self) -> np.ndarray:
        return (self.users["absent"] < 0.5) & (self.users["last"] > 0)


def _lone_error_rate(snr: float, constellation: Constellation, parts: int) -> float:
    """About the symbol error rate of a user whom no other disturbs."""
    distance = constellation.spacing / constellation.rms * math.sqrt(snr * parts / 8)
    return min(constellation.neighbours * math.erfc(distance) / 2, constellation.guessing)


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
