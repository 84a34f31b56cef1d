"""The free RBF network: in the equalizer, in the CDMA detector of one user, and by itself."""

import functools

import numpy as np

import lerbf
from lerbf.detect.network import paper_start
from peers import liquid_eqlms, stock_equalizer
from timing import CHUNKS, LARGE, TAG, Case, array, calls, flowgraph

TRAINING, LENGTH = 256, 4 * LARGE
EQUALIZERS = [
    ("bpsk", {"num_taps": 2, "delay": 1, "num_feedback": 0, "num_centers": 6}),
    ("bpsk", {"num_taps": 4, "delay": 2, "num_feedback": 0}),
    ("qpsk", {"num_taps": 3, "delay": 2, "num_feedback": 1, "num_centers": 16}),
    ("16qam", {"num_taps": 8, "num_feedback": 2, "num_centers": 16}),
    ("16qam", {"num_taps": 8, "num_feedback": 2}),
]


def with_noise(signal, deviation):
    kind = np.complex64 if np.iscomplexobj(signal) else np.float32
    noise = np.random.default_rng(2).standard_normal(len(signal.view(float))).view(signal.dtype)
    return (signal + deviation * noise).astype(kind)


@functools.cache
def drifting_link(name):
    """The first of two paths swings through zero and back, twice."""
    points = lerbf.named_points(name)
    sent = np.random.default_rng(1).choice(points, LENGTH)
    first = 0.45 * np.cos(4 * np.pi * np.arange(LENGTH) / LENGTH)
    return points, sent, with_noise(first * sent + 0.89 * np.roll(sent, 1), 0.3 / len(points))


@functools.cache
def downlink(name, users, chips):
    points, rng = lerbf.named_points(name), np.random.default_rng(1)
    sent = rng.choice(points, (2 * LENGTH // chips, users))
    spread = sent @ rng.choice([-1, 1], (users, chips)) / chips**0.5
    return points, sent[:, 0], with_noise(np.convolve(spread.ravel(), [0.8, 0.6, 0.5]), 0.12)


def receiver_cases(kind, block, link, sps, num_taps, options):
    points, sent, samples = link
    types, training = "cc" if np.iscomplexobj(samples) else "ff", sent[:TRAINING]
    size = f"{types}, {len(points)} points, {sps} a symbol"
    size += "".join(f", {name}={value}" for name, value in options.items())
    for chunk in CHUNKS:
        yield Case(
            f"{kind.__name__} {size}", "array", chunk=chunk, target=2 if chunk == LARGE else None,
            ours=array(
                lambda: kind(points, training, sps, **options).process,
                samples, chunk=chunk, starts=[0],
            ),
            peer=liquid_eqlms(num_taps, samples[:100_000], sps), peer_name="liquid eqlms",
        )  # fmt: skip
    make, fed_back = getattr(lerbf, f"{block}_{types}"), options.get("num_feedback", 0)
    yield Case(
        f"{block}_{size}", "block", target=2,
        ours=flowgraph(lambda: make(points, training, TAG, sps, **options), samples, starts=[0]),
        peer=flowgraph(
            lambda: stock_equalizer(points, training, num_taps, fed_back, sps=sps),
            samples[:LARGE].astype(np.complex64), starts=[0],
        ),
        peer_name="stock LMS",
    )  # fmt: skip


def cases():
    for name, options in EQUALIZERS:
        link, taps = drifting_link(name), options["num_taps"]
        yield from receiver_cases(lerbf.RbfEqualizer, "rbf_equalizer", link, 1, taps, options)
    for name, users, chips in (("bpsk", 3, 8), ("qpsk", 8, 32)):
        link = downlink(name, users, chips)
        yield from receiver_cases(lerbf.CdmaDetector, "cdma_detector", link, chips, chips, {})

    _, sent, samples = drifting_link("bpsk")
    windows, symbols = np.column_stack([samples[1:50_001], samples[:50_000]]), sent[:50_000]
    for run in (1, 32):
        network = paper_start(windows, symbols, 6, step=0.01)
        learn = functools.partial(network.learn, windows, symbols, run=run)
        yield Case(f"RbfNetwork.learn, 6 centers, run={run}", "array", calls(learn, len(windows)))
