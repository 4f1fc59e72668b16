"""`tensalloc run`: a script or a command on tensalloc, and a report when it ends."""

import argparse
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from tensalloc import _ranks
from tensalloc._adapters import GPU_MODES
from tensalloc._command import in_process, interpreter
from tensalloc._command.layout import Layout
from tensalloc._command.target import Target, resolve
from tensalloc._host import configure
from tensalloc._job.process import adopt_module
from tensalloc._job_settings import Settings
from tensalloc._notice import STDERR, notice
from tensalloc._profile import profile, read_trace_limit

if TYPE_CHECKING:
    from tensalloc._command.report_file import ReportFile

_OUTPUTS = {
    "trace": "stream every event to FILE, which survives a kill; see `tensalloc report`",
    "json": "write the whole report to FILE",
    "html": "write a page with charts to FILE",
}
_PROFILE_OPTIONS = *_OUTPUTS, "trace-limit", "by", "all", "no-lines", "no-modules"
_TAKE_A_VALUE = {
    f"--{option}" for option in (*_OUTPUTS, "trace-limit", "by", "limit", "numa", "gpu")
}
_DEFAULT_GPU_MODES = {"run": "replace", "profile": "watch"}
_DESCRIPTIONS = {
    "run": "Run a Python script or a command with its tensors on tensalloc.",
    "profile": "Run a Python script or a command, with its large mallocs on tensalloc too, and "
    "follow every process that it starts.",
}


def prepare(arguments: list[str], *, command: str = "run") -> interpreter.Script:
    parser = _make_parser(command)
    own_count = _count_own_arguments(arguments)
    options = parser.parse_args([word for word in arguments[:own_count] if word != "--"])
    if own_count >= len(arguments):
        parser.error("name a script, a command, or -m and a module")
    name, *target_arguments = arguments[own_count:]

    _refuse_conflicts(parser, options)
    try:
        trace_limit = read_trace_limit("--trace-limit", options.trace_limit, options.trace)
    except ValueError as error:
        parser.error(str(error))
    chosen = Settings(
        limit=options.limit,
        numa=options.numa,
        guard=options.guard,
        gpu="" if options.no_gpu else options.gpu or _DEFAULT_GPU_MODES[command],
        lines=not options.no_lines,
        modules=not options.no_modules,
        keeps_traces=options.trace is not None,
        users_module=name if options.module else "",
        trace_limit=trace_limit,
    )
    try:
        # Even with no options, this call refuses a bad TENSALLOC_* variable.
        configure(**chosen.allocator_options())
        target = resolve(name, target_arguments, is_module=options.module)
    except (ValueError, RuntimeError, OSError) as error:
        parser.error(str(error))
    script = name.replace(".", "/") + ".py" if options.module else name
    files = _check_outputs(parser, options, script, target_arguments)

    if options.malloc or options.children or not target.is_python_code:
        _run_job(parser, options, target, chosen, files)
    if options.module:
        adopt_module(name)
    recording = None if options.no_profile else _begin_profile(parser, options.trace, chosen)
    in_process.set_up(recording, _saver(files), Layout.of(options, STDERR), gpu=chosen.gpu)
    return interpreter.prepare_main(name, target_arguments, is_module=options.module)


