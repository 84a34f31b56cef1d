"""The adaptive neuron under both the predictor and the filter."""

from __future__ import annotations

import logging
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lerbf import checks
from lerbf.kernels.neuron import OUTPUT_ROW, Event, adapt_neuron
from lerbf.predictors.refit import MAX_REFIT_TERMS, Refitter, Schedule
from lerbf.predictors.rules import ALGORITHMS, Learner
from lerbf.predictors.scale import FAR_FALL, SURGE_SPAN, Scale
from lerbf.predictors.tape import Tape
from lerbf.predictors.terms import Terms
from lerbf.predictors.trial import Haste
from lerbf.storage import Saveable


class AdaptiveNeuron(Saveable):
    """One neuron that learns a target from a signal's taps. See `NgdPredictor` for the settings."""

    num_signals: ClassVar[int]
    _held: np.ndarray | None  # frozen weights in input units, which suit any scale

    def __init__(
        self,
        num_taps: int,
        delay: int,
        *,
        algorithm: str,
        degree: int,
        num_feedback: int,
        dtype: DTypeLike = np.float32,
        bias: bool = True,
        scale: bool = True,
        refit: bool | None = None,
        initial_weights: ArrayLike | None = None,
        **rule: Any,
    ) -> None:
        algorithm = checks.choice("algorithm", algorithm, ALGORITHMS)
        if np.dtype(dtype).kind not in "fc":
            raise ValueError(f"dtype must be float32 or complex64, not {np.dtype(dtype)}")
        is_complex = np.dtype(dtype).kind == "c"
        self._terms = Terms(num_taps, degree, num_feedback, bias, delay, is_complex)
        if refit is None:
            refit = scale and algorithm != "rls" and self.num_terms <= MAX_REFIT_TERMS
        if refit and self.num_terms > MAX_REFIT_TERMS:
            raise ValueError(f"refit takes at most {MAX_REFIT_TERMS} terms, not {self.num_terms:,}")
        self._learner = Learner(self._terms, algorithm, bool(scale), bool(refit), **rule)
        start = np.zeros(self.num_terms) if initial_weights is None else initial_weights
        self._initial_weights = start = checks.stream("initial_weights", start, self.dtype).copy()
        if len(start) != self.num_terms or not np.isfinite(start).all():
            raise ValueError(f"initial_weights must have {self.num_terms} finite entries")
        self.reset()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.complex64 if self._terms.is_complex else np.float32)

    @property
    def num_terms(self) -> int:
        return self._terms.count

    @property
    def count(self) -> int:
        """The samples taken since the last reset."""
        return int(self._learner.state["count"])

    @property
    def weights(self) -> np.ndarray:
        """In input units: the taps, newest first, then the products, the bias and the feedback."""
        if self._held is not None:  # a new scale would round them anew
            return self._held.astype(self.dtype)
        return self._in_input_units(self._weights)

    @property
    def step(self) -> float:
        """The step now in use. Setting None leaves it to the neuron."""
        return float(self._learner.state["step"])

    @step.setter
    def step(self, step: float | None) -> None:
        self._learner.set_step(step)

    @property
    def forgetting(self) -> float:
        return float(self._learner.state["forgetting"])

    @forgetting.setter
    def forgetting(self, forgetting: float | None) -> None:
        self._learner.set_forgetting(forgetting)

    @property
    def frozen(self) -> bool:
        """Whether it goes on filtering with the weights as they are."""
        return not self._learner.state["learning"]

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._learner.set_learning(not frozen)
        self._held = self._held if frozen else None

    def reset(self) -> None:
        """Forget the signal and all that was learned from it. The settings stay."""
        terms, learner = self._terms, self._learner
        self.divergences = 0
        self._held = None
        self._haste = Haste()
        learner.set_hurried(False)
        self._weights = self._initial_weights.copy()
        self._schedule = Schedule(terms, learner.refit)
        scales = [self._new_scale(is_target=True)]
        if self.num_signals == 2:
            scales.insert(0, self._new_scale(is_target=False))
        self._tape = Tape(terms, scales, self._schedule.window, self.dtype)
        learner.state["count"] = learner.state["batches"] = learner.state["spread"] = 0
        self._adopt_scale()
        self._note_change()

    def _new_scale(self, is_target: bool) -> Scale:
        terms, learner = self._terms, self._learner
        # Powers of |x| are about zero, so a mean that may be mere noise must stay in.
        tolerated = 0.5 if terms.is_complex and terms.degree > 1 else 1e-9
        limit = 1e15 ** (1 / terms.degree)
        if is_target and learner.curved:
            limit = min(limit, 1e3)
        return Scale(None if learner.scaled else limit, tolerated if terms.bias else math.inf)

    def _run(
        self, signals: list[np.ndarray], out: np.ndarray | None, trace: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output, and if `trace` the weights behind each of its samples."""
        tape, schedule, learner = self._tape, self._schedule, self._learner
        total, done = len(signals[0]), 0
        if out is None:
            out = np.empty(total, self.dtype)
        elif out.shape != (total,) or out.dtype != self.dtype or not out.flags.carray:
            raise ValueError(f"out must be a contiguous {self.dtype} array of {total} samples")
        trajectory = np.empty((total * trace, self.num_terms), self.dtype)
        while done < total:
            until_review = schedule.due - self.count
            count, surge = tape.write([signal[done : done + until_review] for signal in signals])
            traced = trajectory[done : done + count]
            made = adapt_neuron(
                tape.rows, tape.offsets, self._weights, learner.memory, learner.state, tape.column,
                out[done : done + count], traced,
            )  # fmt: skip
            tape.column += made
            done += made
            if trace:
                traced[:made] = self._in_input_units(traced[:made])
            event = learner.state["event"].item()
            if event == Event.DIVERGED:
                self._recover()
            elif event == Event.CHANGED:
                self._note_change()
            if surge and made == count:
                self._make_room()
            if made == until_review and schedule.due == self.count:
                self._review()
        return out, trajectory

    def _units(self) -> np.ndarray:
        scales = self._tape.scales
        return self._terms.units(scales[0].deviation, scales[-1].deviation)

    def _in_input_units(self, weights: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num((weights * self._units()).astype(self.dtype), copy=False)

    def _note_change(self) -> None:
        self._schedule.restart(self.count)
        self._learner.state["armed"] = False
        self._learner.change_pace(math.inf)

    def _recover(self) -> None:
        self._tape.rows[OUTPUT_ROW] = 0
        if self.frozen:
            return
        self._weights[:] = 0
        self._learner.start_afresh()
        self.divergences += 1
        if self.divergences == 1:
            self._note_change()
            cause = "Lower its step." if self._learner.step else "The signal may have jumped."
            logging.getLogger("lerbf").warning(
                f"{self._learner.algorithm} diverged at sample {self.count:,} with a step of "
                f"{self.step:g}, and starts again from zero. {cause}"
            )

    def _make_room(self) -> None:
        tape, units = self._tape, self._units()
        was_blank = any(scale.blank for scale in tape.scales)
        for scale, samples in zip(tape.scales, tape.recent(SURGE_SPAN), strict=True):
            scale.rise(samples)
        self._adopt_scale(None if was_blank else units)
        self._note_change()

    def _adopt_scale(self, old_units: np.ndarray | None = None) -> None:
        """Tell the recursion of a new scale, and keep the weights as they were in input units."""
        learner, target = self._learner, self._tape.scales[-1]
        learner.state["offset"], learner.state["deviation"] = target.offset, target.deviation
        learner.start_afresh()
        self._refitter = Refitter()
        self._tape.rebuild()
        if old_units is None:
            return
        with np.errstate(all="ignore"):
            if self.frozen:
                self._held = self._weights * old_units if self._held is None else self._held
                self._weights[:] = self._held / self._units()
                return
            factors = old_units / self._units()
            # Products learned on a weak signal say little of a strong one.
            np.minimum(factors, factors[0], out=factors, where=self._terms.orders > 1)
            weights = self._weights * factors
        self._weights[:] = weights if abs(weights).max() < FAR_FALL else 0

    def _review(self) -> None:
        tape, learner, schedule, units = self._tape, self._learner, self._schedule, self._units()
        learning, recent = not self.frozen, tape.recent(min(self.count, schedule.window))
        least_fall = 2 if learning and schedule.credit > 0 else FAR_FALL
        moved = False
        for scale, samples in zip(tape.scales, recent, strict=True):
            moved |= scale.follow(samples, schedule.interval, least_fall, recenter=learning)
        if moved and learning:
            self._weights[self._terms.orders == 0] = 0  # the new offsets take the bias's place
        if moved:
            self._adopt_scale(units)
        if learning and learner.refit:
            self._refit(moved)
        was_armed = learner.state["armed"].item()
        schedule.advance()
        learner.state["armed"] = schedule.heeds_changes
        learner.state["batches"] *= was_armed

    def _refit(self, rescaled: bool) -> None:
        learner, schedule, terms = self._learner, self._schedule, self._terms
        slope, headroom = float(learner.state["slope"]), float(learner.state["headroom"])
        fit = self._refitter.fit(self._tape, schedule, self.count, slope, headroom)
        if not fit:
            return
        self._haste.review(self._tape, learner, self._weights, schedule.interval, fit.better)
        if (fit.better or rescaled) and not learner.hurried:
            self._weights[:] = fit.weights
            learner.drop_last_update()
        if not terms.num_feedback:
            learner.change_pace(0.5 if fit.better and fit.is_steady else 2)
        elif schedule.interval >= schedule.window // 2:
            learner.change_pace(0.5)  # no fit can vouch for feedback, so time has to
