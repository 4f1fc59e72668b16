"""Follows the trace of one process, and tells whether that process still runs."""

import collections
import dataclasses
import enum
import fcntl
import json
import os
import struct
import time
from collections.abc import Mapping

from tensalloc import _native
from tensalloc._command.ranks import Json
from tensalloc._command.top.history import History, Sample

_FIRST_RECORD = 24  # the header and the first seal come before it
_HEAD_BYTES = 1024
_F_OFD_GETLK = 36  # a Python that was built with old headers lacks the name
_RANGE_LOCK = struct.Struct("hhqqi4x")  # struct flock

# A device and "live" or "reserved", or else RSS.
Series = tuple[str, str]
RSS: Series = "cpu", "RSS"


class State(enum.Enum):
    RUNNING = "running"
    UNKNOWN = "unknown"  # the trace has no end, and its file system cannot say if it has a writer
    BROKEN = "unreadable"  # the figures stop at some point, whatever the process has done since
    GONE = "gone"  # the process has left a trace without an end
    ENDED = "ended"
    WAITING = "waiting"  # there is no trace yet


@dataclasses.dataclass(frozen=True)
class Process:
    """What is known of one process at one refresh."""

    path: str
    name: str
    pid: int | None  # only a job's folder tells it
    state: State = State.WAITING
    problem: str = ""  # why it is waiting or unreadable
    figures: Json = dataclasses.field(default_factory=dict)  # of ta_trace_follower_json, or empty
    history: Mapping[Series, tuple[Sample, ...]] = dataclasses.field(default_factory=dict)
    is_replacement: bool = False  # of another trace that was followed under this name

    @property
    def may_run(self) -> bool:
        return self.state in (State.RUNNING, State.UNKNOWN)

    @property
    def devices(self) -> dict[str, Json]:
        return dict(self.figures.get("devices", {}))

    @property
    def rss_bytes(self) -> int | None:
        memory = self.figures.get("process")
        return memory["end"]["rss_bytes"] if memory else None


def has_writer(path: str) -> bool | None:
    """Say whether a process holds the trace's lock, or return None if that cannot be known.

    Unlike a pid, the lock means the same in another container or on another host. This only
    asks: holding a lock even for a moment could keep a job from starting.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            found = fcntl.fcntl(file, _F_OFD_GETLK, _RANGE_LOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
            if _RANGE_LOCK.unpack(found)[0] != fcntl.F_UNLCK:
                return True
            # A writer that has just put a new file under this name has let go of the old one.
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return False
    except OSError:
        return None
    return has_writer(path)


class Follower:
    def __init__(self, process: Process) -> None:
        self._blank = process
        self._start_over()

    def _start_over(self) -> None:
        self.process = self._blank
        self._native: _native.Profile | None = None
        self._head = b""  # the first records, by which another trace is told from this one
        self._settled: object = None  # the file's status when it was found to have no more
        self._has_no_lock = False  # it has grown without one, as when it is on another host
        self._histories: dict[Series, History] = collections.defaultdict(History)
        self._seconds = 0.0
        self._read_at = 0.0

    def refresh(self) -> None:
        try:
            status = os.stat(self.process.path)
            signature = status.st_ino, status.st_size, status.st_mtime_ns
            if signature != self._settled:
                self._follow()
                is_settled = self.process.state in (State.ENDED, State.GONE)
                self._settled = signature if is_settled else None
        except FileNotFoundError:
            if not self.process.figures:
                self._set(State.WAITING, f"{self.process.path} does not exist yet")
            elif self._settled is None:
                self._set(State.BROKEN, f"{self.process.path} has been removed or renamed")
        except OSError as error:
            why = f"cannot read {self.process.path}: {error.strerror}" if error.strerror else error
            self._set(State.BROKEN, str(why))
        except (ValueError, MemoryError) as error:
            self._set(State.BROKEN, str(error))

    def _follow(self) -> None:
        start = _read_head(self.process.path)
        head = (start or b"")[_FIRST_RECORD:]
        if self._native:
            self._read(self._native)
        has_stopped = self._native is None or self.process.state is State.BROKEN
        if has_stopped and self.process.figures and not head.startswith(self._head):
            self._blank = dataclasses.replace(self._blank, is_replacement=True)
            self._start_over()
        if not self.process.figures:
            if start == b"":
                self._set(State.WAITING, f"{self.process.path} is empty so far")
                return
            self._native = _native.Profile.follow(os.fsencode(self.process.path))
            self._read(self._native)
        self._head = head

    def _read(self, native: _native.Profile) -> None:
        native.catch_up(False)
        is_locked = has_writer(self.process.path)
        if is_locked is False:
            native.catch_up(False)  # it may have written its end meanwhile
        figures, before = json.loads(native.current()), self.process.figures
        has_grown = bool(before) and _progress(figures) != _progress(before)
        self._has_no_lock |= has_grown and self.process.state is State.GONE
        self._has_no_lock &= not is_locked

        problem = native.trace_problem()
        if problem:
            state = State.BROKEN
        elif figures["is_over"]:
            state = State.ENDED
            self._native = None
        elif is_locked is None or self._has_no_lock:
            state = State.RUNNING if has_grown else State.UNKNOWN
        else:
            state = State.RUNNING if is_locked else State.GONE
        self.process = dataclasses.replace(self.process, figures=figures)
        self._set(state, problem or "")
        if not before:
            self._add_past(json.loads(native.timeline()))
        self._add_present(is_first=not before)

    def _set(self, state: State, problem: str) -> None:
        self.process = dataclasses.replace(self.process, state=state, problem=problem)

    def _add_past(self, timeline: Json) -> None:
        for name, device in timeline["devices"].items():
            readings = device.get("readings", [])
            timed = [(point.get("time_ns"), point) for point in device["points"] + readings]
            timed += [(reading.get("until_ns"), reading) for reading in readings]
            for time_ns, point in sorted((p for p in timed if p[0]), key=lambda pair: pair[0]):
                rss = point["rss_bytes"] if name == "cpu" else None
                levels = {(name, "live"): point["bytes"], RSS: rss}
                self._add(time_ns / 1e9, levels | {(name, "reserved"): point.get("reserved_bytes")})

    def _add_present(self, *, is_first: bool) -> None:
        # An idle process writes nothing, so the time goes on by this clock until it next does.
        now = time.monotonic()
        passed = now - self._read_at if self.process.may_run and not is_first else 0
        self._seconds = max(self._seconds + passed, self.process.figures["time_ns"] / 1e9)
        self._read_at = now
        has_past = is_first and bool(self._histories)  # which has the highest moments already
        levels = {RSS: self.process.rss_bytes}
        for name, device in self.process.devices.items():
            levels[name, "live"] = device["live_bytes" if has_past else "recent_peak_bytes"]
            levels[name, "reserved"] = device["reserved_bytes"]
        self._add(self._seconds, levels)
        history = {series: each.samples() for series, each in self._histories.items()}
        self.process = dataclasses.replace(self.process, history=history)

    def _add(self, seconds: float, levels: Mapping[Series, int | None]) -> None:
        for series, level in levels.items():
            if level is not None:
                self._histories[series].add(seconds, level)


def _progress(figures: Json) -> tuple[int, int]:
    return figures["event_count"], figures["time_ns"]


def _read_head(path: str) -> bytes | None:
    """Return None for what is no file, which is left for the native follower to refuse."""
    if not os.path.isfile(path):  # merely opening a pipe would disturb it
        return None
    with open(path, "rb", buffering=0) as file:
        return file.read(_HEAD_BYTES).rstrip(b"\0")  # a writer first fills its file with zeros
