"""Load every block file as the Companion does, and run its `make` and callbacks for each type.

Prints JSON: the ids of the blocks that were made, and what went wrong.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from gnuradio.grc.core.platform import Platform
from PyQt5 import Qt

import lerbf
from lerbf.cli.support import companion

application = Qt.QApplication([])
platform = Platform(**companion.settings())
platform.build_library()
PREAMBLE = str(lerbf.random_preamble("bpsk", 256).tolist())


def make(block_id, sample_type):
    graph = platform.make_flow_graph()
    graph.options_block.params["generate_options"].set_value("qt_gui")
    block = graph.new_block(block_id)
    block.params["id"].set_value("block")
    if sample_type:
        block.params["type"].set_value(sample_type)
    if "training_sequence" in block.params:  # no default could do for it
        block.params["training_sequence"].set_value(PREAMBLE)
    graph.rewrite()
    graph.validate()
    complaints = [text for _, text in block.iter_error_messages() if "not connected" not in text]
    assert not complaints, complaints
    assert block.category[0] == "LERBF" and block.documentation[""]
    owner = SimpleNamespace(top_layout=Qt.QVBoxLayout())
    lines = [block.templates.render("imports"), "self.block = " + block.templates.render("make")]
    exec("\n".join([*lines, *block.get_callbacks()]), {"self": owner})
    for ports, signature in (
        (block.active_sinks, owner.block.input_signature()),
        (block.active_sources, owner.block.output_signature()),
    ):
        streams = [port for port in ports if port.domain == "stream"]
        assert len(streams) == signature.min_streams(), "its ports are not the block's"


made, problems = [], []
for path in sorted(Path(sys.argv[1]).glob("*.block.yml")):
    block_id = path.name.removesuffix(".block.yml")
    try:
        parameters = {data["id"]: data for data in platform.blocks[block_id].parameters_data}
        for sample_type in parameters.get("type", {}).get("options", [None]):
            make(block_id, sample_type)
        made.append(block_id)
    except Exception as error:
        problems.append(f"{block_id}: {error!r}")
print(json.dumps({"made": made, "problems": problems}))
