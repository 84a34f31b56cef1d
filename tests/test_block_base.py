import gc
import time
import weakref

import numpy as np
import pmt
import pytest
from gnuradio import blocks, gr

from flowgraphs import run_block, run_to_end, tag, vector_source
from lerbf.blocks.base import Block


class Thin(Block):
    def __init__(self, decimation=1, fail=False):
        super().__init__([np.float32], [np.float32], decimation=decimation)
        self.step, self.fail, self.calls = decimation, fail, []
        self.accept_commands({"note": self.note})

    def note(self, *arguments):
        self.calls.append(arguments)

    def process(self, inputs, outputs):
        if self.fail:
            raise RuntimeError("broken {on purpose}")
        outputs[0][:] = inputs[0][:: self.step]
        for found in self.read_tags(len(inputs[0])):
            self.write_tag(found._replace(position=found.position // self.step))


@pytest.mark.parametrize(("decimation", "chunk"), [(1, None), (3, None), (3, 7)])
def test_every_sample_and_tag_comes_through(decimation, chunk):
    samples = np.arange(3000 if chunk else 300_003, dtype=np.float32)
    got = run_block(Thin(decimation), samples, tags=[tag(0, "a"), tag(2999, "b")], chunk=chunk)
    np.testing.assert_array_equal(got.data[0], samples[::decimation])
    assert got.tags[0] == [(0, "a", True), (2999 // decimation, "b", True)]


def test_an_exception_ends_the_graph_and_is_kept():
    graph, block = gr.top_block(), Thin(fail=True)
    graph.connect(vector_source([1.0], repeat=True), block, blocks.null_sink(4))
    run_to_end(graph)
    assert "on purpose" in str(block.error)


def wrapped(block):
    hierarchy = gr.hier_block2("wrapped", gr.io_signature(1, 1, 4), gr.io_signature(1, 1, 4))
    hierarchy.connect(hierarchy, block, hierarchy)
    return hierarchy


@pytest.mark.parametrize("wrap", [lambda block: block, wrapped, lambda b: wrapped(wrapped(b))])
def test_a_block_lives_exactly_as_long_as_its_graph(wrap):
    graph, block, sink = gr.top_block(), Thin(), blocks.vector_sink_f()
    graph.connect(vector_source([1.0, 2.0]), wrap(block), sink)
    alive = weakref.ref(block)
    del block
    gc.collect()
    run_to_end(graph)
    assert sink.data() == [1.0, 2.0]
    del graph
    gc.collect()
    assert alive() is None


def test_bad_messages_are_dropped_and_good_ones_obeyed():
    graph, block = gr.top_block(), Thin()
    graph.connect(vector_source(np.zeros(1000)), block, blocks.null_sink(4))
    for message in (
        pmt.from_long(3),
        pmt.intern("unknown"),
        pmt.make_u8vector(4, 0),
        pmt.intern("note"),
        pmt.cons(pmt.intern("note"), pmt.from_double(0.5)),
        pmt.to_pmt({"note": "text"}),
    ):
        block.to_basic_block()._post(pmt.intern("command"), message)
    run_to_end(graph)
    assert block.calls == [(), (0.5,), ("text",)]


def test_tags_stay_on_their_samples_after_a_reconfiguration():
    class Watcher(Thin):
        def process(self, inputs, outputs):
            self.calls += [inputs[0][found.position] for found in self.read_tags(len(inputs[0]))]

    graph, block = gr.top_block(), Watcher()
    graph.connect(vector_source(np.arange(4001.0), [tag(7, "a")], True), block, blocks.null_sink(4))
    graph.start()
    for _ in range(3):
        graph.lock()
        graph.unlock()
        seen, deadline = len(block.calls), time.monotonic() + 20
        while len(block.calls) < seen + 200 and time.monotonic() < deadline:
            time.sleep(0.01)
    graph.stop()
    graph.wait()
    assert len(block.calls) >= 600 and set(block.calls) == {7}
