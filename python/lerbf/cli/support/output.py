"""Progress bars, tables and pictures."""

from __future__ import annotations

import argparse
import csv
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from lerbf import checks
from lerbf.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = Mapping[str, Iterable[Any]]


def progress(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A tqdm bar that shows only on a terminal, and clears itself."""
    return tqdm(items, disable=None, leave=False, dynamic_ncols=True, **options)


def refuse_overwriting(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raise before any work is done if an output is an input, another output, or unwritable."""
    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        for path in taken:
            if output.resolve() == path.resolve() or (
                output.exists() and path.exists() and output.samefile(path)
            ):
                raise ValueError(f"writing {output} would overwrite {path}: choose another name")
        if output.is_dir() or not os.access(output.resolve().parent, os.W_OK):
            cause = "it is a folder" if output.is_dir() else "its folder is missing or read-only"
            raise OSError(f"cannot write {output}: {cause}")
        taken.append(output)


def three_outputs(
    options: argparse.Namespace, inputs: Iterable[Path | None], samples: str, report: str
) -> tuple[Path, Path, Path]:
    """Where a recording's samples, report and plot go, with these endings unless they are named."""
    samples_path = options.output or Path(f"{options.recording.stem}-{samples}.npy")
    report_path = options.report or samples_path.with_name(f"{samples_path.stem}-{report}.csv")
    plot_path = options.plot or samples_path.with_suffix(".png")
    refuse_overwriting(inputs, [samples_path, report_path, plot_path])
    check_picture_format(plot_path)
    return samples_path, report_path, plot_path


def print_table(columns: Columns) -> None:
    """Print the first column flush left and the rest flush right. Floats get three digits."""
    aligned = []
    for index, (title, values) in enumerate(columns.items()):
        cells = [title, *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values)]
        pad, width = str.rjust if index else str.ljust, max(map(len, cells))
        aligned.append([pad(cell, width) for cell in cells])
    for row in zip(*aligned, strict=True):
        print("  ".join(row).rstrip())


@contextmanager
def writing_csv(path: Path) -> Iterator[Callable[[Iterable[Any]], object]]:
    """Give a function that appends a row."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(_inert, row))


def save_csv(path: Path, columns: Columns) -> None:
    """Write columns, which may differ in length."""
    with writing_csv(path) as append:
        for row in (columns, *itertools.zip_longest(*columns.values())):
            append(row)


def _inert(cell: Any) -> Any:
    """Spreadsheets run text that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r](?![\d.]+$)", cell)
    return f"'{cell}" if is_formula else cell


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as from `pyplot.subplots`, with no display and no global state."""
    from matplotlib.figure import Figure

    figure = Figure(size or (1.4 + 5 * columns, 0.8 + 3.8 * rows), dpi=110, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def plain(text: object) -> str:
    """A user's text for a label, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(path: Path, figure: Figure) -> None:
    """Write a picture in the format of the path's suffix, or as PNG."""
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:] or "png")


def check_picture_format(path: Path) -> None:
    """Raise before any work is done if `save_figure` would."""
    checks.choice(f"the suffix of {path}", path.suffix[1:] or "png", ("png", "svg", "pdf", "jpg"))
