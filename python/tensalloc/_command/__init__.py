"""The `tensalloc` command."""

import argparse
import importlib
import sys
from typing import NoReturn

from tensalloc import __version__
from tensalloc._command.interpreter import Script

# Each command is a module of this package. This maps it to the function that takes its arguments.
# Commands parse their own, since `run` and `bench` pass most on to another program. Only the chosen
# module is imported, because under `run` every module stays in the memory of the user's job.
_COMMANDS = {
    "run": "prepare",
    "profile": "prepare",
    "report": "main",
    "top": "main",
    "diff": "main",
    "fit": "main",
    "bench": "main",
    "check": "main",
}

_HELP = """\
commands:
  run      run a script or a command on tensalloc, and report its memory use by op
  profile  the same for all of a job: large mallocs too, and every process that it starts
  report   analyse a trace or a PyTorch memory snapshot, or compare those of a job's ranks
  top      follow the trace of a running job, in the terminal or as metrics for monitoring
  diff     show what changed between two runs
  fit      predict the peak at another batch size or length, or find the largest that fits
  bench    compare allocators
  check    say what this installation can do; with --gpu, prove it on the hardware

`tensalloc COMMAND --help` says more."""


def main() -> None:
    # A script starts here, so that the functions that prepared it are no longer on the stack. For
    # each eager op TensorFlow looks up the line of every frame, and those would slow tiny ops 6%.
    if script := _do_command():
        script()


def _do_command() -> Script | None:
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if command not in _COMMANDS:
        _exit_without_command()
    module = importlib.import_module(f"{__name__}.{command}")
    script: Script | None = getattr(module, _COMMANDS[command])(sys.argv[2:])
    return script


def _exit_without_command() -> NoReturn:
    """Print the help, the version or an error."""
    parser = argparse.ArgumentParser(
        prog="tensalloc",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description="An allocator for tensor buffers that says which op needs how much memory.",
        epilog=_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tensalloc {__version__}")
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    command = parser.parse_args(sys.argv[1:2]).command
    problem = "no command" if command is None else f"unknown command {command!r}"
    parser.error(f"{problem}; choose from: {', '.join(_COMMANDS)}")
