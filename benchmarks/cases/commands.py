"""The `lerbf` commands, start-up included."""

import tempfile
from pathlib import Path

import numpy as np

import lerbf
from timing import Case, python

SAMPLES = 20_000_000

# What a user of the stock blocks would write. They are told where the preamble is.
STOCK_EQUALIZE = """
import sys, numpy as np
from gnuradio import blocks, gr
from lerbf import named_points
from lerbf.cli.support.stock import TAG, stock_equalizer
recording, preamble, symbols = sys.argv[1:]
graph = gr.top_block()
graph.connect(
    blocks.file_source(8, recording), blocks.stream_to_tagged_stream(8, 1, 2**31 - 1, TAG),
    stock_equalizer(named_points("qpsk"), np.load(preamble), 6, 4), blocks.file_sink(8, symbols),
)
graph.run()
"""

_folder = tempfile.TemporaryDirectory()
FOLDER = Path(_folder.name)


def command(line, *paths, items=1):
    return python("-m", "lerbf", *line.split(), *paths, items=items)


def write_recordings():
    preamble = lerbf.random_preamble("qpsk", 256)
    np.save(FOLDER / "preamble.npy", preamble)
    source = lerbf.BurstSource("qpsk", preamble)
    channel = lerbf.Channel([0.8, 0.3 - 0.4j, 0.2j], 17, constellation="qpsk")
    channel.process(source.generate(SAMPLES).samples).tofile(FOLDER / "long.cf32")
    np.fromfile(FOLDER / "long.cf32", np.complex64, 10_000).tofile(FOLDER / "short.cf32")
    lerbf.SignalSource("ar4").generate(SAMPLES).tofile(FOLDER / "series.f32")


def cases():
    import_numpy = python("-c", "import numpy")
    allowance = {"peer": lambda: 1 / (1 / import_numpy() + 0.3), "peer_name": "NumPy + 0.3 s"}
    yield Case("import lerbf", "command", python("-c", "import lerbf"), target=1, **allowance)
    yield Case("lerbf --help", "command", command("--help"), target=1, **allowance)
    yield Case("lerbf info", "command", command("info"))
    yield Case("lerbf demo", "command", command("demo -o", FOLDER / "demo.png"))

    def sweep(receiver):
        link = "--constellation qpsk --channel proakis_b --training 1000 --snr 10:16:2"
        return command(f"sweep {receiver} {link} --errors 1e9 -o", FOLDER / "sweep.csv")

    stock = sweep("stock:num_feedback=4")
    yield Case("lerbf sweep, 40 million bits", "command", sweep("rbf"), stock, "stock in it", 2)
    write_recordings()
    for name, length, target in (("short", 10_000, None), ("long", SAMPLES, 2)):
        paths = FOLDER / f"{name}.cf32", FOLDER / "preamble.npy", FOLDER / "symbols.cf32"
        ours = command("equalize", paths[0], "-p", paths[1], "-o", paths[2])
        stock = python("-c", STOCK_EQUALIZE, *paths)
        yield Case(
            f"lerbf equalize, {length:,} samples", "command", ours, stock, "stock DFE", target
        )
    ours = command("predict", FOLDER / "series.f32", "-o", FOLDER / "predictions.npy")
    yield Case(f"lerbf predict, {SAMPLES:,} samples", "command", ours)
    ours = command("reproduce all --quick -o", FOLDER)
    yield Case("lerbf reproduce all --quick", "command", ours, lambda: 1 / 120, "two minutes", 1)
