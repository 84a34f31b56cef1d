"""The CDMA detector and transmitter. The detector's peer is one LMS equalizer for each user."""

import functools
import sys
from pathlib import Path

import numpy as np

import lerbf
from lerbf.detect.cdma import gold_codes
from lerbf.testbed.cdma_transmitter import CdmaTransmitter
from peers import liquid_eqlms, stock_equalizer
from timing import CHUNKS, LARGE, TAG, Case, array, flowgraph

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from cells import Cell

SIZES = [(3, 8), (16, 16), (24, 31), (64, 256)]


@functools.cache
def cell(users, chips, types):
    name, length = "qpsk" if types == "cc" else "bpsk", max(LARGE // chips, 8192)
    return Cell(users, chips, 12, name, length, is_complex=types == "cc", seed=users)


def shared_by(users, job):
    return lambda: job() / users


def detector_cases(users, chips, types, chunk):
    link = cell(users, chips, types)
    preambles, samples, starts = link.sent[:256].T, link.samples, [link.tag]
    block, target = getattr(lerbf, f"cdma_detector_{types}"), 2 if chunk == LARGE else None
    size = f"{types}, {users} users, {chips} chips"
    yield Case(
        f"CdmaDetector {size}", "array", chunk=chunk, target=target,
        ours=array(lambda: link.detector().process, samples, chunk=chunk, starts=starts),
        peer=shared_by(users, liquid_eqlms(chips, samples[: 400 * chips], chips)),
        peer_name="liquid eqlms for each user",
    )  # fmt: skip
    if chunk == LARGE:
        stock = flowgraph(
            lambda: stock_equalizer(link.points, preambles[0], chips, sps=chips, rule="nlms"),
            samples.astype(np.complex64),
            starts=starts,
        )
        ours = flowgraph(lambda: block(link.points, preambles, TAG, chips), samples, starts=starts)
        yield Case(
            f"cdma_detector_{size}", "block", target=target,
            ours=ours,
            peer=shared_by(users, stock), peer_name="stock equalizer for each user",
        )  # fmt: skip


def transmitter_cases(users):
    from gnuradio import filter

    codes = gold_codes(31)[:users]
    symbols = cell(users, 31, "cc").sent.astype(np.complex64)
    for chunk in CHUNKS:
        yield Case(
            f"CdmaTransmitter cc, {users} users, 31 chips", "array", chunk=chunk,
            ours=array(lambda: CdmaTransmitter(codes).process, symbols, chunk=chunk),
        )  # fmt: skip
    stock = flowgraph(lambda: filter.interp_fir_filter_ccf(31, codes[0]), symbols[:, 0])
    yield Case(
        f"cdma_transmitter_cc, {users} users, 31 chips", "block", target=2,
        ours=flowgraph(lambda: lerbf.cdma_transmitter_cc(codes), symbols),
        peer=shared_by(users, stock), peer_name="interpolating filter for each user",
    )  # fmt: skip


def cases():
    for types in ("ff", "cc"):
        for users, chips in SIZES:
            yield from detector_cases(users, chips, types, LARGE)
        yield from detector_cases(3, 8, types, min(CHUNKS))
    for users in (3, 24):
        yield from transmitter_cases(users)
