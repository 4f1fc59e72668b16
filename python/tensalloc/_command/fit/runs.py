"""Finds the one trace that stands for a run, which may be a job of many processes."""

import dataclasses
from pathlib import Path

from tensalloc._command import inputs
from tensalloc._command.job import folder as job_folder
from tensalloc._command.job.traces import Traced, Traces
from tensalloc._command.text import format_size

_NOTABLE_SHARE = 0.02


@dataclasses.dataclass
class Run:
    size: int
    trace: str
    name: str  # for messages
    notes: list[str]
    was_killed: bool = False


def from_file(size: int, name: str) -> Run:
    if folder := job_folder.find(name):
        if process := main_process(folder):
            return Run(size, process[0].rank.trace, name, process[1])
        raise inputs.BadInput(name, "none of the job's traces can be read")
    path = inputs.as_trace(name)
    if not inputs.is_trace(path):
        inputs.read_trace(name, path)  # which says what the file is instead
    return Run(size, path, name, [])


def main_process(folder: Path) -> tuple[Traced, list[str]] | None:
    """Return the worst of the processes that train, or else of all, and what that leaves out."""
    traces = Traces(folder, keep=True)
    traces.discover()
    processes, _, notes = traces.results()
    if not processes:
        return None
    main = max(processes, key=lambda each: (each.rank.step_count > 0, each.rank.badness()))
    least = _NOTABLE_SHARE * sum(main.rank.peaks.values())
    peaks = [sum(each.rank.peaks.values()) for each in processes if each.pid != main.pid]
    if others := [peak for peak in peaks if peak > least]:
        notes.append(
            f"the answer is for one process of {len(others) + 1}; the peaks of the others add up "
            f"to {format_size(sum(others))} in this run"
        )
    return main, notes
