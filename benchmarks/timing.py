"""The frame of the speed benchmarks, which `speed.py` runs.

Each file in `cases/` has a function `cases()` that yields `Case`s:

    def cases():
        samples = np.random.default_rng(0).standard_normal(1_000_000, np.float32)
        for chunk in CHUNKS:
            yield Case(
                "NgdPredictor, 16 taps", "array", chunk=chunk, target=2,
                ours=array(lambda: lerbf.NgdPredictor(16).process, samples, chunk=chunk),
                peer=liquid_eqlms(16, samples), peer_name="liquid eqlms",
            )

A job is any function that measures once and returns items a second. The helpers here and in
`peers.py` make jobs, and build nothing until the job is called.
"""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lerbf.cli.support.stock import TAG
from lerbf.cli.support.throughput import items_per_second

Job = Callable[[], float]

SMALL, LARGE = CHUNKS = (64, 1_000_000)
SECONDS = 0.25  # of each measurement


class Unavailable(Exception):
    """Raised by a job whose peer is not installed."""


@dataclass(frozen=True)
class Case:
    """`target` is the least ratio of our speed to the peer's, where there is one to meet."""

    name: str
    interface: Literal["array", "block", "command"]
    ours: Job
    peer: Job | None = None
    peer_name: str = ""
    target: float | None = None
    chunk: int | None = None


def calls(function, items=1) -> Job:
    """Call `function()`, which handles `items` items, again and again. Counts processor time."""

    def job():
        function()
        count, batch, began = 0, 1, time.process_time()
        while (spent := time.process_time() - began) < SECONDS:
            for _ in range(batch):
                function()
            count += batch
            batch = count // 8 + 1  # reading this clock costs as much as a small call
        return count * items / spent

    return job


def array(make, *inputs, chunk=LARGE, starts=None) -> Job:
    """Feed the `inputs`, in chunks and in a loop, to the function that `make()` returns.

    With `starts`, that function gets those in each chunk as its last argument.
    """
    size = min(chunk, len(inputs[0]))

    def arguments(first):
        pieces = [samples[first : first + size] for samples in inputs]
        if starts is None:
            return pieces
        return [*pieces, [start - first for start in starts if first <= start < first + size]]

    def job():
        process = make()
        chunks = itertools.cycle([*map(arguments, range(0, len(inputs[0]) - size + 1, size))])
        return calls(lambda: process(*next(chunks)), size)()

    return job


def flowgraph(make, *inputs, chunk=LARGE, starts=()) -> Job:
    """Run the block that `make()` returns between looping sources and null sinks.

    The first input has the tag `TAG` at `starts`. Counts input items, or a source's output items,
    against the wall clock.
    """

    def job():
        import pmt
        from gnuradio import blocks, gr

        graph, block = gr.top_block(), make()
        if chunk < LARGE:
            block.set_max_noutput_items(chunk)
        tags = [gr.python_to_tag((int(at), pmt.intern(TAG), pmt.PMT_T, pmt.PMT_F)) for at in starts]
        sources = {
            "c": blocks.vector_source_c,
            "f": blocks.vector_source_f,
            "u": blocks.vector_source_b,
        }
        for port, samples in enumerate(inputs):
            width, values = int(np.prod(samples.shape[1:])), samples.ravel().tolist()
            source = sources[samples.dtype.kind](values, True, width, [] if port else tags)
            graph.connect(source, (block, port))
        outputs = block.output_signature()
        for port in range(outputs.min_streams()):
            graph.connect((block, port), blocks.null_sink(outputs.sizeof_stream_item(port)))
        return items_per_second(graph, block, 2 * SECONDS)

    return job


def python(*arguments, items=1) -> Job:
    """Run a new Python with these arguments, as in `python("-m", "lerbf", "info")`."""

    def job():
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return items / (time.perf_counter() - began)

    return job
