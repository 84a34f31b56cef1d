"""The learning rules by name, and their settings."""

from __future__ import annotations

from typing import Any

import numpy as np

from lerbf import checks
from lerbf.kernels.neuron import BATCH, STATE, Recursion, Rule
from lerbf.predictors.terms import Terms
from lerbf.storage import Part

_RULES = {
    "lms": Rule.CONSTANT,
    "nlms": Rule.NORMALIZED,
    "rls": Rule.CONSTANT,
    "ngd": Rule.CONSTANT,
    "nngd": Rule.NORMALIZED,
    "eanngd": Rule.EANNGD,
    "fanngd": Rule.FANNGD,
    "stc": Rule.STC,
    "darken_moody": Rule.DARKEN_MOODY,
}
_LINEAR = ("lms", "nlms", "rls")
ALGORITHMS = tuple(_RULES)
MAX_RLS_TERMS = 520
HURRIED_STEP = 0.25


class Learner(Part):
    """A rule with its settings, and the state and memory of the recursion that carries it out."""

    def __init__(
        self,
        terms: Terms,
        algorithm: str,
        scaled: bool,
        refit: bool,
        *,
        step: float | None = None,
        activation: str | None = None,
        slope: float = 1.0,
        headroom: float = 100.0,
        regularization: float = 0.1,
        adaptation: float = 0.01,
        search_time: float = 1000.0,
        search_gain: float = 1.0,
        forgetting: float | None = None,
    ) -> None:
        self.algorithm, self.scaled, self.refit = algorithm, scaled, refit
        self.size, self.parts = terms.count, 1 + terms.is_complex
        if activation is None:
            activation = "linear" if algorithm in _LINEAR else "tanh"
        self.curved = checks.choice("activation", activation, ("tanh", "linear")) == "tanh"
        if algorithm == "rls":
            if self.curved or terms.num_feedback or slope != 1:
                raise ValueError("rls takes no tanh activation, no slope and no num_feedback")
            if self.size > MAX_RLS_TERMS:
                raise ValueError(f"rls takes at most {MAX_RLS_TERMS} terms, not {self.size:,}")
        headroom = checks.number("headroom", headroom, 1, 1e6)
        self.regularization = checks.number("regularization", regularization, 1e-30, 1e30)
        self.state: Any = np.zeros((), STATE)
        state = self.state
        state["rule"], state["num_feedback"] = _RULES[algorithm], terms.num_feedback
        state["headroom"] = self.curved * (headroom if scaled else 1)
        state["slope"] = checks.number("slope", slope, 1e-6, 1e6)
        state["floor"] = min(self.regularization, 1e-3)
        state["adaptation"] = checks.number("adaptation", adaptation, 0, 1e30)
        state["search_time"] = checks.number("search_time", search_time, 1e-6)
        state["search_gain"] = checks.number("search_gain", search_gain, 0, 1e30)
        state["learning"] = True
        self.memory = np.zeros(0)
        self.hurried = False  # whether an open step is `HURRIED_STEP`
        self.set_forgetting(forgetting)
        self.set_step(step)
        self.start_afresh()

    def set_forgetting(self, forgetting: float | None) -> None:
        if forgetting is None:
            forgetting = 1 - 1 / max(1000, 32 * self.size)
        self.state["forgetting"] = checks.number("forgetting", forgetting, 0.5, 1)

    def set_step(self, step: float | None) -> None:
        self.step = None if step is None else checks.number("step", step, 1e-30, 1e30)
        self.hurried &= step is None
        self.state["step"] = self.step or self._default_step()
        # A step that the user left open is cut short on samples strong enough to make it overshoot.
        is_guarded = self.scaled and step is None
        self.state["ceiling"] = (2 if self.refit else 8) / BATCH if is_guarded else np.inf
        self._choose_recursion()

    def set_learning(self, learning: bool) -> None:
        self.state["learning"] = learning
        self._choose_recursion()

    def change_pace(self, factor: float) -> None:
        """Move a step that the user left open, between an eighth of its default and all of it."""
        if (
            self.step is None
            and self.refit
            and not self.hurried
            and self.state["rule"] in (Rule.CONSTANT, Rule.NORMALIZED)
        ):
            default = self._default_step()
            self.state["step"] = min(max(self.state["step"] * factor, default / 8), default)

    @property
    def may_hurry(self) -> bool:
        return self.step is None and bool(self.state["rule"] == Rule.NORMALIZED)

    def set_hurried(self, hurried: bool) -> None:
        self.hurried = hurried
        self.set_step(self.step)

    def start_afresh(self) -> None:
        """Forget what the rule has gathered, as after a change of scale."""
        state, parameters = self.state, self.size * self.parts
        state["regularization"], state["last_denominator"] = self.regularization, 1
        state["age"] = state["peak"] = 0
        if self.algorithm == "rls":
            identity = np.eye(self.size, dtype=complex if self.parts == 2 else float)
            self.memory = identity.view(float).ravel() / self.regularization
        else:
            self.memory = np.zeros(parameters * (1 + state["num_feedback"] * self.parts))
        self.drop_last_update()

    def drop_last_update(self) -> None:
        """To be called when the weights are set from outside."""
        self.state["last_rate"] = self.state["last_gradient"] = 0

    def _gentle_step(self) -> float:
        """The largest step at which a whole batch of updates cannot overshoot."""
        if self.state["rule"] >= Rule.NORMALIZED:
            return 1 / BATCH
        return 1 / (BATCH * self.size * float(self.state["slope"]) ** 2)

    def _default_step(self) -> float:
        if self.refit:
            return HURRIED_STEP if self.hurried else self._gentle_step()
        is_papers = self.state["rule"] >= Rule.NORMALIZED and not self.scaled
        return 1.0 if is_papers else 4 * self._gentle_step()

    def _choose_recursion(self) -> None:
        state = self.state
        gentle = (
            self.refit and state["rule"] <= Rule.NORMALIZED and state["step"] <= self._gentle_step()
        )
        if state["num_feedback"]:
            chosen = Recursion.RECURRENT
        elif not state["learning"]:
            chosen = Recursion.GATHERED
        elif self.algorithm == "rls":
            chosen = Recursion.LEAST_SQUARES
        else:
            chosen = Recursion.GATHERED if gentle else Recursion.FEEDFORWARD
        if state["recursion"] != chosen:
            state["recursion"] = chosen
            self.drop_last_update()
