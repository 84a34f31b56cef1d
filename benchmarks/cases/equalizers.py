"""The equalizers with nothing tuned, beside LMS equalizers of the size that each link needs."""

from functools import partial

import numpy as np

import lerbf
from peers import liquid_eqlms, stock_equalizer
from timing import CHUNKS, LARGE, TAG, Case, array, flowgraph

# Constellation, paths, samples a symbol, Es/N0, and the peer's forward and feedback symbols.
LINKS = {
    "BPSK, 3 paths": ("bpsk", [0.35, 0.85, -0.4], 1, 10, (6, 3)),
    "PAM-4, 12 paths": ("pam4", np.cos(np.arange(12)) * 0.75 ** np.arange(12), 1, 20, (16, 12)),
    "QPSK, 3 paths": ("qpsk", [0.5, 0.75j, -0.4], 1, 15, (6, 3)),
    "QPSK, 3 paths, 2 sps": ("qpsk", [0.7, 0, 0, 0.5j, 0, -0.4], 2, 15, (8, 4)),
    "8-PSK, 2 paths, 8 sps": ("8psk", [0.8, *[0] * 10, 0.5j], 8, 20, (6, 3)),
    "64-QAM, 4 paths, 2 sps": ("64qam", [0.9, 0.2j, 0, 0.3, 0, 0, -0.2j], 2, 29, (10, 6)),
}
KINDS = {
    "sequence": lerbf.SequenceEqualizer,
    "rbf": lerbf.RbfEqualizer,
    "linear": lerbf.LinearEqualizer,
}


def link(name, taps, sps, esn0_db, symbols, payload_length=None):
    """The preamble and the samples, for a stream that can loop."""
    preamble = lerbf.random_preamble(name, 128)
    sent = lerbf.BurstSource(name, preamble, payload_length, sps=sps).generate(symbols).samples
    channel = lerbf.Channel(taps, esn0_db, snr_kind="esn0", constellation=name, sps=sps)
    return preamble, channel.process(sent)


def link_cases(label, name, taps, sps, esn0_db, peer_size):
    preamble, samples = link(name, taps, sps, esn0_db, LARGE // sps)
    points, types = lerbf.named_points(name), "cc" if np.iscomplexobj(samples) else "ff"
    for kind, equalizer_type in KINDS.items():
        forward, feedback = (sum(peer_size), 0) if kind == "linear" else peer_size
        options = {"num_taps": forward * min(sps, 2)} if kind == "linear" else {}
        block_type = getattr(lerbf, f"{kind}_equalizer_{types}")
        block = partial(block_type, points, preamble, TAG, sps, **options)
        stock = partial(stock_equalizer, points, preamble, forward * sps, feedback, sps=sps)
        equalizer = partial(equalizer_type, points, preamble, sps, **options)
        for chunk in CHUNKS:
            target = 2 if chunk == LARGE else None
            yield Case(
                f"{equalizer_type.__name__}, {label}", "array", chunk=chunk, target=target,
                ours=array(lambda make=equalizer: make().process, samples, chunk=chunk, starts=[0]),
                peer=liquid_eqlms(forward * sps + feedback, samples, sps), peer_name="liquid eqlms",
            )  # fmt: skip
            yield Case(
                f"{block_type.__name__}, {label}", "block", chunk=chunk, target=target,
                ours=flowgraph(block, samples, chunk=chunk, starts=[0]),
                peer=flowgraph(stock, samples.astype(np.complex64), chunk=chunk, starts=[0]),
                peer_name="stock LMS",
            )  # fmt: skip


def cases():
    for label, settings in LINKS.items():
        yield from link_cases(label, *settings)
    for sps, label in ((1, "QPSK, 3 paths"), (2, "QPSK, 3 paths, 2 sps")):
        preamble, samples = link(*LINKS[label][:4], 256 * 1024, 1024 - 128)
        starts = range(0, len(samples), 1024 * sps)
        for equalizer_type in KINDS.values():
            equalizer = partial(equalizer_type, "qpsk", preamble, sps)
            yield Case(
                f"{equalizer_type.__name__}, bursts of 1,024, {sps} sps", "array", target=1,
                ours=array(lambda make=equalizer: make().process, samples, starts=starts),
                peer=lambda sps=sps: 1e6 * sps, peer_name="1 MBd",
            )  # fmt: skip
