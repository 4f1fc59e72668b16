"""Runs a script or module in this process, as the `python` command would."""

import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import TypeVar

from tensalloc import _native

Result = TypeVar("Result")
Script = Callable[[], object]


def prepare_main(target: str, arguments: list[str], *, is_module: bool) -> Script:
    """Return a function that runs `target` as __main__. The caller must let whatever either raises
    reach the interpreter, which then ends the process as usual: by SIGINT after Ctrl-C, for one."""
    main = _replace_main_module()
    adds_path = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if adds_path:
        del sys.path[0]  # the entry that Python added for the tensalloc command

    sys.argv[:] = ["-m" if is_module else target, *arguments]
    path = os.path.join(os.getcwd(), target)
    if is_module:
        if adds_path:
            sys.path.insert(0, os.getcwd())
        script = _module_script(target, set_argv=True)
    elif pkgutil.get_importer(path) is not None:  # a folder or zip file with a __main__.py
        sys.path.insert(0, path)
        script = _module_script("__main__", set_argv=False)
    else:
        if adds_path:
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        script = _call_as_python(partial(_file_script, path, main))
    _native.note_script_folder()
    return partial(_call_as_python, script)


def _call_as_python(function: Callable[[], Result]) -> Result:
    try:
        return function()
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames_from_excepthook()
        raise


def _replace_main_module() -> ModuleType:
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.modules["__main__"] = main
    return main


def _module_script(name: str, *, set_argv: bool) -> Script:
    # What `python -m` itself calls. The public run_module takes __main__ away when it returns,
    # while threads and exit handlers may still need it.
    return partial(runpy._run_module_as_main, name, set_argv)  # type: ignore[attr-defined]


def _file_script(path: str, main: ModuleType) -> Script:
    main.__file__ = path
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    with io.open_code(path) as file:
        content = file.read()
    if code := pkgutil.read_code(io.BytesIO(content)):
        main.__loader__ = SourcelessFileLoader("__main__", path)
    else:
        main.__loader__ = SourceFileLoader("__main__", path)
        code = compile(content, path, "exec", dont_inherit=True)
    return partial(exec, code, vars(main))


def _hide_our_frames_from_excepthook() -> None:
    script_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.excepthook = script_hook
        while trace is not None and trace.tb_frame.f_globals is not globals():
            trace = trace.tb_next
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.last_traceback = trace
        script_hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = hook
