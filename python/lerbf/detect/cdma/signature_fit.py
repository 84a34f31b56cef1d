"""Fitting every user's signature to the preambles, with the carrier, DC and noise.

A signature is what one symbol adds to the chips: the code through that user's channel. It lies
somewhere in `LAGS` symbol periods. Fitting all of those chips would waste most of the preamble, so
the fit takes turns at choosing the unknowns that matter and solving for those alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lerbf.detect.cdma.preambles import Preambles
from lerbf.detect.cdma.unknowns import Chips, Paths
from lerbf.kernels.cell import LAGS
from lerbf.kernels.estimate import NOISE_FLOOR, energy
from lerbf.sync.band import Band
from lerbf.sync.carrier import Periodogram
from lerbf.sync.samples import SampleBuffer
from lerbf.sync.tuner import NoPreamble, Tuner, turning

MAX_CARRIER = 8e-3  # cycles a symbol
_ROUNDS, _ITERATIONS = 12, 30
_USUAL_CARRIER = 2 * np.pi * 1e-3
_SEGMENT, _SEARCHED = 8, 256  # symbols of one carrier phase, and of the whole coarse search
# What a fit must explain beyond chance, in nats.
_LEAST_EVIDENCE, _DEVIATIONS = 20, 6  # each leaves chance about one in 1e9
_ROUGHNESS = 0.25  # of chance's share, since the dimensions are only estimated
_CHOICE_COST, _CHOICES_A_PATH = 3, 3  # a delay picked from 20 gains that much by chance


@dataclass
class SignatureFit:
    """received[k] = noise + the sum of signatures[user, lag] symbols[user, k - lag].

    A signature is zero outside `spans[user]`, a range of its flattened chips. That range is empty
    for a user whose preamble was not heard.
    """

    signatures: np.ndarray
    spans: np.ndarray
    residual: np.ndarray
    noise: float  # its variance in one chip
    dc: complex
    frequency: float  # radians a symbol, with a phase of zero at received[0]
    unknowns: int


def open_tuner(samples: SampleBuffer, tag: int, preambles: Preambles) -> Tuner:
    """A tuner at the first fitted symbol, early enough for a tag on the latest user."""
    band = Band(preambles.chips, 0, MAX_CARRIER, resamples=False)
    tuner = Tuner(band, tag + preambles.skipped * preambles.chips, -len(preambles))
    tuner.shift(-1)
    tuner.level(samples, len(preambles))
    return tuner


def search_carrier(received: np.ndarray, regressors: np.ndarray) -> float:
    """The frequency at which these rows of chips correlate best with the known symbols."""
    segments = min(len(received), _SEARCHED) // _SEGMENT
    if not np.iscomplexobj(received) or segments < 2:
        return 0.0
    rows, known = (
        values[-segments * _SEGMENT :].reshape(segments, _SEGMENT, -1).astype(np.complex64)
        for values in (received, regressors - regressors.mean(0))
    )
    sums = (known.conj().transpose(0, 2, 1) @ rows).reshape(segments, -1)
    # A factor of their Gram matrix has the same periodogram in far fewer rows.
    powers, axes = np.linalg.eigh(sums @ sums.conj().T)
    products = (axes * np.sqrt(powers.clip(0))).T
    return math.tau * Periodogram(products, MAX_CARRIER * _SEGMENT, 1).peak()[0] / _SEGMENT


def fit_signatures(received: np.ndarray, preambles: Preambles) -> SignatureFit:
    """Fit tuned chips, one row for each of the fitted symbols."""
    regressors, chips, codes = preambles.regressors, preambles.chips, preambles.codes
    model = Chips(chips) if codes is None else Paths(codes)
    rows = len(regressors)
    frequency = search_carrier(received[LAGS - 1 :], regressors)
    values = np.zeros((len(preambles.symbols), LAGS * chips), received.dtype)
    active = np.zeros(values.shape, bool)
    rotor = turning(received.shape, frequency)[LAGS - 1 :]
    residual = received[LAGS - 1 :] * rotor
    noise, dc, settled = energy(residual) / residual.size + NOISE_FLOOR, 0j, False
    for _ in range(_ROUNDS):
        estimates = values + model.match(regressors.conj().T @ residual) / rows
        scores = np.abs(estimates) ** 2 * (rows / noise)
        chosen = model.choose(scores, active)
        if settled and (chosen != active).sum() <= active.sum() // 100:
            break
        active, noise_before = chosen, noise
        rotor = turning(received.shape, frequency)[LAGS - 1 :]
        observed = received[LAGS - 1 :] * rotor
        values = _solve(preambles, model, observed, rotor, values * active, active, noise)
        fitted = regressors @ model.expand(values)
        dc = np.vdot(rotor, observed - fitted) / rotor.size
        residual = observed - fitted - dc * rotor
        spare = max(1 - active.sum() / residual.size, 0.1)
        noise = energy(residual) / (spare * residual.size) + NOISE_FLOOR
        settled, fit_frequency = noise > 0.8 * noise_before, frequency
        if np.iscomplexobj(received):
            step = _carrier_step(fitted, residual, spare, noise, frequency)
            frequency += step
            settled &= step**2 * rows**2 * energy(fitted) < 0.1 * noise * residual.size
            settled &= abs(step) * rows < 0.05

    heard = model.heard(np.abs(values) ** 2 * (rows / noise), active)
    spans = model.spans(active) * heard[:, None]
    signatures = model.expand(values).reshape(len(spans), -1)
    places = np.arange(LAGS * chips)
    signatures *= (spans[:, :1] <= places) & (places < spans[:, 1:])
    signatures = signatures.reshape(-1, LAGS, chips)
    unknowns = int(active.sum())
    return SignatureFit(signatures, spans, residual, noise, dc, fit_frequency, unknowns)


def acquire_users(
    samples: SampleBuffer, tag: int, preambles: Preambles
) -> tuple[Tuner, SignatureFit]:
    """Fit the preambles near `tag`. The tuner is left at the payload's first symbol."""
    tuner = open_tuner(samples, tag, preambles)
    received = tuner.read(samples, 0, len(preambles))
    fit = fit_signatures(received, preambles)
    if not (fit.spans.any() and _beats_chance(fit, received, preambles)):
        raise NoPreamble("the samples at the tag do not match training_sequence")
    tuner.state["dc"] += fit.dc / tuner.gain
    tuner.retune(fit.frequency / math.tau)
    tuner.move(len(preambles))
    return tuner, fit


