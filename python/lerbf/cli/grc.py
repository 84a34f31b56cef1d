"""Open GNU Radio Companion with the blocks loaded.

It runs under this Python, and so do the flowgraphs that it starts.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

from lerbf.blocks import require_gnuradio
from lerbf.cli.support import companion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "flowgraphs", nargs="*", type=Path, metavar="FLOWGRAPH", help=".grc files to open"
    )


def run(options: argparse.Namespace) -> None:
    require_gnuradio()
    from gnuradio import gr

    folders = os.pathsep.join([str(Path(gr.prefix(), "bin")), *os.get_exec_path()])
    program = shutil.which("gnuradio-companion", path=folders)
    if program is None:
        raise FileNotFoundError("gnuradio-companion is not installed (in conda: gnuradio-grc)")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise OSError("the Companion needs a display, and DISPLAY is not set")
    flowgraphs = [str(path.resolve(strict=True)) for path in options.flowgraphs]
    os.execve(sys.executable, [sys.executable, program, *flowgraphs], companion.environment())
