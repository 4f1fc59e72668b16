"""`tensalloc top`: the figures of a running job, in the terminal or in a file for monitoring."""

import argparse
import codecs
import errno
import locale
import os
import sys
from typing import TYPE_CHECKING

from tensalloc._command import inputs
from tensalloc._command.outputs import check_outputs
from tensalloc._command.report_file import ReportFile
from tensalloc._command.text import STDOUT, printable, terminal_width, write_stdout
from tensalloc._command.top.loop import Loop, Publisher, Refused, first_snapshot
from tensalloc._command.top.metrics import Metrics
from tensalloc._command.top.watch import Snapshot, Watch
from tensalloc._notice import notice
from tensalloc._ranks import is_stream

if TYPE_CHECKING:
    from rich.console import Console

_SHORTEST_INTERVAL = 0.05
_LONGEST_INTERVAL = 3600


def main(arguments: list[str]) -> None:
    parser = _make_parser()
    options = parser.parse_intermixed_args(arguments)
    if not _SHORTEST_INTERVAL <= options.interval <= _LONGEST_INTERVAL:
        parser.error(f"--interval must be from {_SHORTEST_INTERVAL} to {_LONGEST_INTERVAL} seconds")
    if not all(options.traces):
        parser.error("the name of a trace is empty")
    publish = _publisher(parser, options)
    watch = Watch(options.traces)
    try:
        if _has_screen() and not options.once:
            _show(Loop(watch, options.interval, publish), options.interval)
        elif options.metrics and not options.once:
            Loop(watch, options.interval, publish).run_quietly(_complain)
        else:
            _do_once(first_snapshot(watch), publish, prints=not options.metrics)
    except Refused as refusal:
        _complain(str(refusal))
        raise SystemExit(2) from None


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensalloc top",
        description="Follow the trace of a running job: its memory over time, who holds it, what "
        "keeps growing, and each process. If the output is no terminal, print the figures once, "
        "or with --metrics keep that file up to date.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "traces",
        metavar="TRACE",
        nargs="+",
        help="the name given to --trace of `tensalloc profile` or `run`; it need not exist yet",
    )
    parser.add_argument(
        "--metrics", metavar="FILE", help="write the figures as OpenMetrics text at each refresh"
    )
    parser.add_argument(
        "--interval",
        metavar="SECONDS",
        type=float,
        default=1.0,
        help="the pause between refreshes (default: 1)",
    )
    parser.add_argument(
        "--once", action="store_true", help="print the figures, or write the metrics, and exit"
    )
    return parser


def _publisher(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Publisher:
    if options.metrics is None:
        return lambda snapshot: ""
    if inputs.is_trace(options.metrics):
        parser.error(f"--metrics: {options.metrics!r} is a trace, and is not overwritten")
    if is_stream(options.metrics) and not os.path.isdir(options.metrics) and not options.once:
        parser.error(f"--metrics: {options.metrics!r} cannot be replaced, so it needs --once")
    followed = dict.fromkeys(options.traces, "a trace to be read")
    file = check_outputs(parser, {"metrics": options.metrics}, followed)["metrics"]
    metrics = Metrics(os.path.abspath(options.traces[0]))
    return lambda snapshot: _replace(file, metrics.text(snapshot))


def _replace(file: ReportFile, text: str) -> str:
    try:
        if inputs.is_trace(file.path):
            raise OSError(errno.EEXIST, "it has become a trace, and is not overwritten")
        with file.replacing() as stream:
            stream.write(text.encode())
    except OSError as error:
        return f"cannot write {file.path!r}: {error.strerror}"
    return ""


def _has_screen() -> bool:
    if not os.isatty(STDOUT):
        return False
    from tensalloc._command.top import terminal

    return terminal.is_ours()


def _console(width: int | None = None) -> tuple["Console", str]:
    """Return Rich's console, and what may be written to it: "utf-8" or "ascii"."""
    from rich.console import Console  # here, since a file of metrics needs none of Rich

    # In the C locale Python writes UTF-8 all the same, which such a terminal may not show.
    encoding = codecs.lookup(locale.nl_langinfo(locale.CODESET)).name
    is_agreed = codecs.lookup(sys.stdout.encoding).name == encoding
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    return console, "utf-8" if is_agreed and encoding == "utf-8" else "ascii"


def _show(loop: Loop, interval: float) -> None:
    from tensalloc._command.top.terminal import Terminal
    from tensalloc._command.top.view import View

    console, encoding = _console()
    loop.run_in(Terminal(console), View(console, encoding, interval))


def _do_once(snapshot: Snapshot, publish: Publisher, *, prints: bool) -> None:
    if trouble := publish(snapshot):
        raise Refused(trouble)
    if not prints:
        return
    if not snapshot.processes:
        raise Refused(snapshot.awaited[0])
    from tensalloc._command.top.view import View

    console, encoding = _console(terminal_width(STDOUT))
    write_stdout(View(console, encoding, 0).page(snapshot))


def _complain(problem: str) -> None:
    notice(printable(problem))