def _make_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"tensalloc {command}",
        usage="%(prog)s [OPTIONS] [--] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]",
        description=f"{_DESCRIPTIONS[command]} When it ends, or on SIGTERM or SIGUSR1, print its "
        "memory use by op to standard error. Started once for each rank of a job, each writes its "
        "own files: run.json becomes run.rank0.json.",
        allow_abbrev=False,
        # argparse makes a formatter to check each option. Unless it has a width, that imports
        # shutil and three compression libraries.
        formatter_class=functools.partial(argparse.HelpFormatter, width=80),
    )
    parser.add_argument("-m", dest="module", action="store_true", help="run MODULE, as python -m")

    add = parser.add_argument_group("what is seen").add_argument
    is_on = command == "profile"
    for option, effect in {
        "malloc": "serve and count large mallocs too",
        "children": "follow the processes that it starts",
    }.items():
        action = argparse.BooleanOptionalAction
        add(f"--{option}", action=action, default=is_on, help=f"{effect} (default: %(default)s)")
    add(
        "--gpu",
        choices=GPU_MODES,
        help="watch the framework's own GPU allocator, or replace it with tensalloc's "
        f"(default: {_DEFAULT_GPU_MODES[command]})",
    )
    add("--no-gpu", action="store_true", help="do neither, which leaves GPU memory unseen")

    group = parser.add_argument_group("the profile")
    add = group.add_argument
    for option, effect in _OUTPUTS.items():
        add(f"--{option}", metavar="FILE", help=effect)
    add(
        "--trace-limit",
        metavar="SIZE",
        help="keep each process's trace within SIZE, by overwriting its oldest events",
    )
    Layout.add_options(group)
    add("--no-lines", action="store_true", help="do not label buffers with your source line")
    add("--no-modules", action="store_true", help="do not label buffers with their module")
    add("--no-profile", action="store_true", help="use the allocator only")

    add = parser.add_argument_group("the allocator").add_argument
    add("--limit", metavar="SIZE", help="fail the request that takes live tensors past SIZE")
    add("--guard", action="store_true", help="find misuse of host buffers")
    add(
        "--numa",
        metavar="POLICY",
        help="place host memory: local, interleave, or nodes as in 0,2-3",
    )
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
    if options.gpu and options.no_gpu:
        parser.error("--gpu is not allowed with --no-gpu")


# The functions below import what they need as they are called, so that a script without outputs
# does not hold those modules in memory. Nothing can be imported at exit, when a file beside the
# script may hide a standard module.


def _check_outputs(
    parser: argparse.ArgumentParser, options: argparse.Namespace, script: str, arguments: list[str]
) -> "dict[str, ReportFile]":
    asked = {option: getattr(options, option) for option in _OUTPUTS}
    if all(path is None for path in asked.values()):
        return {}
    from tensalloc._command.outputs import check_outputs

    paths = {option: path and _ranks.own_path(path) for option, path in asked.items()}
    values = [word.partition("=")[2] if word.startswith("--") else word for word in arguments]
    inputs = dict.fromkeys(filter(os.path.isfile, values), "an argument of the script")
    return check_outputs(parser, paths, inputs | {script: "the script"})


def _saver(files: "dict[str, ReportFile]") -> Callable[[profile], None]:
    if not files:
        return lambda recording: None
    from tensalloc._command.outputs import json_text, save_text

    def save(recording: profile) -> None:
        if "json" in files:
            save_text(files["json"], lambda: json_text(recording.to_dict()))
        if "html" in files:
            save_text(files["html"], recording.to_html)

    return save


def _begin_profile(parser: argparse.ArgumentParser, trace: str | None, chosen: Settings) -> profile:
    try:
        return profile(
            trace=trace,
            trace_limit=chosen.trace_limit or None,
            lines=chosen.lines,
            modules=chosen.modules,
        ).__enter__()
    except (OSError, ValueError) as error:
        parser.error(str(error))


def _run_job(
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    target: Target,
    chosen: Settings,
    files: "dict[str, ReportFile]",
) -> NoReturn:
    from tensalloc._command.job import launch
    from tensalloc._command.job.folder import Folder
    from tensalloc._command.job.supervisor import Supervisor

    if reason := launch.why_not_followed(target.program):
        notice(f"cannot follow {target.arguments[0]!r}: {reason}")
    try:
        variables = launch.environment(chosen, malloc=options.malloc, children=options.children)
        folder = None if options.no_profile else Folder(files.get("trace"))
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"cannot make the folder for the job's traces: {error}")
    if folder is None:
        launch.become(target.program, target.arguments, variables)
    Supervisor(folder, files, Layout.of(options, STDERR), trace_limit=chosen.trace_limit).run(
        target.program, target.arguments, variables
    )
