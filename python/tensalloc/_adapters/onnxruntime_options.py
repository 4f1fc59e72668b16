"""The SessionOptions that put an ONNX Runtime session on our allocator.

The runtime cannot copy options, so the user's own are changed while the session is made.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import onnxruntime

from tensalloc._notice import notice

_USE_ENV_ALLOCATORS = "session.use_env_allocators"

_lock = threading.RLock()
# Maps a SessionOptions to the user's value of enable_mem_pattern, repeated once for each session
# that is being made with it. Threads may share options: the first saves the user's value, which the
# others can no longer read from the options, and the last restores it.
_wanted_patterns: dict[Any, list[bool]] = {}
_has_own_arena = False


@contextlib.contextmanager
def using_our_allocator(session: Any) -> Iterator[bool]:
    """Make the session that the block creates use our allocator, and say whether it will."""
    options = session._sess_options
    if options is None:
        options = session._sess_options = onnxruntime.SessionOptions()
    if not isinstance(options, onnxruntime.SessionOptions) or not _opt_in(options):
        yield False
        return
    # A memory pattern joins a run's buffers into one block, which hides the nodes. The first run
    # of each shape has separate buffers anyway, so the block would also raise the peak.
    with _lock:
        values = _wanted_patterns.setdefault(options, [])
        wanted = values[0] if values else options.enable_mem_pattern
        values.append(wanted)
        options.enable_mem_pattern = False
    try:
        yield True
    finally:
        with _lock:
            values.pop()
            if not values:
                del _wanted_patterns[options]
                options.enable_mem_pattern = wanted
    if session._sess_options is not options:  # now the copy that get_session_options() returns
        session._sess_options.enable_mem_pattern = wanted


def _opt_in(options: Any) -> bool:
    """Ask for the environment's allocator, unless the user has said no or it is no longer ours."""
    with _lock:
        if _has_own_arena:
            return False
        try:
            return bool(options.get_session_config_entry(_USE_ENV_ALLOCATORS) == "1")
        except RuntimeError:  # not set
            options.add_session_config_entry(_USE_ENV_ALLOCATORS, "1")  # cannot be removed again
            return True


def watch_registered_arenas() -> None:
    """Leave later sessions alone once the program replaces our allocator with a shared arena.

    They would otherwise get that arena, and its limit, without having asked for it.
    """
    for name in "create_and_register_allocator", "create_and_register_allocator_v2":
        if hasattr(onnxruntime, name):
            setattr(onnxruntime, name, _noting_cpu_arena(getattr(onnxruntime, name)))


def _noting_cpu_arena(register: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(register)
    def wrapper(*args: Any) -> None:
        global _has_own_arena
        register(*args)
        is_for_cpu = len(args) == 2 or args[0] == "CPUExecutionProvider"  # v2 names a provider
        if is_for_cpu and not _has_own_arena:
            _has_own_arena = True
            notice("the script has its own ONNX Runtime arena, so later sessions are left alone")

    return wrapper
