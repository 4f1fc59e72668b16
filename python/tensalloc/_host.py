"""Statistics and options of the host allocator."""

import math
import numbers
import os
from typing import Literal, TypedDict, get_args

from tensalloc import (
    _guard,  # noqa: F401 (it reports at exit)
    _native,
)

HugePages = Literal["on", "off", "dense"]

_HUGE_PAGES: tuple[HugePages, ...] = get_args(HugePages)  # in the order of ta_huge_pages
_NO_CAP = 2**64 - 1

_huge_pages_were_chosen = False


class Stats(TypedDict):
    live_bytes: int
    idle_bytes: int
    reserved_bytes: int


class Options(TypedDict):
    decay_seconds: float
    max_idle: int | float
    huge_pages: HugePages
    limit: int | float
    guard: bool
    numa: str


def stats() -> Stats:
    """Return the bytes in live buffers, kept idle for reuse, and reserved as address space."""
    live, idle, reserved = _native.stats()
    return {"live_bytes": live, "idle_bytes": idle, "reserved_bytes": reserved}


def trim() -> None:
    """Give idle memory back now, that of the GPUs in use too. Live buffers are untouched."""
    _native.trim()


def configure(
    *,
    decay_seconds: float | None = None,
    max_idle: int | float | str | None = None,
    huge_pages: HugePages | None = None,
    limit: int | float | str | None = None,
    guard: bool | None = None,
    numa: str | int | None = None,
) -> Options:
    """Change the options that are given, and return all that are then in force.

    decay_seconds: idle memory goes back to the system after this long; math.inf for never.
    max_idle: a cap on idle memory, in bytes or as text such as "512MiB"; math.inf for none.
    huge_pages: "on", "off" or "dense".
    limit: a cap on the bytes of live tensors, on the host and on each GPU, given as max_idle is.
    guard: check host buffers for misuse, and report it on standard error.
    numa: the nodes for host memory: a list such as "0,2-3", "interleave", "interleave:0,1",
        "local", "gpu:0" or "off".

    Set the last three before the first install() or profile(). A limit can be changed later.

    A bad value raises ValueError or TypeError, and one that comes too late or that the system
    refuses RuntimeError. Nothing changes then.
    """
    global _huge_pages_were_chosen
    seconds, cap, mode = before = _native.get_options()
    options = (
        seconds if decay_seconds is None else _read_decay_seconds(decay_seconds),
        cap if max_idle is None else read_size("max_idle", max_idle),
        mode if huge_pages is None else _read_huge_pages(huge_pages),
    )
    limit_bytes, guarded, policy = _native.get_layers()
    layers = (
        limit_bytes if limit is None else read_size("limit", limit),
        guarded if guard is None else _read_guard(guard),
        policy if numa is None else _read_numa(numa),
    )
    _native.set_options(*options)
    try:
        _native.set_layers(limit is not None, *layers)
    except Exception:
        _native.set_options(*before)
        raise
    _huge_pages_were_chosen |= huge_pages is not None
    return _options_in_force()


def avoid_huge_pages() -> None:
    """Turn huge pages off, unless the user has chosen a setting for tensalloc itself."""
    if not _huge_pages_were_chosen and not os.environ.get("TENSALLOC_HUGE_PAGES"):
        configure(huge_pages="off")


def _options_in_force() -> Options:
    seconds, cap, mode = _native.get_options()
    limit, guard, policy = _native.get_layers()
    return {
        "decay_seconds": seconds,
        "max_idle": math.inf if cap == _NO_CAP else cap,
        "huge_pages": _HUGE_PAGES[mode],
        "limit": math.inf if limit == _NO_CAP else limit,
        "guard": guard,
        "numa": policy or "off",
    }


def _read_decay_seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"decay_seconds must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError as error:
        raise ValueError(f"decay_seconds: {error}") from None


def read_size(name: str, value: object) -> int:
    if isinstance(value, str):
        try:
            return _native.parse_size(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral | float):
        raise TypeError(f'{name} must be a number of bytes or text like "8GiB", not {value!r}')
    if value == math.inf:
        return _NO_CAP
    if value < 0 or not value <= _NO_CAP:  # written so that NaN fails too
        raise ValueError(f"{name} must be from 0 to 2**64 - 1 bytes, or math.inf, not {value!r}")
    return int(value)


def _read_huge_pages(value: object) -> int:
    if value not in _HUGE_PAGES:
        raise ValueError(f"huge_pages must be one of {_HUGE_PAGES}, not {value!r}")
    return _HUGE_PAGES.index(value)


def _read_guard(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"guard must be True or False, not {value!r}")
    return value


def _read_numa(value: object) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise TypeError(f'numa must be a node or text like "interleave", not {value!r}')
    text = str(value).strip()
    if not text.isprintable():
        raise ValueError(f"bad NUMA policy {value!r}")
    return None if text.lower() == "off" else text
