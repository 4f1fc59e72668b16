"""Which traces a name on the command line stands for at the moment."""

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from tensalloc._command import inputs
from tensalloc._command.job import folder as job_folder
from tensalloc._command.job.traces import TRACE_NAME

_JOB_SUFFIX = ".job"


class Found(NamedTuple):
    files: list[str]  # each the trace of one process
    folders: list[str]  # each a job's


class Source:
    """A trace, a job's trace or folder, or the name that several ranks were given."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._linked: set[object] = set()  # the files known to be links into their job's folder

    def find(self) -> Found:
        if os.path.isdir(self._name):
            return Found([], [self._name])
        found = Found([], [])
        linked: set[object] = set()
        for name in self._own_names():
            if self._is_job(name, linked):
                found.folders.append(os.path.realpath(name) + _JOB_SUFFIX)
            else:
                found.files.append(name)
        self._linked = linked
        return found

    def _own_names(self) -> list[str]:
        if os.path.exists(self._name) or os.path.isdir(self._name + _JOB_SUFFIX):
            return [self._name]
        stem, extension = os.path.splitext(self._name)
        pattern = re.compile(rf"({re.escape(stem)}\.rank([0-9]+){re.escape(extension)})(\.job)?")
        matches = map(pattern.fullmatch, glob.glob(f"{glob.escape(stem)}.rank[0-9]*"))
        ranks = {(int(match[2]), match[1]) for match in matches if match}
        return [name for _, name in sorted(ranks)] or [self._name]

    def _is_job(self, name: str, linked: set[object]) -> bool:
        folder = os.path.realpath(name) + _JOB_SUFFIX
        if not os.path.isdir(folder):
            return False
        # If the job's first process is a shell, the file is missing or an old one until the end.
        with contextlib.suppress(OSError):
            if os.stat(name).st_mtime_ns > os.stat(folder).st_mtime_ns:
                identity = inputs.identity(name)
                if identity not in self._linked and not job_folder.find(name):
                    return False
                linked.add(identity)
        return True


def traces_in(folder: str) -> list[str]:
    """Return the paths of a job's traces, in the order in which their processes began."""
    names = filter(TRACE_NAME.fullmatch, os.listdir(folder))
    in_order = sorted(names, key=lambda name: int(name.removesuffix(".trace").rpartition("-")[2]))
    return [os.path.join(folder, name) for name in in_order]


def pid_of(path: str) -> int:
    """For a trace in a job's folder."""
    return int(Path(path).name.partition("-")[0])
