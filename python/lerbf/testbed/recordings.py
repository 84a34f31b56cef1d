"""Reading recordings in bounded memory, whatever their size."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lerbf import checks
from lerbf.testbed.text_series import read_numbers

_REAL_TYPES = {"f32": "<f4", "f64": "<f8", "s32": "<i4", "s16": "<i2", "s8": "i1", "u8": "u1"}
RAW_TYPES = (*(f"c{name}" for name in _REAL_TYPES), *_REAL_TYPES)
SAMPLE_TYPES = ("sigmf", "wav", "npy", "text", *RAW_TYPES)
_OTHER_NAMES = {
    "sigmf-meta": "sigmf", "sigmf-data": "sigmf", "wave": "wav", "csv": "text", "tsv": "text",
    "txt": "text", "cfile": "cf32", "fc32": "cf32", "complex": "cf32", "sc16": "cs16",
    "sc8": "cs8", "ci16": "cs16", "ci8": "cs8", "i32": "s32", "i16": "s16", "i8": "s8",
}  # fmt: skip
CHUNK = 1 << 18


@dataclass(frozen=True)
class Recording:
    """A series of `length` samples in `files`. `read(first, count)` gives some of them.

    Samples are float32 or complex64, in the file's own units; WAV's full scale is 1.
    """

    files: tuple[Path, ...]
    length: int
    is_complex: bool
    read: Callable[[int, int], np.ndarray]
    sample_rate: float | None = None

    def chunks(self, size: int = CHUNK) -> Iterator[np.ndarray]:
        for first in range(0, self.length, size):
            yield self.read(first, min(size, self.length - first))


def sample_type_of(path: Path, given: str | None = None) -> str:
    """One of `SAMPLE_TYPES`: the given one, or that of the file's suffix."""
    name = (given or path.suffix[1:]).lower()
    name = _OTHER_NAMES.get(name, name)
    if name not in SAMPLE_TYPES:
        cause = f"unknown sample type {given!r}" if given else f"{path} has no known sample type"
        raise ValueError(f"{cause}: the types, and suffixes, are {', '.join(SAMPLE_TYPES)}")
    return name


def open_recording(
    path: str | os.PathLike[str], sample_type: str | None = None, column: str | None = None
) -> Recording:
    """Open SigMF, WAV (mono or IQ), .npy, text or raw samples. `column` picks one from text."""
    path = Path(path)
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    if size == 0:
        raise ValueError(f"{path} is empty")
    kind = sample_type_of(path, sample_type)
    if kind == "text":
        recording = _open_text(path, column)
    elif column is not None:
        raise ValueError(f"only text has columns to choose from, and {path} is {kind}")
    elif kind in RAW_TYPES:
        part = np.dtype(_REAL_TYPES[kind.removeprefix("c")])
        recording = _open_raw(path, part, kind.startswith("c"), 0, size)
    else:
        recording = {"sigmf": _open_sigmf, "wav": _open_wav, "npy": _open_npy}[kind](path)
    if recording.length == 0:
        raise ValueError(f"{path} is empty: it holds no samples")
    return recording


def _as_stream(parts: np.ndarray, is_complex: bool) -> np.ndarray:
    """Samples from real values, or from I and Q in turn."""
    values = checks.stream("samples", parts.ravel(), np.float32)
    if is_complex and parts.dtype.kind == "u":
        values -= np.iinfo(parts.dtype).max / 2
    return values.view(np.complex64) if is_complex else values


