"""A preamble from a file."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

import numpy as np

from lerbf import checks
from lerbf.testbed.recordings import open_recording, sample_type_of
from lerbf.testbed.text_series import read_numbers

MAX_SYMBOLS = 1 << 20


def read_preamble(path: str | os.PathLike[str], sample_type: str | None = None) -> np.ndarray:
    """The values in any kind of recording, or in text: a list, a column, I and Q, or 0110..."""
    path = Path(path)
    if path.suffix.lower() in ("", ".dat", ".json"):
        sample_type = sample_type or "text"
    if sample_type_of(path, sample_type) != "text":
        values = next(open_recording(path, sample_type).chunks(MAX_SYMBOLS + 1))
    elif bits := _bit_string(path):
        values = np.array([*map(int, bits)])
    else:
        numbers = read_numbers(path, wrapped=True)
        values = np.fromiter(itertools.islice(numbers, MAX_SYMBOLS + 1), complex)
    if len(values) > MAX_SYMBOLS:
        raise ValueError(f"{path} has over {MAX_SYMBOLS:,} values, too many for a preamble")
    return checks.finite_array(f"the preamble in {path}", values)


def _bit_string(path: Path) -> str:
    """The digits of a file that ends in runs of 0 and 1, below any lines with words."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(4 * MAX_SYMBOLS).splitlines()
    body = " ".join(itertools.dropwhile(re.compile(r"[A-Za-z#]").search, lines))
    is_bits = re.fullmatch(r"[01\s_]+", body) and re.search(r"[01]{4}", body)
    return re.sub("[^01]", "", body) if is_bits else ""
