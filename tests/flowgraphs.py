"""Running blocks in real flowgraphs."""

import threading

import numpy as np
import pmt
from gnuradio import blocks, gr


def tag(offset, key, value=pmt.PMT_T):
    return gr.python_to_tag((int(offset), pmt.intern(key), value, pmt.PMT_F))


def vector_source(samples, tags=(), repeat=False):
    make = blocks.vector_source_c if np.iscomplexobj(samples) else blocks.vector_source_f
    return make(np.asarray(samples).tolist(), repeat, 1, list(tags))


def run_to_end(graph, seconds=60):
    """Run the graph, and fail instead of hanging."""
    graph.start()
    waiter = threading.Thread(target=graph.wait, daemon=True)
    waiter.start()
    waiter.join(seconds)
    hung = waiter.is_alive()
    graph.stop()
    assert not hung, "the flowgraph hung"


class Outputs:
    """What came out of a block: `data[port]`, `tags[port]` as (offset, key, value), `messages`."""

    def __init__(self, sinks, shapes, debug):
        self.data = [
            np.array(sink.data(), shape.base).reshape(-1, *shape.shape)
            for sink, shape in zip(sinks, shapes, strict=True)
        ]
        self.tags = [
            sorted(
                ((tag.offset, str(tag.key), pmt.to_python(tag.value)) for tag in sink.tags()),
                key=lambda found: found[:2],
            )
            for sink in sinks
        ]
        self.messages = [pmt.to_python(debug.get_message(k)) for k in range(debug.num_messages())]


def run_block(block, *inputs, tags=(), chunk=None, messages=None):
    """Feed arrays to a block, with `tags` on the first, and collect its port `messages` too."""
    graph, debug = gr.top_block(), blocks.message_debug()
    if chunk:
        block.set_max_noutput_items(chunk)
    for port, samples in enumerate(inputs):
        graph.connect(vector_source(samples, () if port else tags), (block, port))
    shapes = list(block.out_sig())
    makers = {"c": blocks.vector_sink_c, "f": blocks.vector_sink_f, "u": blocks.vector_sink_b}
    sinks = [makers[shape.base.kind](int(np.prod(shape.shape))) for shape in shapes]
    for port, sink in enumerate(sinks):
        graph.connect((block, port), sink)
    if messages:
        graph.msg_connect(block, messages, debug, "store")
    run_to_end(graph)
    assert block.error is None
    return Outputs(sinks, shapes, debug)
