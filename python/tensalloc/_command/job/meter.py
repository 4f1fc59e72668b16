"""Measures a job's processes from outside."""

import dataclasses
import os
import time
from collections.abc import Container

from tensalloc._command.job import procfs
from tensalloc._command.job.history import History, Reading
from tensalloc._job_settings import OUTSIDE_JOB

# PSS is slow to read. It is read again after this many times as long as that took, or sooner if the
# job may be at a new peak.
_USUAL_PAUSE = 100
_PAUSE_WHILE_GROWING = 15
_GROWTH = 0.01
MOST_ENDED = 1000  # of more ended processes than this, the largest are kept
_FORKED_BYTES = 16 * 2**20  # a process that shares less has little to copy
_PARTS_OF_A_RUN = 8
_SECONDS_TO_START_A_POOL = 2


@dataclasses.dataclass
class Measured:
    """The highest figures of one process. Each may be from another moment."""

    pid: int
    parent: int
    command: str
    peak_pss_bytes: int = 0
    peak_anonymous_bytes: int = 0
    peak_private_bytes: int = 0
    least_shared_bytes: int | None = None  # of a fork's written pages, while it had its parent


@dataclasses.dataclass(frozen=True)
class Measurements:
    peak_pss_bytes: int
    peak_shared_bytes: int
    piled_up_bytes: int  # what the job has grown by, if ever more processes run at once; or 0
    processes: list[Measured]
    history: list[Reading]


