"""Starts the command, watches its job until it ends, and writes the reports."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from tensalloc import _html, _native
from tensalloc._command.job import launch, procfs
from tensalloc._command.job.folder import Folder
from tensalloc._command.job.meter import Meter
from tensalloc._command.job.signals import Relay, end_as
from tensalloc._command.job.summary import JobReport
from tensalloc._command.job.traces import Traces
from tensalloc._command.layout import Layout
from tensalloc._command.outputs import json_text, save_text
from tensalloc._command.report_file import ReportFile
from tensalloc._command.text import printable
from tensalloc._job_settings import FOLDER
from tensalloc._notice import notice, write_stderr

_SHORTEST_PAUSE = 0.025
_PAUSE_OVER_COST = 50  # so that looking takes 2% of a core at most, on a host of any size
_SECONDS_BETWEEN_STORES = 10
_SECONDS_BETWEEN_NEW_PEAKS = 1  # `tensalloc top` shows the stored peak
# SIGKILL follows SIGTERM if the command does not end in time, and would leave no report.
_SECONDS_TO_END = 2


class Supervisor:
    def __init__(
        self,
        folder: Folder,
        files: Mapping[str, ReportFile],
        layout: Layout,
        *,
        trace_limit: int = 0,
    ) -> None:
        self._folder = folder
        self._files = files
        self._layout = layout
        self._traces = Traces(folder.path, keep="trace" in files, limit=trace_limit)
        self._meter = Meter()
        self._relay = Relay()
        self._report_due = float("inf")
        self._stored_at = time.monotonic()
        self._stored_peak = -1

    def run(self, program: str, arguments: list[str], variables: dict[str, str]) -> NoReturn:
        supervisor = os.getpid()
        command = os.fork()
        if command == 0:
            _native.die_with_parent(supervisor)
            self._relay.restore_in_child()
            launch.become(program, arguments, variables | {FOLDER: str(self._folder.path)})
        self._meter.add(command, supervisor)

        pause = _SHORTEST_PAUSE
        while (status := self._reap(command)) is None:
            if received := self._relay.wait(pause):
                self._on_signal(*received, command)
            _sparing_the_job(self._attend)
            pause = max(_SHORTEST_PAUSE, _PAUSE_OVER_COST * self._meter.cost_of_poll)
        self._relay.close()
        _sparing_the_job(lambda: self._report(is_last=True))
        self._folder.close()
        end_as(status)

    def _reap(self, command: int) -> int | None:
        # As the first process of a container, this is also the parent of every orphan.
        while (ended := os.waitpid(-1, os.WNOHANG))[0] != 0:
            if ended[0] == command:
                return ended[1]
            if ended[0] == self._relay.bystander:
                self._relay.bystander = None
        return None

    def _on_signal(self, number: int, sender: int, command: int) -> None:
        # What the command sends to its parent is meant for whoever started the job.
        target = os.getppid() if sender == command else command
        is_passed_on = target > 0  # the first process of a container has no parent
        if number == signal.SIGUSR1:
            self._report_due = 0
            is_passed_on &= number in procfs.signals(command, "SigCgt") and sender != command
        elif number == signal.SIGTERM:
            self._report_due = min(self._report_due, time.monotonic() + _SECONDS_TO_END)
        if not self._relay.has_reached(number, command) and is_passed_on:
            with contextlib.suppress(PermissionError):  # it is another user's
                os.kill(target, number)

    def _attend(self) -> None:
        self._look()
        self._traces.make_room(spared_parent=os.getpid())
        has_grown = self._meter.peak_pss_bytes > 1.01 * self._stored_peak
        pause = _SECONDS_BETWEEN_NEW_PEAKS if has_grown else _SECONDS_BETWEEN_STORES
        if time.monotonic() >= self._stored_at + pause:
            self._stored_at, self._stored_peak = time.monotonic(), self._meter.peak_pss_bytes
            self._folder.store(self._meter.measurements())
        if self._folder.take_request() or time.monotonic() >= self._report_due:
            self._report_due = float("inf")
            self._report(is_last=False)

    def _look(self) -> None:
        for trace in self._traces.discover():
            self._meter.add(trace.pid, trace.parent)
            if trace.parent == os.getpid():
                self._folder.link_early(trace.path)
        self._meter.poll(ours=[self._relay.bystander])
        self._traces.keep_up(self._meter.running)

    def _report(self, *, is_last: bool) -> None:
        self._look()
        measured = self._meter.measurements()
        self._folder.store(measured)
        report = JobReport(self._traces, measured)
        if is_last and report.worst:
            self._folder.publish(report.worst.traced.rank, report.ranks)
        save_reports(report, self._files)
        for warning in report.warnings:
            notice(printable(warning))
        heading = "" if is_last else "The report so far:\n\n"
        write_stderr(f"\n{heading}{report.text(self._layout)}")


def save_reports(report: JobReport, files: Mapping[str, ReportFile]) -> None:
    if "json" in files:
        save_text(files["json"], lambda: json_text(report.to_dict()))
    if "html" in files:
        save_text(files["html"], lambda: _html.page(report.to_dict(), report.timeline()))


def _sparing_the_job(work: Callable[[], None]) -> None:
    """The command dies with the supervisor, so no failure of the supervisor's may end that."""
    try:
        work()
    except Exception as error:
        if repr(error) not in _failures:
            _failures.add(repr(error))
            notice(f"the job goes on, but its report may be incomplete: {error!r}")


_failures: set[str] = set()
