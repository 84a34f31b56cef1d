"""Wrong bursts under a good status, on random hard links: hard_links.py [COUNT [FIRST_SEED]]

A burst is vouched for from its training up to the first status that is not locked. It is wrong if
that stretch has over three times the errors that its statuses own up to, and `GRACE` more.

A jump that lands on the constellation's own points leaves a valid signal, which only pilots or a
code could tell from the one sent. So jumps here land in the middle half between two such turns.
"""

import sys
from collections import Counter
from itertools import pairwise

import numpy as np
from scipy.signal import resample_poly

import lerbf
from lerbf.receivers.burst import LOST
from random_links import EQUALIZERS, THRESHOLDS

SYMBOLS, TRAINING, GAP = 6000, 128, 200
FINE = 16  # samples for each, between which a straight line is good to -55 dB
USABLE = 0.01  # of the symbols, that may be wrong
GRACE = 64  # symbols that it may take to notice a mishap
SETTINGS = {"acquire": True, "payload_length": SYMBOLS - TRAINING, "status_interval": 256}
MISHAPS = ("none", "dropout", "dropped samples", "gain step", "fade", "impulses", "phase jump")


def noise(rng, count):
    return rng.normal(size=2 * count).view(complex) / 2**0.5


def suffer(rng, mishap, signal, sps, symmetry):
    at, length = (int(rng.uniform(*span) * sps) for span in ((600, 4000), (3, 900)))
    if mishap == "dropout":
        signal[at : at + length] = 0
    elif mishap == "dropped samples":
        signal = np.delete(signal, slice(at, at + length))
    elif mishap == "gain step":
        signal[at:] *= 10 ** (rng.uniform(-6, 12) / 20)
    elif mishap == "fade":  # through a null, so that the phase turns over
        signal *= np.tanh((at - np.arange(len(signal))) / length) + 0.03j
    elif mishap == "impulses":
        signal += 5 * noise(rng, len(signal)) * (rng.random(len(signal)) < 0.01 / sps)
    if mishap in ("phase jump", "dropped samples"):
        signal[at:] *= np.exp(2j * np.pi * (rng.integers(8) + rng.uniform(0.25, 0.75)) / symmetry)
    return signal


def hard_link(seed):
    rng = np.random.default_rng(seed)
    name, mishap = rng.choice(list(THRESHOLDS)), rng.choice(MISHAPS)
    sps = int(rng.choice([1, 2, 4]))
    taps = np.zeros(3 * sps + 1, complex)
    taps[0] = 1
    np.add.at(taps, rng.integers(0, len(taps), 2), rng.uniform(0, 0.6) * noise(rng, 2))
    ppm = (sps > 1) * rng.choice([-1, 1]) * 10 ** rng.uniform(1, 4.3)
    walk, snr_db = 10 ** rng.uniform(-2, 0.5), THRESHOLDS[name] + rng.uniform(-5, 10)

    bursts = lerbf.BurstSource(name, sps=sps, dtype=complex, seed=seed).generate(SYMBOLS)
    signal = np.convolve(np.pad(bursts.samples, GAP * sps), taps)
    signal /= bursts.samples.std() * np.linalg.norm(taps)
    if sps > 1:
        fine = resample_poly(signal, FINE, 1, window=("kaiser", 8))
        places = np.arange(0, len(fine), FINE * (1 + ppm * 1e-6))
        signal = np.interp(places, np.arange(len(fine)), fine)
    signal = suffer(rng, mishap, signal, sps, lerbf.Constellation(name).symmetry)
    times = np.arange(len(signal)) / sps
    turns = rng.uniform(-0.2, 0.2) * times + rng.choice([0, 1e-6]) * times**2
    jitter = np.radians(walk) / sps**0.5 * rng.normal(size=len(signal)).cumsum()
    signal *= np.exp(1j * (2 * np.pi * turns + jitter))
    samples = signal + (sps * 10 ** (-snr_db / 10)) ** 0.5 * noise(rng, len(signal))
    description = (
        f"seed {seed}: {name}, {sps} sps, {snr_db:.0f} dB, {ppm:.0f} ppm, "
        f"{walk:.2f} degrees a symbol, {mishap}"
    )
    return description, name, sps, bursts.symbols[:SYMBOLS], samples


def verdict(kind, name, sps, sent, samples):
    """What became of the burst, its errors, and those that the statuses own up to."""
    receiver = kind(name, sent[:TRAINING], sps, **SETTINGS)
    head, tail = receiver.process(samples), receiver.flush()
    symbols = np.concatenate([head.symbols, tail.symbols])
    statuses = [status for status in head.statuses + tail.statuses if status.event != "rejected"]
    if not statuses:
        return "not found", 0, 0
    last = next((k for k, status in enumerate(statuses) if not status.locked), len(statuses) - 1)
    first, closing, told = statuses[0].item, statuses[last], statuses[: last + 1]
    payload = sent[TRAINING:][: closing.item - first]
    nearest = receiver.constellation.nearest
    errors = int(np.sum(nearest(symbols[first:][: len(payload)]) != nearest(payload)))
    owned = sum(
        (status.item - earlier.item) * (earlier if status.reason == LOST else status).error_rate
        for earlier, status in pairwise(told)
    )
    if errors > 3 * owned + GRACE:
        return "wrong under a good status", errors, owned
    if closing.locked:
        return "good", errors, owned
    rest = nearest(symbols[first:][: SYMBOLS - TRAINING])
    is_usable = np.mean(rest != nearest(sent[TRAINING:][: len(rest)])) < USABLE
    return "usable but doubted" if is_usable else "bad and reported so", errors, owned


def main(count=500, first_seed=0):
    verdicts = {label: Counter() for label in EQUALIZERS}
    for seed in range(first_seed, first_seed + count):
        description, *link = hard_link(seed)
        for label, kind in EQUALIZERS.items():
            outcome, errors, owned = verdict(kind, *link)
            verdicts[label][outcome] += 1
            if outcome.startswith("wrong"):
                print(f"{label}: {errors} errors, {owned:.0f} reported: {description}")
    for label, counts in verdicts.items():
        print(f"{label}: " + ", ".join(f"{number} {key}" for key, number in sorted(counts.items())))
    return any(key.startswith("wrong") for counts in verdicts.values() for key in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
