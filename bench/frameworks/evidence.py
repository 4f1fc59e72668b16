"""Asks an allocator, inside a PyTorch process, whether it served a new tensor."""

import ctypes
import os
import re
from collections.abc import Callable
from ctypes import c_bool, c_int, c_size_t, c_void_p
from pathlib import Path

import torch

from subjects import THP_VARIABLE

SYMBOLS_ONLY = "its symbols only"


class Unproven(Exception):
    """The allocator was not shown to serve PyTorch's tensors."""


class _Mallinfo2(ctypes.Structure):
    _fields_ = (
        ("unused", c_size_t * 4),
        ("hblkhd", c_size_t),
        ("unused_too", c_size_t * 2),
        ("uordblks", c_size_t),
        ("rest", c_size_t * 2),
    )


def prove(path: str) -> str:
    """Returns the name of the evidence that the library at `path` serves tensors."""
    try:
        library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    except OSError:
        raise Unproven(f"{path} is not loaded") from None
    name, serves = _query(library, path)
    for size in (4 << 10, 4 << 20):
        if not serves(size):
            raise Unproven(f"{name} disowns a tensor of {size} bytes")
    if os.environ.get(THP_VARIABLE) == "1" and not _asks_for_huge_pages():
        raise Unproven(f"{THP_VARIABLE} did not make PyTorch ask for huge pages")
    return name


def _asks_for_huge_pages() -> bool:
    tensor = torch.empty(4 << 20, dtype=torch.uint8)
    mappings = re.findall(
        r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$",
        Path("/proc/self/smaps").read_text(errors="replace"),
        re.MULTILINE | re.DOTALL,
    )
    return any(
        int(start, 16) <= tensor.data_ptr() < int(end, 16) and "hg" in flags.split()
        for start, end, flags in mappings
    )


def _query(library: ctypes.CDLL, path: str) -> tuple[str, Callable[[int], bool]]:
    if hasattr(library, "ta_owns"):
        library.ta_host.restype = c_void_p
        library.ta_owns.restype = c_bool
        host = c_void_p(library.ta_host())
        return "ta_owns", _by_address(lambda address: library.ta_owns(host, address))
    if hasattr(library, "mi_is_in_heap_region"):
        library.mi_is_in_heap_region.restype = c_bool
        return "mi_is_in_heap_region", _by_address(library.mi_is_in_heap_region)
    if hasattr(library, "MallocExtension_GetOwnership"):
        ownership = library.MallocExtension_GetOwnership
        ownership.restype = c_int
        return "MallocExtension_GetOwnership", _by_address(lambda address: ownership(address) == 1)
    if hasattr(library, "mallctl"):
        return "mallctl thread.allocated", _by_count(lambda: _jemalloc_bytes(library))
    if Path(path).name.startswith("libc.") and hasattr(library, "mallinfo2"):
        return "mallinfo2", _by_count(lambda: _glibc_bytes(library))
    in_use = ctypes.cast(ctypes.CDLL(None).posix_memalign, c_void_p).value
    own = ctypes.cast(library.posix_memalign, c_void_p).value
    return SYMBOLS_ONLY, lambda _size: in_use == own


def _by_address(owns: Callable[[c_void_p], bool]) -> Callable[[int], bool]:
    def serves(size: int) -> bool:
        tensor = torch.empty(size, dtype=torch.uint8)
        return owns(c_void_p(tensor.data_ptr()))

    return serves


def _by_count(counted_bytes: Callable[[], int]) -> Callable[[int], bool]:
    def serves(size: int) -> bool:
        before = counted_bytes()
        tensor = torch.empty(size, dtype=torch.uint8)
        # Half, since the interpreter allocates and frees a little between the two readings.
        return counted_bytes() - before > tensor.nbytes // 2

    return serves


def _jemalloc_bytes(library: ctypes.CDLL) -> int:
    count = c_size_t()
    size = c_size_t(ctypes.sizeof(count))
    library.mallctl(b"thread.allocated", ctypes.byref(count), ctypes.byref(size), None, c_size_t())
    return count.value


def _glibc_bytes(library: ctypes.CDLL) -> int:
    library.mallinfo2.restype = _Mallinfo2
    statistics = library.mallinfo2()
    return int(statistics.uordblks + statistics.hblkhd)
