"""The window detector as an equalizer: its window, and its model from a channel fit."""

from __future__ import annotations

import numpy as np

from lerbf.receivers.channel_fit import MARGIN, ChannelFit, fit_channel
from lerbf.receivers.constellation import Constellation
from lerbf.receivers.detector import NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.network.cochannel import CoChannel, fit_cochannel, flatness
from lerbf.receivers.network.detector import WindowDetector
from lerbf.receivers.network.model import WindowModel, real_alphabet, real_columns
from lerbf.receivers.network.options import NetworkOptions, optional
from lerbf.receivers.network.shape import WindowShape
from lerbf.receivers.preamble import Preamble, lagged
from lerbf.storage import Part

MAX_TAPS, MAX_FEEDBACK, MAX_DELAY = 64, 32, 48
_SUSPICIOUS, _WORTH_A_LOOK = 1.9, -0.5  # of `flatness`
_CONVINCING, _LIKELY = 6.0, 1.5  # of a co-channel fit's evidence
_AMPLE_TRAINING, _SYMBOLS_A_TAP = 512, 64


class WindowSizes(Part):
    """The sizes that were asked for: `num_taps` in samples, the others in symbols."""

    def __init__(
        self, num_taps: int | None, delay: int | None, num_feedback: int | None, sps: int
    ) -> None:
        self.num_taps = optional("num_taps", num_taps, 1, MAX_TAPS * max(sps, 2) // 2)
        self.delay = optional("delay", delay, 0, MAX_DELAY)
        self.num_feedback = optional("num_feedback", num_feedback, 0, MAX_FEEDBACK)
        self.sps = sps

    @property
    def are_defaults(self) -> bool:
        return self.num_taps is None and self.delay is None and self.num_feedback is None


def find_interferer(fit: ChannelFit, constellation: Constellation) -> CoChannel | None:
    """A co-channel interferer that the fit clearly shows. It is quick when there is none."""
    if flatness(fit.residual) < _SUSPICIOUS:
        return None
    found = fit_cochannel(fit, constellation.unit_points)
    return found if found and found.evidence > _CONVINCING else None


class WindowEqualizer(WindowDetector):
    """Takes over from `acquire`, whose preamble is on the scale of `unit_points`."""

    def __init__(
        self,
        front: FrontEnd,
        fit: ChannelFit,
        constellation: Constellation,
        sizes: WindowSizes,
        options: NetworkOptions,
        interferer: CoChannel | None = None,
    ) -> None:
        self.constellation = constellation
        interferer = interferer or self._likely_interferer(fit)
        shape = _choose_shape(fit, sizes, constellation, interferer)
        model = _model(fit, shape, shape.delay, constellation, interferer)
        front.move(shape.delay)
        rows = fit.received[: MARGIN + fit.lag + shape.delay + len(fit.symbols)]
        page = shape.page(rows, fit.symbols * constellation.rms)
        super().__init__(front, constellation, shape, options, page, model)
        is_clear = interferer.evidence > _CONVINCING if interferer else flatness(fit.residual) < 1
        is_long = len(fit.symbols) < _SYMBOLS_A_TAP * len(fit.taps)
        self.is_provisional = (is_long or not is_clear) and not _is_ample(fit)

    def _likely_interferer(self, fit: ChannelFit) -> CoChannel | None:
        # Few symbols may hide an interferer from the quick test.
        if flatness(fit.residual) < (_SUSPICIOUS if _is_ample(fit) else _WORTH_A_LOOK):
            return None
        found = fit_cochannel(fit, self.constellation.unit_points)
        return found if found and found.evidence > _LIKELY else None

    def _refit(self) -> WindowModel:
        rows, decided = self.shape.contents(self.page)
        first = 2 * MARGIN + 32
        rows = rows[first - self.shape.delay - MARGIN :]
        labels = self.constellation.nearest(decided[first : -2 * MARGIN])
        fit = self._fit_decisions(rows, labels)
        corrected = self.constellation.nearest(_corrected(fit) * self.constellation.rms)
        if (corrected != labels).any():
            fit = self._fit_decisions(rows, corrected)
        dc = fit.residual.mean()
        fit.residual -= dc
        delay, interferer = self.shape.delay - fit.lag, self._likely_interferer(fit)
        return _model(fit, self.shape, delay, self.constellation, interferer, dc)

    def _fit_decisions(self, rows: np.ndarray, labels: np.ndarray) -> ChannelFit:
        try:
            preamble = Preamble(self.constellation.unit_points[labels])
        except ValueError:
            raise NoPreamble("the decisions repeat") from None
        return fit_channel(rows, preamble, tracked=True)


def _is_ample(fit: ChannelFit) -> bool:
    return len(fit.symbols) >= _AMPLE_TRAINING


def _corrected(fit: ChannelFit) -> np.ndarray:
    """Each symbol as all its samples show it. A window sees only some, and makes more errors."""
    length = len(fit.taps)
    spans = lagged(np.arange(len(fit.residual)), length)[:, ::-1]
    errors = np.einsum("kip,ip->k", fit.residual[spans], fit.taps.conj())
    errors /= np.vdot(fit.taps, fit.taps).real
    # An error shows in its neighbours too, but less.
    sizes = np.pad(np.abs(errors), length - 1)
    errors *= np.abs(errors) >= lagged(sizes, 2 * length - 1).max(1)
    return fit.symbols + np.pad(errors, length - 1)


def _choose_shape(
    fit: ChannelFit, sizes: WindowSizes, constellation: Constellation, interferer: CoChannel | None
) -> WindowShape:
    """Sizes that were not given: enough to hold all of a symbol, and to feed back all the past."""
    (length, planes), parts = fit.taps.shape, 1 + np.iscomplexobj(fit.received)
    latest = MAX_DELAY - fit.lag
    # What is not fed back has to be seen in the window instead, as does an interferer's past.
    uncancelled = 0 if sizes.num_feedback is None else max(length - 1 - sizes.num_feedback, 0)
    delay = (
        min(length + 1 + uncancelled // 2, latest) if sizes.delay is None else sizes.delay - fit.lag
    )
    count = min(max(delay + 1 + uncancelled + (interferer is not None), 1) * planes, MAX_TAPS)
    if sizes.num_taps is not None:
        count = -(-sizes.num_taps * planes // sizes.sps)
    shape = WindowShape(parts, planes, count, delay, length, 0)
    if sizes.num_taps is not None and sizes.delay is None:
        shape.delay = _best_delay(fit, shape, sizes.num_feedback, latest)
    past = min(max(length + int(shape.ages[-1]) - 1 - shape.delay, 0), MAX_FEEDBACK)
    shape.num_feedback = past if sizes.num_feedback is None else sizes.num_feedback
    return shape


def _best_delay(fit: ChannelFit, shape: WindowShape, num_feedback: int | None, latest: int) -> int:
    """The delay at which a linear equalizer on this window would do best."""
    columns = shape.columns(fit.taps, 0)
    fed_back = MAX_FEEDBACK if num_feedback is None else num_feedback

    def quality(delay: int) -> float:
        others = np.delete(columns, slice(delay, delay + 1 + fed_back), 0)
        covariance = others.T @ others.conj() + fit.noise * np.eye(shape.count)
        return np.vdot(columns[delay], np.linalg.solve(covariance, columns[delay])).real

    return max(range(min(len(columns), latest + 1)), key=quality)


def _model(
    fit: ChannelFit,
    shape: WindowShape,
    delay: int,
    constellation: Constellation,
    interferer: CoChannel | None,
    dc: complex = 0,
) -> WindowModel:
    """For the symbol that begins to arrive `delay` rows before the window's last."""
    points, parts = constellation.unit_points, shape.parts
    last_fed_back = delay + shape.num_feedback
    own = shape.columns(interferer.taps if interferer else fit.taps, last_fed_back)
    if delay < 0 or not own[delay].any():
        raise NoPreamble("the symbol does not reach the window: see delay and num_taps")
    columns = np.vstack([own[delay::-1], own[last_fed_back + 1 :]])
    alphabets = [real_alphabet(points, parts)] * len(columns)
    if interferer:
        others = shape.columns(interferer.interferer, 0)
        columns = np.vstack([columns, others])
        alphabets += [real_alphabet(points - points.mean(), parts)] * len(others)
        covariance = interferer.noise * np.eye(shape.count)
    else:
        covariance = _noise_covariance(fit, shape.count)
    offset = np.full((1, shape.count), dc + (interferer.dc if interferer else 0.0))
    feedback = real_columns(own[delay + 1 : last_fed_back + 1] / constellation.rms, parts)
    return WindowModel(
        real_columns(offset, parts)[0, 0],
        real_columns(columns, parts),
        alphabets,
        feedback.reshape(-1, parts * shape.count),
        real_columns(covariance.T, parts).reshape(parts * shape.count, -1) / parts,
        is_oversampled=shape.planes > 1,
    )


def _noise_covariance(fit: ChannelFit, count: int) -> np.ndarray:
    """Of `count` samples, newest first, with the correlations up to the last that stands out."""
    noise = fit.residual.ravel()
    lags = np.arange(min(count, len(noise) // 4))
    links = np.zeros(count, noise.dtype)
    links[lags] = [np.vdot(noise[: len(noise) - lag], noise[lag:]) for lag in lags]
    links /= links[0].real + 1e-30
    worth = np.cumsum(len(fit.residual) * np.abs(links) ** 2 - 4)
    links[worth.argmax() + 1 :], links[0] = 0, 1
    gaps = np.arange(count) - np.arange(count)[:, None]
    powers, axes = np.linalg.eigh(np.where(gaps >= 0, links[abs(gaps)], links[abs(gaps)].conj()))
    return fit.noise * axes * powers.clip(0.1) @ axes.conj().T
