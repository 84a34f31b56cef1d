"""The speed of a block in a running flowgraph."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def running(graph: Any) -> Iterator[None]:
    graph.start()
    try:
        yield
    finally:
        graph.stop()
        graph.wait()


def items_per_second(graph: Any, block: Any, seconds: float) -> float:
    """Run a graph that never ends. Counts the block's input items, or a source's output items."""
    count = block.nitems_read if block.input_signature().min_streams() else block.nitems_written

    def next_step() -> tuple[int, float]:
        """The count moves in steps, which for a slow block are far apart."""
        before = count(0)
        while count(0) == before:
            if error := getattr(block, "error", None):
                raise error
            if time.perf_counter() > deadline:
                raise TimeoutError(f"{block.name()} has stopped")
            time.sleep(0.001)
        return count(0), time.perf_counter()

    deadline = time.perf_counter() + seconds + 60
    with running(graph):
        time.sleep(seconds / 4)
        first, began = next_step()
        time.sleep(seconds)
        last, ended = next_step()
    return (last - first) / (ended - began)
