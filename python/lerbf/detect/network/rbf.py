"""The Gaussian RBF network, and the least-error-rate (LER) rule in its three forms."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lerbf import checks
from lerbf.fields import Fields
from lerbf.kernels import network as recursion
from lerbf.kernels.network import WEIGHT, WIDTH
from lerbf.signal.constellation import Constellation
from lerbf.storage import Saveable

RULES = ("ler", "lms")
MAX_CENTERS = 1024
_ARRAYS = attrgetter(*recursion.Network._fields)
MAX_STEP, MAX_DECAY, RHO_RANGE = 10.0, 1.0, (1e-3, 1e3)


def as_reals(values: np.ndarray) -> np.ndarray:
    """Complex values as pairs of parts along the last axis. Real ones stay as they are."""
    return np.ascontiguousarray(values).view(values.real.dtype)


class RbfNetwork(Saveable):
    """A classifier of windows, `y = sum over j of a_j exp(-|r - c_j|^2 / s_j)`, all of it adaptive.

    With two points, the sign of `y` decides, and is positive for the second. With more, `labels`
    gives the point that each center scores for. A `normalized` network compares the scores by their
    ratio, not their difference. With a `projection`, the centers and widths are those of
    `projection @ [r, 1]`, complex samples counting as two reals.

    A normalized network also holds each node to its own windows, and moves its widths together.
    The `rule` is "ler", with the kernel width `rho`, or "lms". Sample `k` has a step of
    `step / k**decay`. `paper_start` and `fitted_start` make networks from training data.
    After Chen, Mulgrew and Hanzo, IEEE NNSP 2001.

    >>> network = RbfNetwork([[-1.0], [0.2]], weights=[-1, 1], widths=1)
    >>> network.decide([[-0.3]]).tolist()
    [1.0]
    >>> network.learn_block([[-0.3], [0.3]], [-1, 1], iterations=20)
    >>> network.decide([[-0.3], [0.3]]).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        centers: ArrayLike,
        weights: ArrayLike,
        widths: ArrayLike,
        constellation: Any = (-1, 1),
        labels: ArrayLike | None = None,
        *,
        rule: str = "ler",
        step: float = 0.2,
        decay: float = 0.25,
        rho: float = 0.3,
        normalized: bool = False,
        projection: ArrayLike | None = None,
    ) -> None:
        self.constellation = Constellation(constellation)
        self.is_complex = np.iscomplexobj(centers)
        places = self._rows("centers", centers)
        count, dims = places.shape
        checks.integer("the number of centers", count, len(self.constellation), MAX_CENTERS)
        weights, widths = _each("weights", weights, count), _each("widths", widths, count)
        if labels is None:
            if len(self.constellation) > 2:
                raise ValueError("labels must be given for more than two points")
            labels, weights = weights >= 0, np.abs(weights)
        labels = _each("labels", labels, count)
        if set(labels) != set(range(len(self.constellation))):
            raise ValueError("labels, or the signs of weights, must give every point a center")
        if widths.min() <= 0 or (normalized and weights.min() <= 0):
            raise ValueError("widths, and the weights of a normalized network, must be above 0")
        if projection is None:
            projection = np.eye(dims, dims + 1)
        self.projection = np.ascontiguousarray(
            checks.finite_array("projection", projection, (2,)), np.float32
        )
        if len(self.projection) != dims:
            raise ValueError(f"projection must have {dims} rows, like a center")
        order = np.argsort(labels, kind="stable")
        self.nodes = np.column_stack([places, widths, weights])[order].astype(np.float32)
        self.ends = np.bincount(labels.astype(int)).cumsum().astype(np.int32)
        self.anchors = np.zeros_like(self.nodes)
        self.anchors[:, WIDTH], self.anchors[:, WEIGHT] = dims / 2, self.nodes[:, WEIGHT]
        self.modes = np.zeros((0, count), np.float32)
        self.trend = np.zeros((0, dims), np.float32)
        self.barred = np.zeros((0, count * dims), np.float32)
        self.sums = np.zeros((count, dims + 3, recursion.LANES), np.float32)
        self.rule: np.ndarray = np.zeros((), recursion.RULE)
        self.rule["normalized"] = self.rule["tracking"] = bool(normalized)
        self.rule["agility"] = 1 / 8
        self.rule["sharpness"], self.rule["narrowest"] = 2, widths.min() / 256
        self.tune(rule=rule, step=step, decay=decay, rho=rho)

    def tune(
        self,
        *,
        rule: str | None = None,
        step: float | None = None,
        decay: float | None = None,
        rho: float | None = None,
    ) -> None:
        """Change the settings that are given."""
        for name, value in checked_settings(rule, step, decay, rho).items():
            field, value = ("lms", value == "lms") if name == "rule" else (name, value)
            self.rule[field] = value

    @property
    def arrays(self) -> recursion.Network:
        """The state, as the kernels take it."""
        return recursion.Network(*_ARRAYS(self))

    @property
    def labels(self) -> np.ndarray:
        """The index of the point that each center scores for."""
        return recursion.node_labels(self.ends)

    @property
    def centers(self) -> np.ndarray:
        """One a row, in the units of the windows."""
        linear, shift = self.projection[:, :-1].astype(float), self.projection[:, -1]
        places = (self.nodes[:, :WIDTH] - shift) @ np.linalg.pinv(linear).T
        return places.view(complex) if self.is_complex else places

    @property
    def widths(self) -> np.ndarray:
        """In the units of the windows. A projection may stretch them along some directions."""
        return self.nodes[:, WIDTH] * len(self.projection) / np.sum(self.projection[:, :-1] ** 2)

    @property
    def signs(self) -> np.ndarray:
        """With two points, the centers of the first count against `y`."""
        return 2.0 * self.labels - 1 if len(self.ends) == 2 else np.ones(len(self.nodes))

    @property
    def weights(self) -> np.ndarray:
        return self.signs * self.nodes[:, WEIGHT]

    def scores(self, windows: ArrayLike) -> np.ndarray:
        """One row a window, one column a point. A normalized network scales each row freely."""
        return self._run(self._windows(windows), None, run=0)

    def output(self, windows: ArrayLike) -> np.ndarray:
        """`y` for a plain network with two points, and otherwise the posterior mean."""
        return self._output(self.scores(windows))

    def decide(self, windows: ArrayLike) -> np.ndarray:
        return self.constellation.points[self.scores(windows).argmax(1)]

    def margins(self, windows: ArrayLike, symbols: ArrayLike) -> np.ndarray:
        """By how much each symbol's score beats its best rival's: negative for an error."""
        scores = self.scores(windows).astype(float)
        return recursion.margins(self.rule, scores, self._labels(symbols, len(scores)))

    def error_estimate(self, windows: ArrayLike, symbols: ArrayLike) -> float:
        """What LER descends: the mean of `Q(margin / rho)`."""
        from scipy.special import ndtr

        return float(ndtr(-self.margins(windows, symbols) / self.rule["rho"]).mean())

    def learn(
        self, windows: ArrayLike, symbols: ArrayLike | None = None, *, run: int = 1
    ) -> np.ndarray:
        """Learn sample by sample, from `symbols` or else from its own decisions.

        Steps are gathered, and taken every `run` samples. Returns `output` as it was on the way.
        """
        rows = self._windows(windows)
        labels = None if symbols is None else self._labels(symbols, len(rows))
        return self._output(self._run(rows, labels, checks.integer("run", run, 1, 1 << 29)))

    def learn_block(self, windows: ArrayLike, symbols: ArrayLike, iterations: int = 1) -> None:
        """Descend the kernel density estimate of the error rate on these data, by `step` a time."""
        rows = self._windows(windows)
        labels = self._labels(symbols, len(rows))
        block = self.arrays._replace(rule=self.rule.copy(), sums=np.zeros_like(self.sums))
        block.rule["step"] /= 1 if self.rule["normalized"] else max(len(rows), 1)
        block.rule["run"], block.rule["decay"], block.rule["pending"] = len(rows), 0, 0
        scores = np.empty((len(rows), len(self.ends)), np.float32)
        for _ in range(checks.integer("iterations", iterations, 0)):
            recursion.run_network(block, rows, labels, scores)

    def learn_states(self, states: ArrayLike, symbols: ArrayLike, iterations: int = 1) -> None:
        """Descend the error rate on a known channel, given as `BayesianReceiver.states()`.

        This is the block rule on windows without noise: `rho` stands for the noise in the margin.
        """
        self.learn_block(states, symbols, iterations)

    def describe(self) -> dict[str, Any]:
        """The arrays of `lerbf.kernels.network.Network`, with the rule's fields by name."""
        rule = {name: self.rule[name].item() for name in recursion.RULE.names or ()}
        return {**self.arrays._asdict(), "rule": rule, "is_complex": self.is_complex}

    @classmethod
    def from_model(cls, constellation: Constellation, model: Fields) -> RbfNetwork:
        network, points, rule = cls.__new__(cls), len(constellation), model.group("rule")
        network.constellation, network.is_complex = constellation, bool(model["is_complex"])
        network.projection = model.array("projection", np.float32, None, None)
        dims = len(network.projection)
        network.nodes = model.array("nodes", np.float32, range(points, MAX_CENTERS + 1), dims + 2)
        count, network.ends = len(network.nodes), model.array("ends", np.int32, points)
        if network.ends[-1] != count or np.diff(network.ends, prepend=0).min() < 1:
            raise ValueError("ends must give every point some of the nodes")
        network.anchors = model.array("anchors", np.float32, count, dims + 2)
        network.modes = model.array("modes", np.float32, None, count)
        network.trend = model.array("trend", np.float32, len(network.modes), dims)
        network.barred = model.array("barred", np.float32, None, count * dims)
        network.sums = model.array("sums", np.float32, count, dims + 3, recursion.LANES)
        network.rule = np.array(
            tuple(rule.number(name) for name in recursion.RULE.names or ()), recursion.RULE
        )
        return network

    def check(self) -> None:
        self.from_model(self.constellation, Fields(self.describe()))

    def _run(self, rows: np.ndarray, labels: np.ndarray | None, run: int) -> np.ndarray:
        if labels is None:
            labels = np.full(len(rows), recursion.DECIDE, np.int32)
        scores = np.empty((len(rows), len(self.ends)), np.float32)
        self.rule["run"] = run
        recursion.run_network(self.arrays, rows, labels, scores)
        return scores

    def _output(self, scores: np.ndarray) -> np.ndarray:
        if len(self.ends) == 2 and not self.rule["normalized"]:
            return scores[:, 1] - scores[:, 0]
        return recursion.posteriors(self.rule, scores) @ self.constellation.points

    def _rows(self, name: str, values: ArrayLike) -> np.ndarray:
        rows = checks.finite_array(name, values, (2,))
        if np.iscomplexobj(rows) and not self.is_complex:
            raise ValueError(f"{name} must be real, like the centers")
        if np.abs(rows).max(initial=0) > 1e12:
            raise ValueError(f"{name} must stay within 1e12 of zero")
        return as_reals(rows.astype(np.complex64 if self.is_complex else np.float32, order="C"))

    def _windows(self, windows: ArrayLike) -> np.ndarray:
        rows, wanted = self._rows("windows", windows), self.projection.shape[1] - 1
        if rows.shape[1] != wanted:
            raise ValueError(f"windows must have {wanted // (1 + self.is_complex)} columns")
        return rows

    def _labels(self, symbols: ArrayLike, count: int) -> np.ndarray:
        values = checks.finite_array("symbols", symbols)
        if len(values) != count:
            raise ValueError(f"symbols must have one for each of the {count} windows")
        return self.constellation.indices_of("symbols", values).astype(np.int32)


def checked_settings(
    rule: str | None = None,
    step: float | None = None,
    decay: float | None = None,
    rho: float | None = None,
) -> dict[str, Any]:
    """Those of a learning rule's settings that are given."""
    settings = {
        "rule": None if rule is None else checks.choice("rule", rule, RULES),
        "step": None if step is None else checks.number("step", step, 0, MAX_STEP),
        "decay": None if decay is None else checks.number("decay", decay, 0, MAX_DECAY),
        "rho": None if rho is None else checks.number("rho", rho, *RHO_RANGE),
    }
    return {name: value for name, value in settings.items() if value is not None}


def _each(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = checks.finite_array(name, values, (0, 1))
    if np.iscomplexobj(array) or array.size not in (1, count):
        raise ValueError(f"{name} must be one real number, or one for each of the {count} centers")
    return np.broadcast_to(array, count)
