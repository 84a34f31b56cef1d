"""The detector of one user, who knows only their own preamble."""

from __future__ import annotations

from typing import Any

import numpy as np

from lerbf.detect.cdma.preambles import Preambles
from lerbf.detect.cdma.user_window import UserWindow, acquire_user
from lerbf.detect.detector import Detector
from lerbf.detect.known_channel import squared_distances
from lerbf.detect.network.detector import PAGE, WindowDetector
from lerbf.detect.network.mixture import fit_windows
from lerbf.detect.network.model import WindowModel, real_columns
from lerbf.detect.network.options import NetworkOptions
from lerbf.detect.network.shape import WindowShape
from lerbf.fields import Fields
from lerbf.kernels.network import WIDTH
from lerbf.kernels.window import LEAD
from lerbf.signal.constellation import Constellation
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import NoPreamble, Tuner

_WORTH_WIDENING = 0.93  # of the mean square error
_CLEAN = 2e-3  # an error rate that leaves a longer fit nothing to find
_PATH_EVIDENCE, _MAX_PATHS = 10, 12  # error variances of a signature that a path must explain


class SingleUserTrainer:
    """Checks the network's settings once, and trains a detector for each burst."""

    def __init__(self, constellation: Constellation, preamble: Preambles, **settings: Any) -> None:
        self.constellation, self.preamble = constellation, preamble
        training = constellation.nearest(preamble.symbols * constellation.rms)
        self.options = NetworkOptions(constellation, training, **settings)

    def train(self, samples: SampleBuffer, tag: int) -> Detector:
        user = acquire_user(samples, tag, self.preamble)
        detector = self.new_detector(user.tuner)
        detector.train(samples, user)
        return detector

    def new_detector(self, tuner: Tuner) -> SingleUserDetector:
        codes = self.preamble.codes
        return SingleUserDetector(
            tuner, self.constellation, self.options, None if codes is None else codes[0]
        )


class SingleUserDetector(WindowDetector):
    """An RBF network on a window of chips, with a center for each state of the users it resolves.

    The others count as coloured noise, so with none resolved it is a linear MMSE detector.
    """

    budget = 128
    is_alone = False

    def __init__(
        self,
        tuner: Tuner,
        constellation: Constellation,
        options: NetworkOptions,
        code: np.ndarray | None,
    ) -> None:
        super().__init__(tuner, constellation, options)
        self.code = code

    def train(self, samples: SampleBuffer, user: UserWindow) -> None:
        tuner, constellation, (count, chips) = self.tuner, self.constellation, user.received.shape
        before, after = _margins(tuner.read(samples, -count - 1, count + 2), user.symbols)
        tuner.postpone(after)
        rows = tuner.read(samples, -count - 1, count + 1)
        # Feedback takes a second pass, which costs as much as the states of a binary symbol do.
        size, num_feedback = before + chips + after, int(len(constellation) > 2)
        self.shape = WindowShape(samples.parts, chips, size, 1, 2, num_feedback)
        page = self.shape.page(rows, user.symbols * constellation.rms)
        model = self._fit(page)
        self._first_interference = model.interference().astype(np.float32)
        self._begin(self.shape, page, model)
        is_rough = count < 16 * samples.parts * size or self.foretold_error_rate() > _CLEAN
        self.is_provisional = is_rough and count < PAGE // 2

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "interference": self._first_interference}

    def resume(self, model: Fields, parts: int) -> None:
        super().resume(model, parts)
        size = parts * self.shape.count
        self._first_interference = model.array("interference", np.float32, size, size)

    def _adopt(self, model: WindowModel, page: np.ndarray) -> None:
        """Also post a guard: a linear detector, for runs that lie far from every center.

        Exact centers fail badly when a user falls silent. The guard does not, and it stays wary of
        the users in the preamble, who may come back.
        """
        super()._adopt(model, page)
        guard = model.linear_receiver((model.interference() + self._first_interference) / 2)
        self.guard = np.ascontiguousarray(guard, np.float32)
        usual = float(self.network.anchors[:, WIDTH].max())
        centers, labels = self.network.nodes[:, :WIDTH].astype(float), self.network.labels
        gap = squared_distances(centers, centers)[labels[:, None] != labels].min()
        self.progress["reach"] = usual + max(2 + usual / 2, gap / 8)  # as far as the boundary

    def _refit(self) -> WindowModel:
        return self._fit(self.page)

    def _fit(self, page: np.ndarray) -> WindowModel:
        shape = self.shape
        reals = shape.windows(page)[1:-1, : shape.parts * shape.count].astype(float, order="C")
        symbols = shape.contents(page[:, LEAD:])[1]
        known = np.column_stack([symbols[1:-1], symbols[2:], symbols[:-2]])
        if np.linalg.cond(np.column_stack([known, np.full(len(known), symbols.std())])) > 30:
            raise NoPreamble("the symbols repeat")
        windows = reals.view(complex) if shape.parts == 2 else reals
        model = fit_windows(windows, known, self.constellation.points)
        if self.code is not None:
            _fit_paths(model, self.code, shape, len(known) * self.constellation.rms**2)
        if shape.num_feedback:
            model.feedback, model.columns = model.columns[2], np.delete(model.columns, 2, 0)
            del model.alphabets[2]
        return model


