"""The frameworks that can run on tensalloc, and which of them do.

A framework's adapter is the module of the same name in this package, and fits `Adapter`.
"""

import importlib
import os
import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

from tensalloc import _native

FRAMEWORKS = ("torch", "tensorflow", "numpy", "onnxruntime", "cupy")

# Besides installed packages, these are not the user's code: Python's library, and this package.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
for _prefix in "<frozen ", f"{os.path.dirname(threading.__file__)}/", f"{_PACKAGE}/":
    _native.mark_files(_prefix, False)


class Adapter(Protocol):
    def install(self, allocator_address: int, *, gpu: bool) -> None:
        """Make the framework take host memory from this ta_allocator and, with `gpu`, device
        memory from tensalloc too. A second call does nothing.
        """

    def set_profiling(self, active: bool) -> None:
        """Start or stop opening a scope for each op, labelled as `switches()` says. A repeated
        call does nothing.
        """


class Switches(NamedTuple):
    """Which labels a profile wants."""

    lines: bool
    modules: bool


class _Profile(NamedTuple):
    switches: Switches
    on_optimizer_step: Callable[[object], None]


_lock = threading.RLock()  # held to change the two below; never during an import or a build
_installed: dict[str, Adapter] = {}
_profile: _Profile | None = None


def install(name: str, *, gpu: bool = True) -> None:
    """Make the framework `name` allocate its tensors from tensalloc, for the rest of the process.

    The framework is imported if need be. Tensors that exist already stay where they are, and a
    second call does nothing. With `gpu=False`, the framework keeps its own device allocator.
    """
    choices = f"tensalloc supports: {', '.join(FRAMEWORKS)}"
    if name not in FRAMEWORKS:
        raise ValueError(f"unknown framework {name!r}; {choices}")
    allocator_address = _native.allocator_address()
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"{name} is not installed; {choices}", name=name) from None

    adapter = cast(Adapter, importlib.import_module(f"{__name__}.{name}"))
    adapter.install(allocator_address, gpu=gpu)
    with _lock:
        _installed[name] = adapter
        adapter.set_profiling(_profile is not None)


def any_installed() -> bool:
    return bool(_installed)


def switches() -> Switches:
    """Return those of the active profile. Without one, all are off."""
    profile = _profile
    return profile.switches if profile else Switches(lines=False, modules=False)


def optimizer_stepped(optimizer: object = None) -> None:
    """Tell the active profile, if any, that an optimizer has finished an update.

    An adapter that can tell optimizers apart passes the one, which must allow weak references.
    """
    if profile := _profile:
        profile.on_optimizer_step(optimizer)


def start_profiling(wanted: Switches, on_optimizer_step: Callable[[object], None]) -> None:
    """Tell the adapters, those installed later included, that a profile is active."""
    _set_profile(_Profile(wanted, on_optimizer_step))


def stop_profiling() -> None:
    _set_profile(None)


def _set_profile(profile: _Profile | None) -> None:
    global _profile
    with _lock:
        _profile = profile
        for adapter in _installed.values():
            adapter.set_profiling(profile is not None)
