"""Error rates of GNU Radio's own equalizers, with every advantage."""

import itertools

import numpy as np
import pmt
from gnuradio import blocks, gr

import lerbf
from peers import stock_equalizer
from timing import TAG

TRAINING = 2000


def run(block, samples, start=None):
    """The output of a stock block that takes and gives complex samples."""
    marks = [] if start is None else [(start, pmt.intern(TAG), pmt.PMT_T, pmt.PMT_F)]
    tags = [gr.python_to_tag(mark) for mark in marks]
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    graph.connect(blocks.vector_source_c(samples.tolist(), False, 1, tags), block, sink)
    graph.run()
    return np.array(sink.data())


def symbol_error_rate(points, output, sent):
    """After the stock blocks' training, and short of the end. Missing symbols are errors."""
    nearest = lerbf.Constellation(points).nearest
    sent = sent[TRAINING:-200]
    output = np.nan_to_num(output[TRAINING:][: len(sent)])
    return 1 - np.sum(nearest(output) == nearest(sent[: len(output)])) / len(sent)


def tuned_error_rates(points, sent, samples, sps, peak):
    """The best of 9 linear settings, and of 18 more with feedback. Symbol 0 is at `peak`."""
    samples = (samples / samples.std()).astype(complex)
    rates = []
    for (forward, feedback, delay), step in itertools.product(
        [
            (9, 0, 4),
            (21, 0, 10),
            (21, 0, 14),
            (4, 3, 2),
            (6, 6, 3),
            (6, 6, 4),
            (10, 6, 6),
            (10, 6, 8),
            (14, 10, 10),
        ],
        [0.003, 0.008, 0.02],
    ):
        block = stock_equalizer(
            points, sent[:TRAINING], forward * sps, feedback, sps=sps, step=step / sps
        )
        first = peak // sps + delay
        rates.append(symbol_error_rate(points, run(block, samples, first * sps)[first:], sent))
    return min(rates[:9]), min(rates)
