"""Keeping a Python block alive for as long as a flowgraph holds it.

GNU Radio keeps only a borrowed pointer to a Python block, so dropping the last reference to a
connected one is a segfault. `connect` tells a block nothing about the graph, but it does call
`to_basic_block`, and the graph is then on the stack.
"""

from __future__ import annotations

import inspect
from typing import Any

from gnuradio import gr


def tie_to_connecting_graph(member: Any) -> None:
    """Let the graph whose `connect` or `msg_connect` is running hold a reference to `member`."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == gr.hier_block2.__module__:
            graph = frame.f_locals.get("self")
            if graph is not None and graph is not member:
                _members(graph)[id(member)] = member
                return
        frame = frame.f_back


def _members(graph: Any) -> dict[int, Any]:
    if "_lerbf_members" not in vars(graph):
        graph._lerbf_members = {}
        if not isinstance(graph, gr.top_block):
            _tie_when_connected(graph)
    return graph._lerbf_members


def _tie_when_connected(hierarchy: Any) -> None:
    """A hierarchical block can be dropped too, and would take its members with it."""
    to_basic_block = hierarchy.to_basic_block

    def tie_and_convert() -> Any:
        tie_to_connecting_graph(hierarchy)
        return to_basic_block()

    hierarchy.to_basic_block = tie_and_convert