class Meter:
    def __init__(self) -> None:
        self.running: dict[int, Measured] = {}
        self.cost_of_poll = 0.0  # in seconds, without reading PSS
        self._ended: list[Measured] = []
        self.peak_pss_bytes = 0
        self._peak_shared_bytes = 0
        self._classified: set[int] = {os.getpid()}
        self._outsiders: set[int] = set()
        self._next_reading = 0.0
        self._next_reading_while_growing = 0.0
        self._resident_at_reading = 0
        self._faulted_at_reading: dict[int, int] = {}
        self._most_at_once = 1
        self._times_of_most: list[float] = []
        self._last_seen = 0.0  # the time of the last poll that found a process
        self._pss_alone = 0
        self._began = time.monotonic()
        self._history = History()

    def add(self, pid: int, parent: int) -> None:
        self._classified.add(pid)
        self.running.setdefault(pid, Measured(pid, parent, ""))

    def measurements(self) -> Measurements:
        seen = [
            each for each in (*self._ended, *self.running.values()) if each.peak_anonymous_bytes
        ]
        piled_up = self.peak_pss_bytes - self._pss_alone if self._processes_pile_up() else 0
        history = list(self._history.readings)
        return Measurements(self.peak_pss_bytes, self._peak_shared_bytes, piled_up, seen, history)

    def _processes_pile_up(self) -> bool:
        """Say whether their number has risen in all but one part of the time since it first did."""
        times = self._times_of_most
        if not times or times[-1] - times[0] < _SECONDS_TO_START_A_POOL:
            return False
        part = (self._last_seen - times[0]) / _PARTS_OF_A_RUN
        return len({(each - times[0]) // part for each in times}) >= _PARTS_OF_A_RUN - 1

    def poll(self, ours: Container[int | None]) -> None:
        """Look for processes that have begun or ended, and measure those that run."""
        began = time.process_time()
        present = procfs.process_ids()
        self._find_descendants(present, ours)
        self._ended += [self.running.pop(pid) for pid in self.running.keys() - present]
        if len(self._ended) > 2 * MOST_ENDED:
            self._ended.sort(key=lambda process: -process.peak_anonymous_bytes)
            del self._ended[MOST_ENDED:]

        residents = {pid: procfs.resident(pid) for pid in {os.getpid(), *self.running}}
        # Between vfork and exec, a child shows its parent's memory as its own.
        counted = [
            process
            for pid, process in self.running.items()
            if residents[pid].total and residents[pid] != residents.get(process.parent)
        ]
        counted = [process for process in counted if self._is_in_job(process)]
        for process in counted:
            anonymous = residents[process.pid].anonymous
            process.peak_anonymous_bytes = max(process.peak_anonymous_bytes, anonymous)
        if counted:
            self._note_count(len(counted))

        total = sum(residents[process.pid].total for process in counted)
        growth = max(total - self._resident_at_reading, self._possibly_copied())
        is_growing = growth > total * _GROWTH
        due = self._next_reading_while_growing if is_growing else self._next_reading
        self.cost_of_poll = time.process_time() - began
        if time.monotonic() >= due:
            self._read_pss(counted)
            self._resident_at_reading = total

    def _note_count(self, count: int) -> None:
        self._last_seen = time.monotonic()
        if count > self._most_at_once:
            self._most_at_once = count
            self._times_of_most.append(self._last_seen)
        if not self._times_of_most:
            self._pss_alone = self.peak_pss_bytes

    def _possibly_copied(self) -> int:
        """Copy-on-write leaves the resident size as it was, and shows only in page faults."""
        faulted = self._faulted_at_reading.items()
        return sum(max(procfs.faulted_bytes(pid) - before, 0) for pid, before in faulted)

    def _find_descendants(self, present: set[int], ours: Container[int | None]) -> None:
        self._classified &= present
        new = present - self._classified
        parents = {pid: procfs.parent(pid) for pid in new if pid not in ours}
        self._classified |= present
        while children := [pid for pid, parent in parents.items() if parent in self.running]:
            for pid in children:
                self.add(pid, parents.pop(pid))

    def _is_in_job(self, process: Measured) -> bool:
        """Leave out the compiler of an adapter. This also follows the command through exec."""
        command = procfs.read(process.pid, "cmdline")
        if command and (text := procfs.command_text(command)) != process.command:
            process.command = text
            if OUTSIDE_JOB.encode() in procfs.read(process.pid, "environ"):
                process.peak_pss_bytes = process.peak_anonymous_bytes = 0
                self._outsiders.add(process.pid)
            else:
                self._outsiders.discard(process.pid)
        return process.pid not in self._outsiders

    def _read_pss(self, processes: list[Measured]) -> None:
        began = time.process_time()
        rollups = [(process, procfs.proportional(process.pid)) for process in processes]
        rollups = [(process, rollup) for process, rollup in rollups if rollup]
        self._faulted_at_reading = {}
        for process, rollup in rollups:
            process.peak_pss_bytes = max(process.peak_pss_bytes, rollup["Pss"])
            self._note_sharing(process, rollup)
        self._note_peaks({process.pid: rollup for process, rollup in rollups})

        cost = time.process_time() - began
        self._next_reading = time.monotonic() + _USUAL_PAUSE * cost
        self._next_reading_while_growing = time.monotonic() + _PAUSE_WHILE_GROWING * cost

    def _note_peaks(self, rollups: dict[int, dict[str, int]]) -> None:
        """Processes are read in turn, and a page whose sharers change meanwhile can count twice.

        So a new peak is read again. The lesser of each process's two readings is no more than it
        had at the moment between the rounds, unless it fell and rose again in that time.
        """

        def lesser(line: str, again: dict[int, dict[str, int]]) -> dict[int, int]:
            return {pid: min(rollups[pid].get(line, 0), again[pid].get(line, 0)) for pid in rollups}

        def total(line: str, again: dict[int, dict[str, int]]) -> int:
            return sum(lesser(line, again).values())

        again = rollups
        if len(rollups) > 1 and (
            total("Pss", again) > self.peak_pss_bytes
            or total("Pss_Shmem", again) > self._peak_shared_bytes
        ):
            again = {pid: procfs.proportional(pid) for pid in rollups}
        self.peak_pss_bytes = max(self.peak_pss_bytes, total("Pss", again))
        self._peak_shared_bytes = max(self._peak_shared_bytes, total("Pss_Shmem", again))
        if rollups:
            self._history.add(int(1000 * (time.monotonic() - self._began)), lesser("Pss", again))

    def _note_sharing(self, process: Measured, rollup: dict[str, int]) -> None:
        if not procfs.is_fork(process.pid):
            if procfs.parent(process.pid):  # it has not simply ended
                process.least_shared_bytes = None
            return
        if process.parent not in self.running:
            return
        shared, least = rollup["Shared_Dirty"], process.least_shared_bytes
        process.least_shared_bytes = shared if least is None else min(shared, least)
        process.peak_private_bytes = max(process.peak_private_bytes, rollup["Private_Dirty"])
        if shared >= _FORKED_BYTES:
            self._faulted_at_reading[process.pid] = procfs.faulted_bytes(process.pid)
