"""Reads the traces in a job's folder, while they are written or afterwards."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from tensalloc import _native
from tensalloc._command.job import procfs
from tensalloc._command.job.meter import MOST_ENDED
from tensalloc._command.ranks import Json, Rank
from tensalloc._profile import profile

TRACE_NAME = re.compile(r"(\d+)-(\d+)-\d+\.trace")
REMOVED = "traces-removed"  # an empty file, which says that the folder lacks some

# A trace is left alone until this much is unread, so that a short job's are read only at its end.
_BACKLOG = 8 * 2**20
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Traced:
    """What is kept of each trace, since a job can have thousands."""

    pid: int
    parent: int
    command: str
    rank: Rank
    leaks: list[Json]
    process: Json | None
    verdict: Json
    unseen: list[str]
    warnings: list[str]


class Worst(NamedTuple):
    traced: Traced
    recording: profile
    report: Json


class _Stored(NamedTuple):
    traced: Traced
    size: int


class _Open:
    def __init__(self, path: Path, pid: int, parent: int) -> None:
        self.path, self.pid, self.parent = path, pid, parent
        self._follower: _native.Profile | None = None
        self._done = 0

    def has_backlog(self) -> bool:
        return self.path.stat().st_size - self._done > _BACKLOG

    def catch_up(self, *, discard: bool) -> _native.Profile:
        self._follower = self._follower or _native.Profile.follow(os.fsencode(self.path))
        self._done = self._follower.catch_up(discard)
        return self._follower

    def read(self, *, discard: bool) -> Worst:
        recording = profile()
        recording._recording = self.catch_up(discard=discard)
        report = recording.to_dict()
        command = b""
        with contextlib.suppress(OSError):
            command = self.path.with_suffix(".command").read_bytes()
        leaks = [
            leak | {"device": name}
            for name, device in report["devices"].items()
            for leak in device["leaks"]
        ]
        traced = Traced(
            self.pid,
            self.parent,
            procfs.command_text(command),
            Rank.of(str(self.path), report),
            leaks,
            *(report[field] for field in ("process", "verdict", "unseen", "warnings")),
        )
        return Worst(traced, recording, report)


class Traces:
    """Unless they are to be kept, traces give their disk space back as they are read."""

    def __init__(self, folder: Path, *, keep: bool, limit: int = 0) -> None:
        """`limit` is that of --trace-limit, for the supervisor of such a job."""
        self.left_out: set[int] = set()  # ended processes that were too many to keep
        self._folder = folder
        self._keep = keep
        self._limit = limit
        self._on_disk: list[_Stored] = []  # of ended processes, if there is a limit
        self._may_lack_room = False
        self._known: set[str] = set()
        self._open: list[_Open] = []
        self._finished: list[Traced] = []
        self._worst: Worst | None = None
        self._unreadable: list[str] = []

    def discover(self) -> list[_Open]:
        """Return the traces that have appeared since the last call."""
        try:
            names = set(os.listdir(self._folder))
        except OSError:  # the job may have cleaned up the temporary folder
            return []
        matches = filter(None, map(TRACE_NAME.fullmatch, sorted(names - self._known)))
        new = [_Open(self._folder / match[0], int(match[1]), int(match[2])) for match in matches]
        self._known = names
        self._open += new
        return new

    def keep_up(self, running: Container[int]) -> None:
        """Finish with the traces of processes that have ended, and read on in the long ones."""
        for trace in self._open:
            if trace.pid not in running:
                self._finish(trace)
                continue
            with contextlib.suppress(OSError, ValueError, MemoryError):  # `results` will tell
                # A trace with a limit must be read before it is overwritten.
                if self._limit or trace.has_backlog():
                    trace.catch_up(discard=not self._keep)
        self._open = [trace for trace in self._open if trace.pid in running]

    def make_room(self, *, spared_parent: int) -> None:
        """Remove the least telling traces of ended processes, until the rest fit in the limit.

        The worst of each rank and those of `spared_parent`'s children stay, since the files of
        --trace are links to them.
        """
        if not self._may_lack_room:
            return
        self._may_lack_room = False
        by_badness = sorted(self._on_disk, key=lambda each: each.traced.rank.badness())
        spared = {each.traced.rank.number: each.traced for each in by_badness}
        if self._worst:
            spared[self._worst.traced.rank.number] = self._worst.traced
        # Of equals, the latest comes first.
        ranked = sorted(self._on_disk, key=lambda each: _interest(each.traced))[::-1]
        room, removed = self._limit, set()
        for place, (traced, size) in enumerate(ranked):
            if spared[traced.rank.number] is traced or traced.parent == spared_parent:
                continue
            if size <= room and place < MOST_ENDED:
                room -= size
            else:
                removed.add(traced.rank.trace)
        if removed:
            with contextlib.suppress(OSError):  # removing them matters most on a full disk
                (self._folder / REMOVED).touch()
            self._on_disk = [
                each for each in self._on_disk if each.traced.rank.trace not in removed
            ]
        for path in removed:
            _remove(Path(path))

    def results(self) -> tuple[list[Traced], Worst | None, list[str]]:
        """Return all traces as they are now, the worst of them, and why any cannot be read."""
        traces, worst, problems = list(self._finished), self._worst, list(self._unreadable)
        # A supervisor has read them before it removed them.
        if not self._limit and REMOVED in self._known:
            problems.append(
                "some processes that had ended are left out: their traces were removed to keep to "
                "--trace-limit"
            )
        for trace in self._open:
            if reading := self._read(trace, problems):
                traces.append(reading.traced)
                worst = _worse(worst, reading)
        return traces, worst, problems

    def _finish(self, trace: _Open) -> None:
        if reading := self._read(trace, self._unreadable):
            self._finished.append(reading.traced)
            self._worst = _worse(self._worst, reading)
            if self._limit:
                self._on_disk.append(_Stored(reading.traced, _disk_space(trace.path)))
                self._may_lack_room = True
        if len(self._finished) > 2 * MOST_ENDED:
            self._finished.sort(key=_interest, reverse=True)
            self.left_out.update(each.pid for each in self._finished[MOST_ENDED:])
            del self._finished[MOST_ENDED:]
        if not self._keep or (self._limit and not _has_content(trace.path)):
            _remove(trace.path)

    def _read(self, trace: _Open, problems: list[str]) -> Worst | None:
        try:
            return trace.read(discard=not self._keep)
        except (OSError, ValueError, MemoryError) as error:
            # The malloc front removes its trace when Python takes over. And a trace that has no
            # header, because its process has just begun or was killed then, has no events either.
            if trace.path.exists() and _has_content(trace.path):
                problems.append(f"the trace of process {trace.pid} cannot be read: {error}")
            return None


def _files_of(trace: Path) -> tuple[Path, Path]:
    return trace, trace.with_suffix(".command")


def _remove(trace: Path) -> None:
    for path in _files_of(trace):
        with contextlib.suppress(OSError):
            path.unlink()


def _disk_space(trace: Path) -> int:
    size = 0
    for path in _files_of(trace):
        with contextlib.suppress(OSError):
            size += -(-path.stat().st_size // _BLOCK) * _BLOCK
    return size


def _interest(trace: Traced) -> tuple[object, ...]:
    return bool(trace.warnings), bool(trace.verdict["growing"]), trace.rank.badness()


def _has_content(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(file.read(1).strip(b"\0"))
    return True


def _worse(known: Worst | None, other: Worst) -> Worst:
    is_worse = known is None or other.traced.rank.badness() > known.traced.rank.badness()
    return other if is_worse or known is None else known
