"""Finding one user among others who are unknown: the carrier, and the chips to look at."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lerbf.kernels.cell import LAGS
from lerbf.receivers.cdma.preambles import Preambles
from lerbf.receivers.cdma.signature_fit import carrier_rotor, open_front_end, search_carrier
from lerbf.receivers.detector import NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.samples import SampleBuffer

_EVIDENCE = 14  # nats by which the chips must explain the symbols better than chance


@dataclass
class UserWindow:
    """received[k] holds the symbol period that says most about symbols[k].

    The chips are conditioned, with the carrier taken out. `front` reads on from the row after the
    last, which is the payload's first, and can be moved back to read wider windows.
    """

    front: FrontEnd
    received: np.ndarray
    symbols: np.ndarray  # with a mean energy of one


def acquire_user(samples: SampleBuffer, tag: int, preamble: Preambles) -> UserWindow:
    """Find the one user of `preamble` near `tag`, or raise `NoPreamble`."""
    symbols, chips = preamble.symbols[0], preamble.chips
    front = open_front_end(samples, tag, preamble)
    received = front.read(samples, len(symbols) + LAGS)
    # Whitening keeps a far stronger user from hiding this one.
    whitened = received @ _whitener(received)
    frequency = search_carrier(whitened[LAGS - 1 : len(symbols)], preamble.regressors)
    stream = (received * carrier_rotor(received.shape, frequency)).ravel()

    def windows(offset: int) -> np.ndarray:
        return stream[offset:][: len(symbols) * chips].reshape(-1, chips)

    def score(offset: int) -> float:
        return _explained(windows(offset), symbols)

    step = max(chips // 4, 1)
    offset = max(range(0, (LAGS - 1) * chips + 1, step), key=score)
    while (step := (step + 1) // 2 if step > 1 else 0) > 0:
        offset = max((offset, max(offset - step, 0), offset + step), key=score)
    if score(offset) < _EVIDENCE:
        raise NoPreamble("the samples at the tag do not match training_sequence")
    if np.iscomplexobj(received):
        frequency += _residual_carrier(windows(offset), symbols)

    front.state["sample"] += offset
    front.take_out(0, frequency)
    received = front.read(samples, len(symbols))
    front.move(len(symbols))
    return UserWindow(front, received, symbols)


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


def _residual_carrier(windows: np.ndarray, symbols: np.ndarray) -> float:
    """A Gauss-Newton step on the turn that is left in a linear filter's output."""
    whitened = windows @ _whitener(windows)
    output = whitened @ (whitened.conj().T @ symbols)
    slope = (np.arange(len(symbols)) - (len(symbols) - 1) / 2) * symbols
    unabsorbed = np.vdot(slope, slope).real - (np.abs(whitened.conj().T @ slope) ** 2).sum()
    step = np.vdot(slope, output).imag / (unabsorbed + 1e-9)
    return float(np.clip(step, -1 / len(symbols), 1 / len(symbols)))
