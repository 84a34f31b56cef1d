"""GNU Radio's stream buffers as arrays."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

_WRITABLE = 0x200
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def view_of(capsule: Any, item: np.dtype, count: int) -> np.ndarray:
    """`count` items at the pointer that the gateway passed. Valid only during that call."""
    memory = _memory_at(_address_in(capsule, None), count * item.itemsize, _WRITABLE)
    return np.ndarray(count, item, memory)
