"""The folder of a job's traces. With `--trace run.trace` it is run.trace.job, and is kept."""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from tensalloc._command.job.history import stored_reading
from tensalloc._command.job.meter import Measured, Measurements
from tensalloc._command.job.traces import REMOVED, TRACE_NAME
from tensalloc._command.outputs import json_text, save
from tensalloc._command.ranks import Rank
from tensalloc._command.report_file import ReportFile
from tensalloc._job_settings import REPORT_REQUEST
from tensalloc._ranks import is_stream

_SUFFIX = ".job"
_MEASUREMENTS = "measurements.json"
_VERSION = 1
_OWN_FILE = re.compile(
    rf"\d+-\d+-\d+\.(trace|command)|{_MEASUREMENTS}(\.new)?|{REPORT_REQUEST}|{REMOVED}"
)


class Folder:
    def __init__(self, trace: ReportFile | None) -> None:
        """Raise OSError if the folder cannot be made, or another job is using it."""
        self._trace = trace
        self.is_kept = trace is not None and not is_stream(trace.path)
        if trace is None or not self.is_kept:
            self.path = Path(tempfile.mkdtemp(prefix="tensalloc-")).absolute()
            return
        self.path = Path(trace.path + _SUFFIX)
        self.path.mkdir(exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)  # open until exit, to keep the lock
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "another job is writing to it", str(self.path)) from None
        except OSError:  # the file system has no locks
            pass
        for name in filter(_OWN_FILE.fullmatch, os.listdir(self.path)):
            (self.path / name).unlink()

    def link_early(self, trace: Path) -> None:
        """Make the file of --trace lead to this job, even if the supervisor is killed."""
        if self._trace is not None and self.is_kept:
            _link(trace, self._trace.path)

    def publish(self, worst: Rank, ranks: list[Rank]) -> None:
        """Make the file of --trace the worst process's trace, and give each rank one beside it."""
        if self._trace is None:
            return
        _publish(worst.trace, self._trace, may_link=self.is_kept)
        stem, extension = os.path.splitext(self._trace.path)
        for rank in ranks if self.is_kept else []:
            with contextlib.suppress(OSError):  # the folder has it all the same
                _publish(rank.trace, ReportFile(f"{stem}.rank{rank.number}{extension}"))

    def store(self, measured: Measurements) -> None:
        if self.is_kept:
            draft = self.path / f"{_MEASUREMENTS}.new"
            with contextlib.suppress(OSError):  # without them a later report says less
                draft.write_text(json_text({"version": _VERSION} | dataclasses.asdict(measured)))
                draft.replace(self.path / _MEASUREMENTS)

    def take_request(self) -> bool:
        """Say whether a process has asked for a report since the last call."""
        try:
            (self.path / REPORT_REQUEST).unlink()
        except OSError:
            return False
        return True

    def close(self) -> None:
        if not self.is_kept:
            shutil.rmtree(self.path, ignore_errors=True)


def _link(source: Path | str, path: str) -> bool:
    draft = f"{source}.link"
    try:
        os.link(source, draft)
        os.replace(draft, path)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):  # replace leaves it if both are one file already
            os.remove(draft)
    return True


def _publish(source: str, file: ReportFile, *, may_link: bool = True) -> None:
    if not (may_link and _link(source, file.path)):
        with contextlib.suppress(OSError), open(source, "rb") as trace:
            save(file, lambda stream: shutil.copyfileobj(trace, stream))


def find(name: str) -> Path | None:
    """Return the job's folder that `name` is, or that it is a trace of."""
    is_folder = os.path.isdir(name)
    folder = Path(name if is_folder else os.path.realpath(name) + _SUFFIX)
    with contextlib.suppress(OSError):
        traces = [folder / each for each in os.listdir(folder) if TRACE_NAME.fullmatch(each)]
        if any(is_folder or trace.samefile(name) for trace in traces):
            return folder
    return None


def load_measurements(folder: Path) -> Measurements | None:
    """Return None if there are none, and raise ValueError if they cannot be used."""
    try:
        stored = json.loads((folder / _MEASUREMENTS).read_bytes())
        if stored["version"] != _VERSION:
            raise ValueError(f"it has version {stored['version']}; upgrade tensalloc")
        processes = [_measured(each) for each in stored["processes"]]
        pss, shared, piled_up = (
            int(stored[name]) for name in ("peak_pss_bytes", "peak_shared_bytes", "piled_up_bytes")
        )
        history = [stored_reading(each) for each in stored.get("history", ())]
        return Measurements(pss, shared, piled_up, processes, history)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{folder / _MEASUREMENTS} is left out: {error!r}") from None


def _measured(stored: dict[str, object]) -> Measured:
    fields = {field.name: stored[field.name] for field in dataclasses.fields(Measured)}
    for name, value in fields.items():
        is_size = isinstance(value, int) and 0 <= value < 2**63
        may_be_null = name == "least_shared_bytes" and value is None
        if not (isinstance(value, str) if name == "command" else is_size or may_be_null):
            raise ValueError(f"{name} is {value!r}")
    return Measured(**fields)  # type: ignore[arg-type]