def _solve(
    preambles: Preambles,
    model: Chips | Paths,
    observed: np.ndarray,
    rotor: np.ndarray,
    values: np.ndarray,
    active: np.ndarray,
    noise: float,
) -> np.ndarray:
    """Least squares on the active unknowns, by conjugate gradients, with DC projected out."""
    adjoint, rows = preambles.regressors.conj().T, len(observed)
    like_dc = model.match(adjoint @ rotor) * active

    def normal(direction: np.ndarray) -> np.ndarray:
        product = model.match(preambles.gram @ model.expand(direction)) * active
        return product - like_dc * (np.vdot(like_dc, direction) / rotor.size)

    wanted = model.match(adjoint @ observed) * active
    gradient = wanted - like_dc * (np.vdot(rotor, observed) / rotor.size) - normal(values)
    direction, size = gradient, energy(gradient)
    enough = 1e-3 * noise * rows * active.sum()  # far below what the noise alone would leave
    for _ in range(_ITERATIONS):
        if size <= enough:
            break
        change = normal(direction)
        step = size / max(np.vdot(direction, change).real, 1e-6 * rows * size)
        values, gradient = values + step * direction, gradient - step * change
        size, size_before = energy(gradient), size
        direction = gradient + size / size_before * direction
    return values


def _carrier_step(
    fitted: np.ndarray, residual: np.ndarray, spare: float, noise: float, frequency: float
) -> float:
    """A Gauss-Newton step. A prior keeps a short preamble from making an offset up."""
    rows = len(fitted)
    slope = (np.arange(rows)[:, None] - (rows - 1) / 2) * fitted
    prior = noise / (2 * _USUAL_CARRIER**2)
    # The signatures absorb part of any turn, which leaves only the spare part to be seen.
    step = (np.vdot(slope, residual).imag - prior * frequency) / (spare * energy(slope) + prior)
    return float(np.clip(step, -1 / rows, 1 / rows))


def _beats_chance(fit: SignatureFit, received: np.ndarray, preambles: Preambles) -> bool:
    """Whether the fit explains more than it could of chips that hold other symbols."""
    rows, chips = fit.residual.shape
    # A few strong users fill only a few of the dimensions, and so leave more to chance.
    covariance = fit.residual.conj().T @ fit.residual + NOISE_FLOOR * rows * np.eye(chips)
    spread = energy(covariance) / np.trace(covariance).real ** 2 - 1 / rows
    dimensions = 1 / max(spread, 1 / chips)
    halves = 1 if np.iscomplexobj(received) else 0.5
    power = energy(received[LAGS - 1 :]) / fit.residual.size
    evidence = halves * (rows * dimensions) * np.log(power / fit.noise)
    chance = fit.unknowns * dimensions / chips
    chosen = len(fit.spans) if preambles.codes is None else _CHOICES_A_PATH * fit.unknowns
    scatter = _DEVIATIONS * (halves * chance) ** 0.5 + _ROUGHNESS * chance
    return bool(evidence > _LEAST_EVIDENCE + scatter + _CHOICE_COST * chosen)