def _margins(rows: np.ndarray, symbols: np.ndarray) -> tuple[int, int]:
    """How many chips before and after a symbol's period pay their way in a linear detector.

    `rows` go on for one more at each end. The judge is generalized cross-validation.
    """
    count, chips = len(symbols), rows.shape[1]
    steps = sorted({0, (chips + 3) // 4, chips // 2})
    choices = [(b, a) for b in steps for a in steps if 3 * (chips + b + a) < count]
    if len(choices) < 2:
        return 0, 0
    wide = np.column_stack([rows[:-2], rows[1:-1], rows[2:], np.roll(symbols, 1), np.ones(count)])
    gram, links = wide.conj().T @ wide + 1e-6 * np.eye(wide.shape[1]), wide.conj().T @ symbols

    def error(choice: tuple[int, int]) -> float:
        used = np.r_[chips - choice[0] : 2 * chips + choice[1], -2, -1]
        explained = np.vdot(links[used], np.linalg.solve(gram[np.ix_(used, used)], links[used]))
        left = (np.vdot(symbols, symbols) - explained).real / (count - len(used)) ** 2
        return left / _WORTH_WIDENING ** (4 * sum(choice) / chips)

    return min(choices, key=error)


def _fit_paths(model: WindowModel, code: np.ndarray, shape: WindowShape, energy: float) -> None:
    """Explain the user's signature by a few echoes of the code, which leaves less of its error.

    It stays as it is if they cannot. `energy` is that of the symbols to which it was fitted.
    """
    chips, parts = len(code), shape.parts
    # For each arrival: the chip of the code at each place in the window, for the wanted symbol, the
    # next and the last.
    arrivals = np.arange(-chips // 2, shape.count - chips // 2)[:, None, None]
    places = np.arange(shape.count)[::-1] - arrivals - chips * np.array([[0], [1], [-1]])
    echoes = np.where((places >= 0) & (places < chips), code[places % chips], 0)
    echoes = real_columns(echoes.reshape(len(echoes), -1), parts).reshape(len(echoes), parts, 3, -1)
    whitener = np.linalg.inv(np.linalg.cholesky(model.covariance / energy)).T
    atoms = (echoes @ whitener).reshape(len(echoes), parts, -1)
    target = (model.columns[:3, 0] @ whitener).ravel()

    chosen: list[int] = []
    left, unexplained = target, atoms
    for _ in range(_MAX_PATHS):
        gains = ((unexplained @ left) ** 2 / ((unexplained**2).sum(2) + 1e-9)).sum(1)
        if chosen and gains.max() < _PATH_EVIDENCE + 2 * parts:
            break
        chosen.append(int(gains.argmax()))
        basis = np.linalg.qr(atoms[chosen].reshape(-1, len(target)).T)[0]
        left, unexplained = target - basis @ (target @ basis), atoms - atoms @ basis @ basis.T
    if left @ left > 1.5 * len(left) + 20:
        return
    paths = np.linalg.lstsq(atoms[chosen].reshape(-1, len(target)).T, target, rcond=None)[0]
    signatures = np.tensordot(paths, echoes[chosen].reshape(len(paths), 3, -1), 1)
    model.columns[:3] = real_columns(signatures.view(complex) if parts == 2 else signatures, parts)
