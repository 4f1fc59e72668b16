"""Turns ONNX Runtime's run option that shrinks the CPU arena into a trim.

The runtime fails a run that has the option, since our allocator is not one of its arenas. So such
a run gets a copy of the RunOptions without it. The runtime can neither copy options nor list what
was added to them, so additions are recorded as the program makes them.
"""

import contextlib
import functools
import inspect
import re
import weakref
from collections.abc import Callable
from typing import Any

from onnxruntime import RunOptions, __version__

from tensalloc import _native

_SHRINK = "memory.enable_memory_arena_shrinkage"  # its value is a list such as "cpu:0;gpu:0"
_CPU_ARENA = re.compile(r"cpu(:|:0+(:.*)?)?")  # the spellings that the runtime accepts
# Versions 1.23 and 1.24 accept "cpu:0;gpu:0" in a session without a GPU, because they ignore a
# missing arena once they have found another. Version 1.32 does not.
_MAY_SKIP_MISSING_ARENAS = tuple(map(int, __version__.split(".")[:2])) < (1, 32)
_PROVIDERS_WITHOUT_DEVICE = {"CPUExecutionProvider", "AzureExecutionProvider"}

_add_entry = RunOptions.add_run_config_entry
_ATTRIBUTES = [
    name
    for name, value in vars(RunOptions).items()
    if isinstance(value, property) and value.fset and name != "terminate"
]


class _Record:
    """What is known of one RunOptions."""

    def __init__(self, *, is_complete: bool) -> None:
        self.is_complete = is_complete  # false for options older than the install
        self.shrinks_cpu = False
        self.entries: dict[Any, Any] = {}  # without the CPU arena
        self.adapters: list[Any] = []
        self.running_copies: list[Any] = []

    def add_entry(self, key: str | bytes, value: str | bytes) -> None:
        if key in (_SHRINK, _SHRINK.encode()):
            text = value if isinstance(value, str) else value.decode("latin-1")
            arenas = text.removesuffix(";").split(";")
            others = [arena for arena in arenas if not _CPU_ARENA.fullmatch(arena)]
            self.shrinks_cpu = others != arenas
            key, value = _SHRINK, "".join(f"{arena};" for arena in others)
        self.entries[key] = value


_records: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def watch_run_options() -> None:
    def created(options: Any) -> None:
        _records[options] = _Record(is_complete=True)

    def entry_added(options: Any, key: str | bytes, value: str | bytes) -> None:
        _record_of(options).add_entry(key, value)

    def adapter_added(options: Any, adapter: Any) -> None:
        _record_of(options).adapters.append(adapter)

    def terminate_set(options: Any, value: bool) -> None:
        for copy in tuple(_record_of(options).running_copies):
            copy.terminate = value

    RunOptions.__init__ = _followed_by(RunOptions.__init__, created)
    RunOptions.add_run_config_entry = _followed_by(_add_entry, entry_added)
    if hasattr(RunOptions, "add_active_adapter"):
        RunOptions.add_active_adapter = _followed_by(RunOptions.add_active_adapter, adapter_added)
    terminate = RunOptions.terminate
    RunOptions.terminate = terminate.setter(_followed_by(terminate.fset, terminate_set))


def _followed_by(method: Callable[..., None], then: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def wrapper(*args: Any) -> None:
        method(*args)
        then(*args)

    return wrapper


def _record_of(options: Any) -> _Record:
    record = _records.get(options)
    if record is None:
        record = _records[options] = _Record(is_complete=False)
        # This is asked only once, because the exception for a missing entry takes as long as
        # running a small model.
        with contextlib.suppress(RuntimeError):
            record.add_entry(_SHRINK, options.get_run_config_entry(_SHRINK))
    return record


def is_asked_for(options: object) -> bool:
    """Say whether these are RunOptions that ask to shrink the CPU arena."""
    return isinstance(options, RunOptions) and _record_of(options).shrinks_cpu


def run_and_trim(
    call: Callable[..., Any], method: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Do a run whose options ask to shrink the CPU arena, and trim when it has ended.

    `call` does the run. `method` is the runtime's own method, whose signature names the arguments.
    """
    bound = _signature_of(method).bind(*args, **kwargs)
    options = bound.arguments["run_options"]
    record = _record_of(options)
    accepted = bound.arguments["run_options"] = _without_cpu_arena(args[0], options, record)

    def finish() -> None:
        with contextlib.suppress(ValueError):  # the user's own options were used
            record.running_copies.remove(accepted)
        _native.onnxruntime_trim()

    # The runtime keeps run_async's callback, and through it the copy, until the run has ended.
    callback = bound.arguments.get("callback")

    def finish_and_call_back(*results: Any) -> Any:
        finish()
        return callback(*results)  # type: ignore[misc]

    if callback:
        bound.arguments["callback"] = finish_and_call_back
    is_running = False
    try:
        result = call(*bound.args, **bound.kwargs)
        is_running = callback is not None
        return result
    finally:
        if not is_running:
            finish()


_signature_of = functools.cache(inspect.signature)


def _without_cpu_arena(session: Any, options: Any, record: _Record) -> Any:
    entries = record.entries.copy()
    if _MAY_SKIP_MISSING_ARENAS and set(session.get_providers()) <= _PROVIDERS_WITHOUT_DEVICE:
        entries[_SHRINK] = ""
    if not record.is_complete:
        # These options may hold a LoRA adapter that was never recorded, and a copy without it would
        # give other results. So the user's own options are changed, which the runtime logs.
        if options.get_run_config_entry(_SHRINK) != entries[_SHRINK]:
            _add_entry(options, _SHRINK, entries[_SHRINK])
        return options
    copy = RunOptions()
    for name in _ATTRIBUTES:
        setattr(copy, name, getattr(options, name))
    for key, value in entries.items():
        _add_entry(copy, key, value)
    for adapter in record.adapters:
        copy.add_active_adapter(adapter)
    # The copy is listed before the flag is read, so it cannot miss another thread setting the flag.
    record.running_copies.append(copy)
    if options.terminate:
        copy.terminate = True
    return copy
