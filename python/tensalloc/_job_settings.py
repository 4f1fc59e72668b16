"""What the command tells the processes of a job, through their environment."""

import os
from typing import Any, NamedTuple

# The malloc front reads these four too.
FOLDER = "TENSALLOC_JOB_FOLDER"  # where each process writes its trace; unset without a profile
SUPERVISOR = "TENSALLOC_JOB_SUPERVISOR"  # the parent of the job's first process
CHILDREN = "TENSALLOC_JOB_CHILDREN"  # 1 if the other processes are followed too
TRACE_LIMIT = "TENSALLOC_JOB_TRACE_LIMIT"  # the most bytes in each of those traces, or 0

REPORT_REQUEST = "report-request"  # a file in the folder, which any process may make
TRIAL_STEPS = "TENSALLOC_JOB_TRIAL_STEPS"  # under `fit --try`, the steps after which a run stops
# Each process of such a run says how far it has come with a file in the folder, as in 123.trains.
TRAINS, STOPPED = "trains", "stopped"
OUTSIDE_JOB = "TENSALLOC_OUTSIDE_JOB"
_SETTINGS = "TENSALLOC_JOB_SETTINGS"


class Settings(NamedTuple):
    """The options for each Python process."""

    limit: str | None
    numa: str | None
    guard: bool
    gpu: str  # "watch", "replace", or empty for neither
    lines: bool
    modules: bool
    keeps_traces: bool
    users_module: str  # given with -m, and so the user's code even if it is installed
    trace_limit: int = 0

    def allocator_options(self) -> dict[str, Any]:
        given = {"limit": self.limit, "numa": self.numa, "guard": self.guard or None}
        return {name: value for name, value in given.items() if value is not None}

    def variables(self) -> dict[str, str]:
        switches = self.guard, self.lines, self.modules, self.keeps_traces
        flags = "".join(str(int(switch)) for switch in switches)
        fields = self.limit or "", self.numa or "", self.gpu, flags, self.users_module
        return {_SETTINGS: ";".join(fields), TRACE_LIMIT: str(self.trace_limit)}


def environment_outside_job() -> dict[str, str]:
    """Return the environment for a process of tensalloc's own, which no report should count."""
    kept = {name: value for name, value in os.environ.items() if name not in (FOLDER, _SETTINGS)}
    return kept | {OUTSIDE_JOB: "1"}


def inherited() -> Settings | None:
    """Return the settings if this process is one that its job follows."""
    is_followed = os.environ.get(CHILDREN) == "1" or os.environ.get(SUPERVISOR) == str(os.getppid())
    if _SETTINGS not in os.environ or not is_followed:
        return None
    limit, numa, gpu, flags, users_module = os.environ[_SETTINGS].split(";", 4)
    guard, lines, modules, keeps = (flag == "1" for flag in flags)
    trace_limit = int(os.environ.get(TRACE_LIMIT, "0"))
    return Settings(
        limit or None, numa or None, guard, gpu, lines, modules, keeps, users_module, trace_limit
    )
