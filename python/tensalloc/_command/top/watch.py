"""Keeps a follower for each process, as processes come and go."""

import contextlib
import dataclasses
import os
import time
from pathlib import Path

from tensalloc._command.job import procfs
from tensalloc._command.job.folder import load_measurements
from tensalloc._command.job.summary import short_name
from tensalloc._command.top.process import Follower, Process, State, has_writer
from tensalloc._command.top.sources import Source, pid_of, traces_in

# Of a job's processes that do not run, or are not known to, only the latest are kept.
MOST_STOPPED = 32
_MOST_UNKNOWN = 256


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """All that is known at one refresh. It never changes, so another thread may show it."""

    title: str
    taken_at: float  # the wall clock's time when the reading began
    processes: list[Process]  # those with figures, in the order in which they began
    awaited: list[str]  # what is not there yet
    problems: list[str]  # why a trace or a folder gives no figures at all
    earlier_count: int  # a job's processes that stopped too long ago to be kept
    peak_pss_bytes: int | None  # of a job


class _Job:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.followers: dict[str, Follower] = {}
        self.peak_pss_bytes: int | None = None
        self.earlier: set[str] = set()
        self._superseded: set[str] = set()
        self._listed: object = None

    def refresh(self) -> None:
        # Two changes within one tick of the file system's clock leave the same time.
        changed = os.stat(self.folder).st_mtime
        if changed != self._listed:
            self._list()
            self._listed = changed if time.time() - changed > 2 else None
        for follower in self.followers.values():
            follower.refresh()
        self._forget({path: each.process.state for path, each in self.followers.items()})

    def _list(self) -> None:
        paths = traces_in(self.folder)
        self.earlier.intersection_update(paths)
        self._superseded.intersection_update(paths)
        known = self.followers
        paths = [path for path in paths if path not in self.earlier]
        paths = [path for path in paths if path not in self._superseded]
        self.followers = {path: known.get(path) or Follower(_member(path)) for path in paths}
        # A job can have had thousands of workers, and most of their traces need no reading.
        by_lock = {True: State.RUNNING, False: State.GONE, None: State.UNKNOWN}
        self._forget({path: by_lock[has_writer(path)] for path in paths if path not in known})
        with contextlib.suppress(ValueError):  # `tensalloc report` says what is wrong with them
            measured = load_measurements(Path(self.folder))
            self.peak_pss_bytes = measured.peak_pss_bytes if measured else None

    def _forget(self, states: dict[str, State]) -> None:
        # A process that runs another program begins another trace.
        latest = {each.process.pid: path for path, each in self.followers.items()}
        for path, state in states.items():
            if state is not State.RUNNING and latest[self.followers[path].process.pid] != path:
                self._superseded.add(path)
                del self.followers[path]
        idle = [path for path in states if states[path] is not State.RUNNING]
        idle = [path for path in idle if path in self.followers]
        unknown = [path for path in idle if states[path] is State.UNKNOWN]
        stopped = [path for path in idle if states[path] is not State.UNKNOWN]
        for paths, most in (stopped, MOST_STOPPED), (unknown, _MOST_UNKNOWN):
            for path in sorted(paths, key=_modified)[:-most] if len(paths) > most else []:
                self.earlier.add(path)
                del self.followers[path]


class Watch:
    def __init__(self, names: list[str]) -> None:
        self._title = " ".join(names)
        self._sources = [Source(name) for name in names]
        self._files: dict[str, Follower] = {}
        self._jobs: dict[str, _Job] = {}

    def refresh(self) -> Snapshot:
        began = time.time()
        self._find()
        awaited, problems = [], []
        for follower in self._files.values():
            follower.refresh()
            if follower.process.state is State.WAITING:
                awaited.append(follower.process.problem)
        followers = list(self._files.values())
        for job in self._jobs.values():
            try:
                job.refresh()
            except OSError as error:
                problems.append(f"cannot read {job.folder}: {error.strerror}")
                continue
            followers += job.followers.values()
            if not any(each.process.figures for each in job.followers.values()):
                awaited.append(f"{job.folder} has no trace yet")
        processes = [follower.process for follower in followers]
        problems += [
            each.problem for each in processes if each.state is State.BROKEN and not each.figures
        ]
        # The peaks of several jobs were at different times, so they have no sum.
        peaks = [job.peak_pss_bytes for job in self._jobs.values()]
        return Snapshot(
            self._title,
            began,
            [each for each in processes if each.figures],
            awaited,
            problems,
            sum(len(job.earlier) for job in self._jobs.values()),
            peaks[0] if len(peaks) == 1 else None,
        )

    def _find(self) -> None:
        found = [source.find() for source in self._sources]
        files = {os.path.realpath(path): path for each in found for path in each.files}
        folders = {os.path.realpath(path): path for each in found for path in each.folders}
        self._files = {
            key: self._files.get(key) or Follower(Process(path, os.path.basename(path), None))
            for key, path in files.items()
        }
        self._jobs = {key: self._jobs.get(key) or _Job(path) for key, path in folders.items()}


def _member(path: str) -> Process:
    command = b""
    with contextlib.suppress(OSError):
        command = Path(path).with_suffix(".command").read_bytes()
    return Process(path, short_name(procfs.command_text(command)), pid_of(path))


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
