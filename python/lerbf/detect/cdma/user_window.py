"""Finding one user among others who are unknown: the carrier, and the chips to look at."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lerbf.detect.cdma.preambles import Preambles
from lerbf.detect.cdma.signature_fit import MAX_CARRIER, open_tuner, search_carrier
from lerbf.kernels.cell import LAGS
from lerbf.sync.carrier import Periodogram
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import NoPreamble, Tuner, turning

_EVIDENCE = 14  # nats by which the chips must explain the symbols better than chance
_CARRIER_EVIDENCE = 2  # nats


@dataclass
class UserWindow:
    """received[k] holds the symbol period that says most about symbols[k].

    The chips are tuned, with the carrier taken out. `tuner` reads on from the row after the
    last, which is the payload's first, and can be moved back to read wider windows.
    """

    tuner: Tuner
    received: np.ndarray
    symbols: np.ndarray  # with a mean energy of one


def acquire_user(samples: SampleBuffer, tag: int, preamble: Preambles) -> UserWindow:
    """Find the one user of `preamble` near `tag`, or raise `NoPreamble`."""
    symbols, chips = preamble.symbols[0], preamble.chips
    tuner = open_tuner(samples, tag, preamble)
    received = tuner.read(samples, 0, len(symbols) + LAGS)
    # Whitening keeps a far stronger user from hiding this one.
    whitened = received @ _whitener(received)
    frequency = search_carrier(whitened[LAGS - 1 : len(symbols)], preamble.regressors)

    def windows(offset: int, frequency: float) -> np.ndarray:
        rows = received.ravel()[offset:][: len(symbols) * chips].reshape(-1, chips)
        return rows * turning(rows.shape, frequency)

    def score(offset: int) -> float:
        return _explained(windows(offset, frequency), symbols)

    step = max(chips // 4, 1)
    offset = max(range(0, (LAGS - 1) * chips + 1, step), key=score)
    while (step := (step + 1) // 2 if step > 1 else 0) > 0:
        offset = max((offset, max(offset - step, 0), offset + step), key=score)
    if score(offset) < _EVIDENCE:
        raise NoPreamble("the samples at the tag do not match training_sequence")
    if np.iscomplexobj(received):
        frequency = _likeliest_carrier(windows(offset, 0), symbols)

    tuner.postpone(offset)
    tuner.retune(frequency / math.tau)
    received = tuner.read(samples, 0, len(symbols))
    tuner.move(len(symbols))
    return UserWindow(tuner, received, symbols)


def _whitener(rows: np.ndarray) -> np.ndarray:
    """Whitens what stands out of the rows. The fewer they are, the more is left as it is."""
    covariance = rows.conj().T @ rows
    powers, directions = np.linalg.eigh(covariance)
    floor = np.median(powers[-len(rows) :]) * 2 * len(powers) / len(rows) + 1e-6 * len(rows)
    return directions / np.sqrt(np.maximum(powers, 0) + floor)


def _explained(windows: np.ndarray, symbols: np.ndarray) -> float:
    """By how many nats a linear filter makes the symbols better than it would by chance."""
    centered, wanted = windows - windows.mean(0), symbols - symbols.mean()
    whitened = centered @ _whitener(centered)
    weights = (np.abs(whitened) ** 2).sum(0)
    share = (np.abs(wanted.conj() @ whitened) ** 2).sum() / np.vdot(wanted, wanted).real
    # By chance the share is near a beta variate with this mean and these degrees of freedom.
    chance = weights.sum() / len(windows)
    if share <= chance:
        return 0.0
    spread = max((weights**2).sum() / len(windows) - chance**2, 1e-12)
    draws = len(windows) * chance * (1 - chance) / spread
    halves = 1 if np.iscomplexobj(windows) else 0.5
    share = min(share, 1 - 1e-9)
    divergence = chance * np.log(chance / share) + (1 - chance) * np.log((1 - chance) / (1 - share))
    return float(halves * draws * divergence)


def _likeliest_carrier(windows: np.ndarray, symbols: np.ndarray) -> float:
    """The frequency at which a linear filter makes the symbols best, or zero if that does as well.

    A short or noisy preamble would otherwise make up offsets that the loop cannot pull in.
    """
    centered = windows - windows.mean(0)
    products = (centered @ _whitener(centered)).T * symbols.conj() / np.linalg.norm(symbols)
    frequency = Periodogram(products, MAX_CARRIER, 1).peak()[0]
    turns = np.exp(-1j * math.tau * np.outer(np.arange(len(symbols)), [0, frequency]))
    still, turned = (np.abs(products @ turns) ** 2).sum(0)
    spare = max(len(symbols) - windows.shape[1], len(symbols) / 4)
    return math.tau * frequency * bool(spare * (turned - still) > _CARRIER_EVIDENCE * (1 - still))
