"""`tensalloc run`: a script on tensalloc, and a report when it ends."""

import argparse
import atexit
import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable

from tensalloc import _adapters, _native, _ranks
from tensalloc._command import interpreter
from tensalloc._command.text import terminal_width
from tensalloc._host import configure
from tensalloc._import_hook import call_after_import
from tensalloc._notice import STDERR, notice, write_stderr
from tensalloc._profile import GROUPINGS, Grouping, profile

_OUTPUTS = {
    "trace": "stream every event to FILE, which survives a kill; see `tensalloc report`",
    "json": "write the whole report to FILE",
    "html": "write a page with charts to FILE",
}
_ALLOCATOR_OPTIONS = "limit", "guard", "numa"
_PROFILE_OPTIONS = *_OUTPUTS, "by", "no-lines", "no-modules"
_TAKE_A_VALUE = {f"--{option}" for option in (*_OUTPUTS, "by", "limit", "numa")}


def prepare(arguments: list[str]) -> interpreter.Script:
    parser = _make_parser()
    own_count = _count_own_arguments(arguments)
    options = parser.parse_args([word for word in arguments[:own_count] if word != "--"])
    if own_count >= len(arguments):
        parser.error("name a script, or -m and a module")
    target, *target_arguments = arguments[own_count:]

    _refuse_conflicts(parser, options)
    _set_up_allocator(parser, options)
    if not options.module and not os.access(target, os.R_OK):
        problem = "permission denied" if os.path.exists(target) else "no such file"
        parser.error(f"cannot open {target!r}: {problem}")
    script = _adopt_module(target) if options.module else target
    save = _prepare_outputs(parser, options, script, target_arguments)

    recording = None if options.no_profile else _begin_profile(parser, options)
    # Python joins the script's threads, then runs exit handlers from the newest to the oldest. So
    # this one follows all of the script's work, and its traceback.
    atexit.register(_finish, os.getpid(), _ranks.rank(), recording, save, options.by or "op")
    for framework in _adapters.FRAMEWORKS:
        call_after_import(framework, functools.partial(_install_or_exit, gpu=not options.no_gpu))
    return interpreter.prepare_main(target, target_arguments, is_module=options.module)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensalloc run",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a Python script with its tensors on tensalloc. When it ends, print its "
        "memory use by op to standard error. In a job of several ranks each writes its own files: "
        "run.json becomes run.rank0.json.",
        allow_abbrev=False,
        # argparse makes a formatter to check each option. Unless it has a width, that imports
        # shutil and three compression libraries.
        formatter_class=functools.partial(argparse.HelpFormatter, width=80),
    )
    parser.add_argument("-m", dest="module", action="store_true", help="run MODULE, as python -m")

    add = parser.add_argument_group("the profile").add_argument
    for option, effect in _OUTPUTS.items():
        add(f"--{option}", metavar="FILE", help=effect)
    add("--by", choices=GROUPINGS, help="how the table groups what was alive at the peak")
    add("--no-lines", action="store_true", help="do not label buffers with your source line")
    add("--no-modules", action="store_true", help="do not label buffers with their module")
    add("--no-profile", action="store_true", help="use the allocator only")

    add = parser.add_argument_group("the allocator").add_argument
    add("--limit", metavar="SIZE", help="fail the request that takes live tensors past SIZE")
    add("--guard", action="store_const", const=True, help="find misuse of host buffers")
    add(
        "--numa",
        metavar="POLICY",
        help="place host memory: local, interleave, or nodes as in 0,2-3",
    )
    add("--no-gpu", action="store_true", help="leave GPU memory to the framework")
    parser.formatter_class = argparse.HelpFormatter
    return parser


def _count_own_arguments(arguments: list[str]) -> int:
    """Find the script or module. argparse must not see what follows it: it would drop a `--`."""
    count = 0
    while count < len(arguments) and arguments[count].startswith("-"):
        if arguments[count] in ("-m", "--"):
            return count + 1
        count += 2 if arguments[count] in _TAKE_A_VALUE else 1
    return count


def _refuse_conflicts(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for option in _PROFILE_OPTIONS:
        if options.no_profile and getattr(options, option.replace("-", "_")) not in (None, False):
            parser.error(f"--{option} is not allowed with --no-profile")
    if (options.by, True) in (("line", options.no_lines), ("module", options.no_modules)):
        parser.error(f"--by {options.by} is not allowed with --no-{options.by}s")


def _set_up_allocator(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in _ALLOCATOR_OPTIONS}
    try:
        # Even with no options, this call refuses a bad TENSALLOC_* variable.
        configure(**{name: value for name, value in given.items() if value is not None})
    except (ValueError, RuntimeError, OSError) as error:
        parser.error(str(error))


def _adopt_module(name: str) -> str:
    """Count the module's package as the user's code even if it is installed, and guess its file."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])  # imports nothing
    except (ImportError, ValueError):
        spec = None
    if spec is not None and spec.has_location and spec.origin is not None:
        _native.mark_files(spec.origin.removesuffix("__init__.py"), True)
    return name.replace(".", "/") + ".py"


def _prepare_outputs(
    parser: argparse.ArgumentParser, options: argparse.Namespace, script: str, arguments: list[str]
) -> Callable[[profile], None]:
    """Check the files that were asked for, and return a function that writes the reports."""
    asked = {option: getattr(options, option) for option in _OUTPUTS}
    if all(path is None for path in asked.values()):
        return lambda recording: None
    # These are imported here so that a job without outputs does not hold them in memory. They
    # cannot be imported at exit, when a file beside the script may hide a standard module.
    from tensalloc._command.outputs import check_outputs, json_text, save_text

    paths = {option: path and _ranks.own_path(path) for option, path in asked.items()}
    files = check_outputs(parser, paths, _inputs(script, arguments))

    def save(recording: profile) -> None:
        if "json" in files:
            save_text(files["json"], lambda: json_text(recording.to_dict()))
        if "html" in files:
            save_text(files["html"], recording.to_html)

    return save


def _inputs(script: str, arguments: list[str]) -> dict[str, str]:
    values = [word.partition("=")[2] if word.startswith("--") else word for word in arguments]
    files = filter(os.path.isfile, values)
    return dict.fromkeys(files, "an argument of the script") | {script: "the script"}


def _begin_profile(parser: argparse.ArgumentParser, options: argparse.Namespace) -> profile:
    lines, modules = not options.no_lines, not options.no_modules
    try:
        return profile(trace=options.trace, lines=lines, modules=modules).__enter__()
    except (OSError, ValueError) as error:
        parser.error(str(error))


def _install_or_exit(framework: str, *, gpu: bool) -> None:
    try:
        _adapters.install(framework, gpu=gpu)
    except RuntimeError as error:
        notice(str(error))
        atexit.unregister(_finish)
        # The script might catch an Exception, take it for a missing framework, and carry on.
        raise SystemExit(1) from None


def _finish(
    process_id: int,
    rank: int | None,
    recording: profile | None,
    save: Callable[[profile], None],
    by: Grouping,
) -> None:
    if os.getpid() != process_id:  # a forked child
        return
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):  # the script may have closed or replaced it
            stream.flush()

    if recording is not None:
        recording.__exit__()
        save(recording)
    if not _adapters.any_installed():
        notice(f"the script imported no supported framework ({', '.join(_adapters.FRAMEWORKS)})")
    elif recording is not None:
        heading = "" if rank is None else f"The report of rank {rank}:\n\n"
        write_stderr(f"\n{heading}{recording.table(width=terminal_width(STDERR), by=by)}")
