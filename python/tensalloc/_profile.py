"""Profiles, and their reports."""

import contextlib
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Literal, get_args

from tensalloc import _adapters, _cells, _native, _ranks, _retainers, _unseen
from tensalloc._host import read_size
from tensalloc._notice import notice
from tensalloc._steps import StepRule

Grouping = Literal["op", "module", "line", "phase", "forward_op", "library_line"]
FileName = str | bytes | os.PathLike[str] | os.PathLike[bytes]

GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)  # in the order of ta_label
IN_JOB, ONLY_NEW, UNTIMED, IMPORTED, ALONGSIDE = 1, 2, 4, 8, 16  # the flags of ta_profile_options


class profile(_native.Block):
    """A context manager that records which op holds how much memory while its block runs.

    One profile is active at a time, and it sees every thread. The reports can be read during the
    block, and are frozen when it ends.

    trace: a file to stream every event to, which `load` reads even if the process was killed. In a
        job of several ranks each has its own: run.trace becomes run.rank0.trace.
    trace_limit: the most that file may take, in bytes or as in "64MiB". Its oldest events are then
        overwritten, and their figures kept.
    lines: label buffers with the line of your code that made them.
    modules: label buffers with their place in the model, as in "encoder.layers.3.mlp".
    """

    _of_job: ClassVar["profile | None"] = None  # the one that records this process for its job

    def __init__(
        self,
        *,
        trace: FileName | None = None,
        trace_limit: int | str | None = None,
        lines: bool = True,
        modules: bool = True,
    ) -> None:
        self._trace = None if trace is None else _ranks.own_path(_path("trace", trace))
        self._trace_limit = read_trace_limit("trace_limit", trace_limit, self._trace)
        self._switches = _adapters.Switches(_flag("lines", lines), _flag("modules", modules))
        self._recording: _native.Profile | None = None
        self._flags = 0
        self._explains_leaks = True  # by searching for their retainers
        self._active = False
        self._steps = StepRule()
        self._after_optimizer_step: Callable[[], None] | None = None  # one that ended a step
        # The id of the process that should warn if the trace stops, so that a forked child does
        # not. It becomes None once the warning has been given.
        self._trace_watcher = None if trace is None else os.getpid()

    def __enter__(self) -> "profile":
        if self._recording is not None:
            raise RuntimeError("this profile has been entered before: make a new one")
        if any(self._switches) and not _native.can_read_frames():
            notice(
                "cannot read this Python's frames, so no line or PyTorch module will be named, "
                "and NumPy's arrays will share one row. Every byte is still counted."
            )
        # A job has processes that nobody chose to profile, and their own profiles must work.
        if not self._alongside() and profile._of_job is not None and profile._of_job._active:
            _native.note_unseen(f"process {os.getpid()}, once it began a profile of its own")
            profile._of_job.__exit__()
        if not (self._alongside() and _adapters.is_profiling()):  # it would rename others' lines
            _native.note_script_folder()
        _cells.name_cells()
        _native.watch_imports(_unseen.note_libraries)
        _adapters.prepare_for_profile()
        # Ctrl-C can arrive after any call, and a `with` whose __enter__ raises calls no __exit__.
        try:
            self._recording = _record(self._trace, self._flags, self._trace_limit)
            self._active = True
            if self._explains_leaks:
                _native.begin_searches(_retainers.search)
            _unseen.note_libraries()
            _adapters.start_profiling(self._switches, self._on_optimizer_step, self._alongside())
            self._check_trace()
        except BaseException:
            if self._active:
                self.__exit__()
            raise
        return self

    def _end(self) -> None:
        """Do the work of __exit__, which calls this again if it is interrupted."""
        recording = self._begun()
        if not self._active:
            return
        # The adapters stop first. Another thread may begin a profile as soon as the recording has
        # ended, and stopping them after that would stop them for the new profile.
        try:
            if self._explains_leaks:
                _native.search_now()
            _unseen.note_libraries(_adapters.not_installed())
            _adapters.prepare_for_report()
            _adapters.stop_profiling(self._alongside())
        finally:
            recording.end()
        self._active = False
        self._check_trace()
        self._say_if_install_was_forgotten()

    def _alongside(self) -> "profile | None":
        return self if self._flags & ALONGSIDE else None

    def _say_if_install_was_forgotten(self) -> None:
        """A program that reads only the figures would take their zeros for the truth."""
        # With any flag, a tool has begun the profile and sees to the install.
        if self._flags or _adapters.any_installed() or _native.malloc_is_served():
            return
        calls = [_unseen.install_call(name) for name in _unseen.imported(_adapters.FRAMEWORKS)]
        if calls and not any(each["peak_bytes"] for each in self.to_dict()["devices"].values()):
            notice(f"this profile saw no memory. Call {' and '.join(calls)} before it.")

    def _restart(self, trace: str, flags: int) -> None:
        """In a forked child, begin afresh. This takes no lock that another thread may have held."""
        self._begun().end()
        self._steps = StepRule()
        self._recording = _record(trace, flags, self._trace_limit)
        _native.begin_searches(_retainers.search)
        _unseen.note_libraries()

    def step(self) -> None:
        """Mark the end of an iteration. Until this is called, an optimizer's step does."""
        recording = self._begun()
        if not self._active or self._steps.marked_by_hand():
            recording.step()
            _native.search_after_step()
        self._check_trace()

    def table(self, *, rows: int | None = None, width: int = 100, by: Grouping = "op") -> str:
        """Return the report as text in `width` columns.

        It fits one screen, unless `rows` is given: then it has every list, with at most that many
        rows in each. What was alive at the peak is grouped `by` op, module, line, phase,
        forward_op or library_line.
        """
        if by not in GROUPINGS:
            raise ValueError(f"by must be one of {GROUPINGS}, not {by!r}")
        if rows is None:
            return self._up_to_date().summary(0, _count("width", width), GROUPINGS.index(by))
        return self._up_to_date().table(
            _count("rows", rows), _count("width", width), GROUPINGS.index(by)
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON report, which has every row."""
        import json

        report: dict[str, Any] = json.loads(self._up_to_date().json())
        return report

    def to_csv(self) -> str:
        """Return a row for each device and op."""
        return self._begun().csv()

    def to_html(self) -> str:
        """Return the report as one page that needs no network."""
        from tensalloc import _html

        return _html.page(self.to_dict(), self._timeline())

    def _repr_html_(self) -> str | None:
        if self._recording is None:
            return None
        from tensalloc import _html

        return _html.notebook(self.to_dict(), self._timeline())

    def _timeline(self) -> dict[str, Any]:
        import json

        timeline: dict[str, Any] = json.loads(self._begun().timeline())
        return timeline

    def _on_optimizer_step(self, optimizer: object) -> None:
        if self._steps.optimizer_stepped(optimizer):
            with contextlib.suppress(RuntimeError):  # another thread has just ended the profile
                self._begun().step()
            if self._explains_leaks:
                _native.search_after_step()
            if self._after_optimizer_step:
                self._after_optimizer_step()
        self._check_trace()

    def _check_trace(self) -> None:
        problem = self._trace_watcher == os.getpid() and self._begun().trace_problem()
        if problem and self._trace_watcher:  # another thread may have said so meanwhile
            self._trace_watcher = None
            notice(problem)

    def _up_to_date(self) -> _native.Profile:
        """Return the recording, once it knows the roles, and what keeps its leaks alive now."""
        if self._active:
            _unseen.note_libraries(_adapters.not_installed())
            _adapters.prepare_for_report()
            _native.search_now()
        return self._begun()

    def _begun(self) -> _native.Profile:
        if self._recording is None:
            raise RuntimeError("this profile has not begun: use `with tensalloc.profile() as p:`")
        return self._recording


def load(path: FileName) -> profile:
    """Return the ended profile that wrote the trace at `path`.

    A trace that is cut short or damaged gives the events up to there, and says so in the report's
    `warnings`. A file that cannot be read raises OSError, and one that is no trace ValueError.
    """
    name = _path("path", path)
    own_name = _ranks.own_path(name)  # where profile(trace=path) writes in this process
    loaded = profile()
    loaded._recording = _native.Profile.read(
        os.fsencode(own_name if os.path.exists(own_name) else name)
    )
    return loaded


def read_trace_limit(name: str, value: int | str | None, trace: str | None) -> int:
    """Return the limit in bytes, or 0 for none. A job is refused this way before it starts."""
    if value is None:
        return 0
    size, least = read_size(name, value), _native.min_trace_limit
    if size < least:
        raise ValueError(f"{name} must be {least // 1024}KiB or more, not {value!r}")
    if trace is None:
        raise ValueError(f"{name} is given, but no trace")
    if _ranks.is_stream(trace):
        raise ValueError(
            f"{name} needs a regular file, whose old events can be overwritten, and {trace!r} is "
            "a pipe or a device"
        )
    return size


def _record(trace: str | None, flags: int, trace_limit: int) -> _native.Profile:
    rank = _ranks.rank()
    path = None if trace is None else os.fsencode(trace)
    try:
        return _native.Profile(path, -1 if rank is None else rank, flags, trace_limit)
    except RuntimeError as error:
        raise RuntimeError(
            f"{error} (`tensalloc run` starts one, unless it is given --no-profile)"
        ) from None


def _path(name: str, value: FileName) -> str:
    try:
        path = os.fsdecode(value)
    except TypeError:
        raise TypeError(f"{name} must be a file name, not {value!r}") from None
    if not path or "\0" in path:
        raise ValueError(f"{name} must be a file name, not {value!r}")
    return path


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def _count(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return min(count, sys.maxsize)
