"""Installs the frameworks' adapters, and tells them when a profile begins and ends.

A framework's adapter is the module of the same name in this package, and has the functions of
`Adapter`. docs/architecture.md says what each one hooks and relies on.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol, cast

from tensalloc import _native
from tensalloc._adapters import _active_profile
from tensalloc._adapters._active_profile import ActiveProfile, Switches, optimizer_stepped, switches
from tensalloc._adapters._gpu_mode import GPU_MODES, GpuMode, gpu_mode

__all__ = [
    "FRAMEWORKS",
    "GPU_MODES",
    "GpuMode",
    "Switches",
    "any_installed",
    "install",
    "is_profiling",
    "not_installed",
    "optimizer_stepped",
    "prepare_for_profile",
    "prepare_for_report",
    "start_profiling",
    "stop_profiling",
    "switches",
]

FRAMEWORKS = ("torch", "tensorflow", "numpy", "onnxruntime", "cupy")

# Besides installed packages, these are not the user's code: Python's library, and this package.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
for _prefix in "<frozen ", f"{os.path.dirname(threading.__file__)}/", f"{_PACKAGE}/":
    _native.mark_files(_prefix, False)
# Nor is code with no file, which libraries generate and multiprocessing starts its workers with,
# unless it is the program itself.
_STARTS_WORKER = "spawn_main(", "from multiprocessing.forkserver import main"
if sys.argv[:1] not in (["-c"], [""]) or any(
    call in word for word in sys.orig_argv for call in _STARTS_WORKER
):
    _native.mark_files("<string>", False)


class Adapter(Protocol):
    def install(self, allocator_address: int, *, gpu: GpuMode | None) -> None:
        """Make the framework take host memory from this ta_allocator, and watch or replace its
        GPU allocator. A repeated call does nothing.
        """

    def set_profiling(self, active: bool) -> None:
        """Start or stop opening a scope for each op, labelled as `switches()` says. A repeated
        call does nothing.
        """


# Held to change these or the active profile, but not while an adapter is imported or compiled.
_lock = threading.RLock()
_installed: dict[str, Adapter] = {}
_profiles: dict[object, ActiveProfile] = {}  # by the `alongside` of start_profiling


def install(name: str, *, gpu: bool | GpuMode = True) -> None:
    """Make the framework `name` allocate its tensors from tensalloc, for the rest of the process.

    The framework is imported if need be. Tensors that exist already stay where they are, and a
    second call does nothing.

    gpu: for PyTorch and CuPy. With "watch" the framework keeps its GPU allocator, and profiles see
        what that does. "replace", or True, puts tensalloc's in its place. False does neither.
    """
    choices = f"tensalloc supports: {', '.join(FRAMEWORKS)}"
    if name not in FRAMEWORKS:
        raise ValueError(f"unknown framework {name!r}; {choices}")
    mode = gpu_mode(gpu)
    allocator_address = _native.allocator_address()
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"{name} is not installed; {choices}", name=name) from None

    adapter = cast(Adapter, importlib.import_module(f"{__name__}.{name}"))
    adapter.install(allocator_address, gpu=mode)
    with _lock:
        _installed[name] = adapter
        adapter.set_profiling(_active_profile.current is not None)


def any_installed() -> bool:
    return bool(_installed)


def not_installed() -> list[str]:
    return [name for name in FRAMEWORKS if name not in _installed]


def prepare_for_profile() -> None:
    """Let the adapters bring up to date what a profile reads as it begins."""
    for update in _active_profile.before_begin:
        update()


def prepare_for_report() -> None:
    """Let the adapters tell the active profile what they tell it only now and then."""
    for update in _active_profile.before_report:
        update()


def start_profiling(
    wanted: Switches, on_optimizer_step: Callable[[object], None], alongside: object = None
) -> None:
    """Tell the adapters, those installed later included, that a profile is active.

    `alongside` is the profile, if it is one that may overlap others.
    """
    with _lock:
        if _profiles:  # the adapters must start afresh, to describe older tensors to this one too
            _tell_adapters(None)
        _profiles[alongside] = ActiveProfile(wanted, on_optimizer_step)
        _tell_adapters(_all_as_one())


def stop_profiling(alongside: object = None) -> None:
    with _lock:
        _profiles.pop(alongside, None)
        _tell_adapters(_all_as_one())


def is_profiling() -> bool:
    return bool(_profiles)


def _all_as_one() -> ActiveProfile | None:
    """The labels are those of the program's own profile, which must be as it would be alone."""
    profiles = tuple(_profiles.values())
    if len(profiles) <= 1:
        return next(iter(profiles), None)

    def on_optimizer_step(optimizer: object) -> None:
        for profile in profiles:
            profile.on_optimizer_step(optimizer)

    return ActiveProfile(_profiles.get(None, profiles[-1]).switches, on_optimizer_step)


def _tell_adapters(profile: ActiveProfile | None) -> None:
    _active_profile.current = profile
    for adapter in _installed.values():
        adapter.set_profiling(profile is not None)
