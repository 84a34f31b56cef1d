"""What a window is made of, and which of its states deserve a center."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

BINARY = np.array([-1.0, 1.0])
_NOISE_FLOOR = 1e-4  # of the wanted symbol's energy: narrower centers would gain nothing
_TIE = 0.1  # more than the errors of a fit make of equal overlaps
_HARMLESS = 0.1  # of the noise: a symbol that adds less is not worth more centers
_INDIRECT = 0.25  # how much it counts to blur a chosen symbol, which itself blurs the wanted one
_FAINT = 0.3  # noise deviations: a direction with less signal than this is dropped
_FULL_DIMENSIONS = 12  # up to here a window is kept whole, so the centers can follow any drift


class Curve(NamedTuple):
    """What a curved channel adds to each sample of a window, by the symbols that reach it."""

    table: np.ndarray  # an axis for each tap, and the last for the parts
    symbols: np.ndarray  # (samples, taps): their indices in the model, or -1 if fed back

    def given(self, picks: dict[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For these points of some symbols: each real's mean, and the variance that is left."""
        means, variances = [], []
        for symbols in self.symbols:
            unknown = tuple(tap for tap, symbol in enumerate(symbols) if symbol not in picks)
            known = tuple(picks[symbol] for symbol in symbols if symbol in picks)
            mean = self.table.mean(unknown)[known]
            means.append(np.broadcast_to(mean, (len(picks[0]), mean.shape[-1])))
            variances.append(self.table.var(unknown).reshape(-1, mean.shape[-1]).mean(0))
        return np.hstack(means), np.hstack(variances)


