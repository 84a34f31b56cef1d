"""Saving an adaptive object to one file, and loading it to go on bit for bit.

The file is an uncompressed .npz. Its entry `header` is JSON with the format's version and the tree
of attributes, whose arrays are the other entries. The attribute names of every `Part` are thus the
format: changing one takes a new `VERSION` and a migration in `load`.
"""

from __future__ import annotations

import json
import os
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np

from lerbf.files import replacing

if TYPE_CHECKING:
    from typing_extensions import Self

VERSION = 1
_MAX_BYTES = 256 << 20

_parts: dict[str, type] = {}


class Part:
    """An object that can be stored inside a `Saveable`.

    Its attributes are None, numbers, strings, arrays, other parts, and lists, tuples and dicts of
    those. No two attributes may rely on being one object, or views of one array.
    """

    def __init_subclass__(cls) -> None:
        _parts[cls.__name__] = cls


class Saveable(Part):
    """A part that users save and load."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state to `path`, atomically."""
        arrays: dict[str, Any] = {}
        header = json.dumps({"lerbf": VERSION, "state": _encode(self, arrays)})
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote."""
        with open(path, "rb") as file:
            try:
                arrays = _read_arrays(file)
                header = json.loads(arrays["header"].tobytes())
                version = header["lerbf"]
                loaded = _decode(header["state"], arrays) if version == VERSION else None
            except Exception as error:  # zipfile, NumPy and JSON each fail in many ways
                raise ValueError(f"{path} is damaged, or not a lerbf file: {error}") from error
        if version != VERSION:
            raise ValueError(f"{path} has format version {version}; this lerbf reads {VERSION}")
        if not isinstance(loaded, cls):
            raise ValueError(f"{path} holds a {type(loaded).__name__}, not a {cls.__name__}")
        return loaded


def _read_arrays(file: Any) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
            raise ValueError(f"it unpacks to more than {_MAX_BYTES >> 20} MB")
        if bad_entry := archive.testzip():
            raise ValueError(f"the checksum of {bad_entry} is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as entries:
        return dict(entries)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        name = str(len(arrays))
        arrays[name] = value
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, Part):
        return {"part": type(value).__name__, "attributes": _encode(vars(value), arrays)}
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"complex": parts}:
            return complex(*parts)
        case {"list": items}:
            return [_decode(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
        case {"dict": items}:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case {"part": name, "attributes": attributes}:
            part: Any = object.__new__(_parts[name])
            vars(part).update(_decode(attributes, arrays))
            return part
    return node
