"""The preamble detector beside the stock correlator, on a burst every 20,000 symbols."""

import numpy as np

import lerbf
from lerbf.receivers.preamble_detector import PreambleDetector
from timing import CHUNKS, Case, array, flowgraph


def stock_correlator(preamble, sps):
    from gnuradio import digital

    return digital.corr_est_cc(preamble.repeat(sps), sps, 0, 0.9, digital.THRESHOLD_ABSOLUTE)


def link_cases(types, length, sps):
    rng = np.random.default_rng(length)
    symbols = rng.choice(lerbf.named_points("qpsk" if types == "cc" else "bpsk"), 20_000)
    preamble, clean = symbols[1000 : 1000 + length], symbols.repeat(sps)
    samples = np.tile(clean + rng.normal(0, 0.2, len(clean)), 5)
    samples = samples.astype(np.complex64 if types == "cc" else np.float32)
    size = f"{types}, {length} symbols, sps {sps}"
    for chunk in CHUNKS:
        yield Case(
            f"PreambleDetector {size}", "array", chunk=chunk,
            ours=array(lambda: PreambleDetector(preamble, sps).process, samples, chunk=chunk),
        )  # fmt: skip
    block = getattr(lerbf, f"preamble_detector_{types}")
    yield Case(
        f"preamble_detector_{size}", "block", target=2,
        ours=flowgraph(lambda: block(preamble, sps=sps), samples),
        peer=flowgraph(lambda: stock_correlator(preamble, sps), samples.astype(np.complex64)),
        peer_name="corr_est_cc",
    )  # fmt: skip


def cases():
    for link in [("ff", 128, 1), ("cc", 32, 1), ("cc", 128, 1), ("cc", 128, 4), ("cc", 2048, 2)]:
        yield from link_cases(*link)