def _open_raw(path: Path, part: np.dtype, is_complex: bool, offset: int, size: int) -> Recording:
    parts = 2 if is_complex else 1
    width = parts * part.itemsize
    if size % width or offset + size > path.stat().st_size:
        cause = f"inside a sample of {width} bytes" if size % width else "before its last sample"
        raise ValueError(f"{path} is truncated, or of another sample type: it ends {cause}")

    def read(first: int, count: int) -> np.ndarray:
        values = np.fromfile(path, part, count * parts, offset=offset + first * width)
        return _as_stream(values, is_complex)

    return Recording((path,), size // width, is_complex, read)


def _open_npy(path: Path) -> Recording:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is truncated, or not a .npy file of numbers: {error}") from None
    shape, dtype = array.squeeze().shape, array.dtype
    is_pairs = len(shape) == 2 and 2 in shape and dtype.kind != "c"
    if dtype.kind not in "biufc" or not (len(shape) < 2 or is_pairs):
        raise ValueError(f"{path} must hold one series, or I and Q, not {dtype} of shape {shape}")
    if dtype.kind == "c":
        return _open_raw(path, array.real.dtype, True, array.offset, array.nbytes)
    values = _open_raw(path, dtype, False, array.offset, array.nbytes)
    if not is_pairs:
        return values
    if (shape[1] == 2) == array.flags.c_contiguous:
        return _open_raw(path, dtype, True, array.offset, array.nbytes)
    length = array.size // 2  # all of I, then all of Q

    def read(first: int, count: int) -> np.ndarray:
        parts = [values.read(first, count), values.read(length + first, count)]
        return _as_stream(np.column_stack(parts), True)

    return Recording((path,), length, True, read)


def _open_wav(path: Path) -> Recording:
    import soundfile

    try:
        about = soundfile.info(path)
    except soundfile.SoundFileError as error:
        raise ValueError(f"{path} is truncated, or not a WAV file: {error}") from None
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", about.extra_info, re.MULTILINE)
    # A tool that writes to a pipe declares about 2 or 4 GiB, since it cannot know.
    if sizes and int(sizes[2]) < int(sizes[1]) < 0x7FFF0000:
        raise ValueError(f"{path} is truncated: it has {sizes[2]} of its {sizes[1]} bytes")
    if about.channels > 2:
        raise ValueError(f"{path} has {about.channels} channels: only mono and IQ are read")

    def read(first: int, count: int) -> np.ndarray:
        values, _ = soundfile.read(path, count, first, dtype="float32")
        return _as_stream(values, about.channels == 2)

    return Recording((path,), about.frames, about.channels == 2, read, about.samplerate)


def _open_sigmf(path: Path) -> Recording:
    from sigmf import sigmffile

    try:
        # sigmf only warns of data that ends inside a sample or an annotation.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Data source")
            dataset = sigmffile.fromfile(str(path))
        fields = dataset.get_global_info()
        layout = sigmffile.dtype_info(fields.get("core:datatype"))
    except Exception as error:  # sigmf, tarfile, JSON and NumPy each fail in many ways
        raise ValueError(f"{path} is truncated, or not valid SigMF: {error}") from None
    if dataset.data_file is None:
        raise ValueError(f"{path} has no .sigmf-data file beside it")
    has_gaps = any(capture.get("core:header_bytes") for capture in dataset.get_captures()[1:])
    if fields.get("core:num_channels", 1) != 1 or has_gaps:
        raise ValueError(f"{path} must have one channel, and no headers between its captures")
    data, size = dataset.data_file, dataset.sample_count * layout["sample_size"]
    raw = _open_raw(
        data, layout["component_dtype"], layout["is_complex"], dataset.data_offset, size
    )
    files = (path, data, path.with_suffix(".sigmf-meta"))
    return replace(raw, files=files, sample_rate=fields.get("core:sample_rate"))


def _open_text(path: Path, column: str | None) -> Recording:
    """Parse it once, into a nameless file."""
    spool, length, is_complex = tempfile.TemporaryFile(), 0, False  # noqa: SIM115
    numbers = read_numbers(path, column)
    while len(values := np.fromiter(itertools.islice(numbers, CHUNK), complex)):
        spool.write(checks.stream("samples", values, np.complex64).tobytes())
        length, is_complex = length + len(values), is_complex or bool(values.imag.any())

    def read(first: int, count: int) -> np.ndarray:
        spool.seek(8 * first)
        values = np.fromfile(spool, np.complex64, count)
        return values if is_complex else values.real.copy()

    return Recording((path,), length, is_complex, read)
