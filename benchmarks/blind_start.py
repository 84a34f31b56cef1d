"""The blind start beside GNU Radio's CMA on random links: blind_start.py [COUNT [FIRST_SEED]]

The CMA is tuned in hindsight, and spared the gain, DC, carrier and clock errors. Both sides are
given their best delay and phase, and are scored from the 2,000th symbol on.
"""

import itertools
import sys

import numpy as np
from gnuradio import digital
from scipy.signal import correlate

import stock
from random_links import random_link, report

SYMBOLS = 22_000


def aligned_error_rate(link, output, piece):
    """The phase is set anew for each `piece` symbols, as a perfect carrier loop would set it."""
    sent, output = link.sent, np.nan_to_num(output).clip(-1e3, 1e3).astype(complex)
    delay = np.abs(correlate(output, sent)[len(sent) - 1 :][:400]).argmax()
    output = np.resize(output[delay:], len(sent)).reshape(-1, piece)
    turns = np.angle((sent.reshape(-1, piece) * output.conj()).sum(1, keepdims=True))
    return stock.symbol_error_rate(link.points, (output * np.exp(1j * turns)).ravel(), sent)


def blind_error_rate(equalizer_type, link):
    equalizer = equalizer_type(link.points, [], link.sps)
    output = np.r_[equalizer.process(link.received).symbols, equalizer.flush().symbols]
    return aligned_error_rate(link, output, SYMBOLS)


def cma_error_rate(link):
    slicer = digital.constellation_calcdist(list(map(complex, link.points)), [], 1, 1).base()
    samples, rates = (link.clean / link.clean.std()).astype(complex), []
    for taps, step in itertools.product([7, 15, 25], [0.0005, 0.002, 0.006]):
        rule = digital.adaptive_algorithm_cma(slicer, step / link.sps, 1).base()
        block = digital.linear_equalizer(taps * link.sps, link.sps, rule, True, [], "")
        # GNU Radio starts with all taps at one; a single tap is the start that a CMA wants.
        block.set_taps(np.eye(1, taps * link.sps, taps * link.sps // 2, complex)[0].tolist())
        rates.append(aligned_error_rate(link, stock.run(block, samples), 500))
    return [min(rates)] * 2


def main(count=60, first_seed=0):
    seeds = range(first_seed, first_seed + count)
    links = [random_link(seed, ("bpsk", "qpsk", "8psk"), SYMBOLS, extra_db=1) for seed in seeds]
    report(links, [cma_error_rate(link) for link in links], blind_error_rate)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
