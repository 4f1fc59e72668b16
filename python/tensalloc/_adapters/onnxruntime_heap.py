"""Returns to the system what loading an ONNX model has left free in malloc's heap.

Loading copies the weights several times, and glibc keeps the pages of the copies that were freed.
The runtime's own arena comes from malloc and so reuses them. Our pool maps its own memory, so
those pages would stay in the process unused.
"""

import ctypes
import os

# A trim visits the whole heap, which is not worth the time after a small model.
_LEAST_GROWTH = 8 << 20

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def resident_bytes() -> int:
    """Return the process's resident memory, or 0 where /proc cannot be read."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError:
        return 0


def release_if_grown_since(resident_before: int) -> None:
    if _malloc_trim and resident_bytes() - resident_before >= _LEAST_GROWTH:
        _malloc_trim(ctypes.c_size_t(0))
