"""Where GNU Radio Companion looks for blocks, and where this install put them."""

from __future__ import annotations

import inspect
import os
import sysconfig
from pathlib import Path
from typing import Any

import lerbf
from lerbf.blocks import require_gnuradio

_BLOCKS = "share/gnuradio/grc/blocks"


def _has_blocks(folder: Path) -> bool:
    return any(folder.glob("lerbf_*.block.yml"))


def blocks_folder() -> Path:
    """Below the prefix that holds the package, or for an editable install the environment's."""
    prefixes = [*Path(lerbf.__file__).parents, Path(sysconfig.get_path("data"))]
    checkout = Path(lerbf.__file__).parents[2] / "grc"
    for folder in (checkout, *(prefix / _BLOCKS for prefix in prefixes)):
        if _has_blocks(folder):
            return folder
    raise FileNotFoundError(f"no lerbf_*.block.yml in {prefixes[-1] / _BLOCKS}: reinstall lerbf")


def examples_folder() -> Path:
    folder = blocks_folder()
    return (
        folder.with_name("examples")
        if folder.name == "grc"
        else folder.parents[1] / "examples/lerbf"
    )


def environment() -> dict[str, str]:
    """This process's environment, with the blocks on the Companion's path."""
    folders = filter(None, [str(blocks_folder()), os.environ.get("GRC_BLOCKS_PATH")])
    return {**os.environ, "GRC_BLOCKS_PATH": os.pathsep.join(folders)}


def settings() -> dict[str, Any]:
    """What the Companion gives its `Platform`. Only later releases of 3.10 take the prefix."""
    require_gnuradio()
    from gnuradio import gr
    from gnuradio.grc.core.Config import Config

    known = {"version": gr.version(), "prefs": gr.prefs(), "install_prefix": gr.prefix()}
    return {name: known[name] for name in inspect.signature(Config).parameters if name in known}


def found_unaided() -> bool:
    """Whether a Companion that `lerbf grc` did not start has the blocks on its path."""
    from gnuradio.grc.core.Config import Config

    return any(_has_blocks(Path(folder)) for folder in Config(**settings()).block_paths)
