"""The peers that several benchmarks share."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from lerbf.cli.support.stock import stock_equalizer
from timing import Job, Unavailable, calls

__all__ = ["liquid_eqlms", "stock_equalizer"]


@functools.cache
def _liquid():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("liquid_loop.c"), f"{folder}/loop.so"
        build = ["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lliquid"]
        try:
            subprocess.run(build, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise Unavailable("needs a C compiler and libliquid-dev") from None
        return ctypes.CDLL(library)


def liquid_eqlms(num_taps, samples, sps=1) -> Job:
    """liquid-dsp's `eqlms`, real or complex as `samples` is, adapting in a bare C loop."""

    def job():
        is_complex = np.iscomplexobj(samples)
        loop = _liquid().loop_cccf if is_complex else _liquid().loop_rrrf
        given = np.ascontiguousarray(samples, np.complex64 if is_complex else np.float32)
        wanted = np.sign(given[sps - 1 :: sps])
        output = np.empty_like(wanted)
        arguments = ctypes.c_long(len(wanted)), given.ctypes, wanted.ctypes, output.ctypes
        return calls(lambda: loop(num_taps, sps, *arguments), len(given))()

    return job
