"""`tensalloc report`: the analysis of a trace or a snapshot, or of those of a job's ranks."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tensalloc import _html, _native
from tensalloc._command import inputs
from tensalloc._command.job import folder as job_folder
from tensalloc._command.job.summary import JobReport
from tensalloc._command.job.traces import Traces
from tensalloc._command.layout import Layout
from tensalloc._command.outputs import check_outputs, json_text, same_file, save, save_text
from tensalloc._command.ranks import Job, Json, Rank
from tensalloc._command.report_file import ReportFile
from tensalloc._command.text import STDOUT, printable, write_stdout
from tensalloc._notice import STDERR, notice, write_stderr
from tensalloc._profile import profile

_OUTPUTS = {
    "json": "the whole report",
    "html": "one page with charts, which needs no network",
    "csv": "a row for each device and op",
    "perfetto": "a trace for Perfetto's viewer",
    "buffers": "the list of buffers that `tensalloc bench` replays",
    "snapshot": "a memory snapshot for PyTorch's viewer",
}


class _Trace(NamedTuple):
    rank: Rank
    path: str  # which can be read again, even if the trace came through a pipe
    recording: profile
    report: Json
    timeline: Callable[[], Json]


class _Reading(NamedTuple):
    text: str
    worst: _Trace  # whose report has the fields of the whole job too
    is_whole: bool


def main(arguments: list[str]) -> None:
    parser = _make_parser()
    options = parser.parse_intermixed_args(arguments)
    if options.device is not None and options.buffers is None:
        parser.error("--device goes with --buffers")
    paths = {option: getattr(options, option) for option in _OUTPUTS}
    files = check_outputs(parser, paths, dict.fromkeys(options.traces, "a trace to be read"))
    for option, file in files.items():
        # `report --json run.rank*.trace` would take the first trace for the output.
        if inputs.is_trace(file.path):
            parser.error(f"--{option}: {paths[option]!r} is a trace, and is not overwritten")
        if inputs.is_irreplaceable_pickle(file.path):
            parser.error(f"--{option}: {paths[option]!r} is a pickle, and is not overwritten")

    folder = job_folder.find(options.traces[0]) if len(options.traces) == 1 else None
    # A report that goes to standard output has it to itself.
    is_piped = any(same_file(file.path, "/dev/stdout") for file in files.values())
    layout = Layout.of(options, STDERR if is_piped else STDOUT)
    read = _read_job(folder, layout) if folder else _read_ranks(options.traces, layout)
    (write_stderr if is_piped else write_stdout)(read.text)
    saved = [_save(kind, file, read.worst, options.device) for kind, file in files.items()]
    if not all(saved) or not read.is_whole:
        raise SystemExit(2)


def _read_job(folder: Path, layout: Layout) -> _Reading:
    try:
        measured = job_folder.load_measurements(folder)
    except ValueError as error:
        notice(printable(str(error)))
        measured = None
    traces = Traces(folder, keep=True)
    traces.discover()
    traces.keep_up(running=())
    job = JobReport(traces, measured)
    inputs.pass_on_warnings(str(folder), job.warnings)
    if job.worst is None:
        notice(f"{printable(str(folder))}: it has no trace that can be read")
        raise SystemExit(2)
    rank = job.worst.traced.rank
    worst = _Trace(rank, rank.trace, job.worst.recording, job.to_dict(), job.timeline)
    return _Reading(job.text(layout), worst, is_whole=True)


def _read_ranks(paths: list[str], layout: Layout) -> _Reading:
    traces = list({inputs.identity(path): path for path in paths}.values())
    ranks, worst = _read(traces)
    if worst is None:
        raise SystemExit(2)
    job = Job(ranks) if len(traces) > 1 else None
    text = job.text(layout) if job else ""
    text += layout.table(worst.recording, besides=text) + layout.hint
    report = worst.report | (job.fields() if job else {})
    return _Reading(text, worst._replace(report=report), is_whole=len(ranks) == len(traces))


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensalloc report",
        description="Print the analysis of a trace, even one whose process was killed, or of a "
        "PyTorch memory snapshot. Given those of several ranks, "
        "compare them and go on with the worst.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "traces", metavar="TRACE", nargs="+", help="from `tensalloc run --trace`, or a snapshot"
    )
    Layout.add_options(parser)
    for option, content in _OUTPUTS.items():
        parser.add_argument(f"--{option}", metavar="FILE", help=f"also write {content}")
    parser.add_argument(
        "--device", metavar="NAME", help="whose buffers to list (default: cpu, if it has that)"
    )
    return parser


def _read(traces: list[str]) -> tuple[list[Rank], _Trace | None]:
    """Return the ranks that can be read, and the worst of them."""
    ranks = []
    worst = None
    for name in traces:
        try:
            path = inputs.as_trace(name)
            recording = inputs.read_trace(name, path)
        except inputs.BadInput as error:
            notice(str(error))
            continue
        report = recording.to_dict()
        ranks.append(Rank.of(name, report))
        inputs.pass_on_warnings(name, report["warnings"])
        if worst is None or ranks[-1].badness() > worst.rank.badness():
            worst = _Trace(ranks[-1], path, recording, report, recording._timeline)
    return ranks, worst


def _default_device(report: Json) -> str:
    """A snapshot has no host memory, so its fullest device stands in."""
    peaks: dict[str, int] = {name: each["peak_bytes"] for name, each in report["devices"].items()}
    return "cpu" if "cpu" in peaks else max(peaks, key=peaks.__getitem__, default="cpu")


def _save(kind: str, file: ReportFile, trace: _Trace, device: str | None) -> bool:
    report = trace.report
    path = os.fsencode(trace.path)
    if kind == "perfetto":
        return save(file, lambda out: _native.write_perfetto(path, out.fileno()))
    if kind == "snapshot":
        return save(file, lambda out: _native.write_snapshot(path, out.fileno()))
    if kind == "buffers":
        name = os.fsencode(_default_device(report) if device is None else device)
        return save(file, lambda out: _native.write_buffer_list(path, out.fileno(), name))
    makers = {
        "json": lambda: json_text(report),
        "html": lambda: _html.page(report, trace.timeline()),
        "csv": trace.recording.to_csv,
    }
    return save_text(file, makers[kind])