@dataclass
class WindowModel:
    """window = offset + sum over i of symbol[i] @ columns[i] + fed back @ feedback + noise.

    All of it is real: a complex sample or symbol is a pair. The symbols are independent, each a row
    of its alphabet, and the first is the one wanted.
    """

    offset: np.ndarray  # (W,)
    columns: np.ndarray  # (symbols, parts, W)
    alphabets: list[np.ndarray]  # each (points, parts)
    feedback: np.ndarray  # (reals fed back, W)
    covariance: np.ndarray  # (W, W), of the noise
    is_oversampled: bool = False
    curve: Curve | None = None

    def interference(self) -> np.ndarray:
        """The covariance of all but the wanted symbol."""
        others = self.factors()[1:].reshape(-1, len(self.offset))
        return self.covariance + others.T @ others

    def factors(self) -> np.ndarray:
        """Like `columns`, for symbols whose parts are uncorrelated and have a variance of one."""
        centered = [alphabet - alphabet.mean(0) for alphabet in self.alphabets]
        powers, axes = np.linalg.eigh([part.T @ part / len(part) for part in centered])
        return (axes * np.sqrt(powers.clip(0))[:, None]).transpose(0, 2, 1) @ self.columns

    def centering(self) -> np.ndarray:
        """Takes `[window, fed back, 1]` to the window less its mean and the feedback."""
        means = np.concatenate([alphabet.mean(0) for alphabet in self.alphabets])
        middle = self.offset + means @ self.columns.reshape(len(means), -1)
        return np.column_stack([np.eye(len(middle)), -self.feedback.T, -middle])

    def linear_receiver(self, interference: np.ndarray) -> np.ndarray:
        """Takes `[window, fed back, 1]` to each point's log-likelihood, in Gaussian noise."""
        signals = (self.alphabets[0] - self.alphabets[0].mean(0)) @ self.columns[0]
        floor = _NOISE_FLOOR * np.mean(signals**2) * len(interference) * np.eye(len(interference))
        filters = signals @ np.linalg.inv(interference + floor)
        receiver = filters @ self.centering()
        receiver[:, -1] -= (filters * signals).sum(1) / 2
        return receiver

    def draw(self, count: int, projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Simulate projected windows, with the index of the wanted symbol in each."""
        rng, linear = np.random.default_rng(0), projection[:, : len(self.offset)]
        picks = [rng.integers(len(alphabet), size=count) for alphabet in self.alphabets]
        bends, covariance = self.bend(dict(enumerate(picks)), self.covariance)
        spread = np.linalg.cholesky(linear @ covariance @ linear.T + 1e-9 * np.eye(len(linear)))
        windows = unit_noise(count, len(linear)) @ spread.T
        windows += (self.offset + bends) @ linear.T + projection[:, -1]
        for columns, alphabet, picked in zip(self.columns, self.alphabets, picks, strict=True):
            windows += (alphabet @ columns @ linear.T).take(picked, 0)
        return windows, picks[0]

    def bend(
        self, picks: dict[int, np.ndarray], noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What any curve adds for these points of some symbols, and `noise` with the rest of it."""
        if self.curve is None:
            return np.zeros(len(noise)), noise
        means, variances = self.curve.given(picks)
        return means, noise + np.diag(variances)


class States(NamedTuple):
    """Where `projection @ [window, fed back, 1]` clusters. About each, it has unit covariance."""

    projection: np.ndarray
    centers: np.ndarray
    labels: np.ndarray  # the index of the wanted symbol
    symbols: np.ndarray  # the parts of all the symbols that make each state


@functools.lru_cache(2)
def unit_noise(count: int, dims: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((count, dims))


def real_columns(columns: np.ndarray, parts: int) -> np.ndarray:
    """Rows that symbols multiply, as (symbols, parts, reals) for the symbols' parts to multiply."""
    if parts == 1:
        return columns.real[:, None]
    return np.ascontiguousarray(np.stack([columns, 1j * columns], 1)).view(float)


def real_alphabet(points: np.ndarray, parts: int) -> np.ndarray:
    return np.column_stack([points.real, points.imag])[:, :parts]


def place_states(model: WindowModel, enough: int, most: int, second_best: bool = False) -> States:
    """Enumerate the symbols that disturb most, until there are `enough` states, or at `most`.

    The other symbols count as noise. With none enumerated, this is the linear MMSE receiver.
    For the `second_best` states, the symbol that would be enumerated last is passed over.
    """
    alphabets = [alphabet - alphabet.mean(0) for alphabet in model.alphabets]
    factors, size = model.factors(), len(model.offset)
    noise = model.covariance + _NOISE_FLOOR * np.sum(factors[0] ** 2) * np.eye(size)
    sizes = np.array([len(alphabet) for alphabet in alphabets])
    chosen = _choose_symbols(factors, noise, sizes, enough, most)
    if second_best and len(chosen) > 1:
        sizes[chosen[-1]] = most
        chosen = _choose_symbols(factors, noise, sizes, enough, most)

    picks = np.indices([len(alphabets[i]) for i in chosen]).reshape(len(chosen), -1)
    bends, noise = model.bend(dict(zip(chosen, picks, strict=True)), noise)
    ignored = np.delete(factors, chosen, 0).reshape(-1, size)
    linear = np.linalg.inv(np.linalg.cholesky(noise + ignored.T @ ignored))
    if size > _FULL_DIMENSIONS:
        kept = _with_motions(factors[chosen], model.is_oversampled)
        _, strengths, basis = np.linalg.svd(kept @ linear.T, full_matrices=False)
        linear = basis[strengths >= min(_FAINT, strengths[0] / 4)] @ linear
    symbols = np.hstack([alphabets[i][row] for i, row in zip(chosen, picks, strict=True)])
    centers = (symbols @ model.columns[chosen].reshape(-1, size) + bends) @ linear.T
    return States(linear @ model.centering(), centers, picks[0], symbols)


def _with_motions(factors: np.ndarray, is_oversampled: bool) -> np.ndarray:
    """Their directions, and those in which errors of phase and timing move them, as rows."""
    _, parts, size = factors.shape
    signals = factors.reshape(-1, size).view(complex if parts == 2 else float)
    motions = [signals, 1j * signals][:parts]
    if is_oversampled:
        motions.append(np.gradient(signals[:parts], axis=1))
    return np.vstack(motions).view(float)


def _choose_symbols(
    factors: np.ndarray, noise: np.ndarray, sizes: np.ndarray, enough: int, most: int
) -> list[int]:
    """One by one, whichever symbol overlaps most with the wanted one and those chosen."""
    count, parts, size = factors.shape
    flat = factors.reshape(-1, size)
    gram = (flat @ np.linalg.solve(noise, flat.T)).reshape(count, parts, count, parts)
    energies = np.einsum("ipip->i", gram)
    # In noise variances, what each symbol (columns) adds along the direction of each other (rows).
    overlaps = (gram**2).sum((1, 3)) / (energies[:, None] + 1)
    # The symbols on both sides of the wanted one often tie, and the stronger then harms more.
    chosen, states, harm = [0], sizes[0], overlaps[0] * (1 + _TIE * energies / energies.max())
    while states < enough:
        harm[chosen] = harm[states * sizes > most] = 0
        best = int(harm.argmax())
        if harm[best] < _HARMLESS:
            break
        chosen.append(best)
        states *= sizes[best]
        harm += _INDIRECT * min(overlaps[0, best] / energies[0] * 8, 1) * overlaps[best]
    return chosen
