"""A Python process of a job. It only writes a trace: the supervisor makes the report."""

import atexit
import contextlib
import os
import sys
import threading
import time

from tensalloc import _job_settings as settings
from tensalloc import _native
from tensalloc._host import configure
from tensalloc._job import arrow, process
from tensalloc._notice import notice
from tensalloc._profile import IN_JOB, ONLY_NEW, UNTIMED, profile


def join() -> None:
    """Called as Python starts, before sys.path has the script's folder."""
    chosen = settings.inherited()
    folder = os.environ.get(settings.FOLDER)
    # A process can outlive its job, or have been started on another host.
    if chosen is None or (folder and not os.path.isdir(folder)) or _is_tensalloc_command():
        return
    try:
        configure(**chosen.allocator_options())
    except (ValueError, RuntimeError, OSError) as error:
        notice(f"process {os.getpid()} runs without tensalloc's adapters: {error}")
        return
    if chosen.users_module:
        process.adopt_module(chosen.users_module)
    if folder:
        with contextlib.suppress(OSError):  # the report will say that this process went unseen
            _begin_profile(folder, chosen)
    process.install_on_import(gpu=chosen.gpu, on_failure=lambda error: notice(str(error)))


def _is_tensalloc_command() -> bool:
    """Such a command inside a job has options and a profile of its own."""
    if sys.argv[0] == "-m":
        return sys.orig_argv[-len(sys.argv)] in ("tensalloc", "-mtensalloc")
    return os.path.basename(sys.argv[0]) == "tensalloc"


def _begin_profile(folder: str, chosen: settings.Settings) -> None:
    recording = profile(lines=chosen.lines, modules=chosen.modules)
    recording._flags = flags = IN_JOB | (0 if chosen.keeps_traces else UNTIMED)
    recording._trace, recording._trace_limit = _announce(folder), chosen.trace_limit
    profile._of_job = recording.__enter__()
    has_file = sys.argv[0] not in ("", "-", "-c", "-m")
    script = os.path.realpath(sys.argv[0] if has_file else "-")
    _native.note_script_folder(os.path.dirname(script))

    def follow_child() -> None:
        if not recording._active:
            return
        try:
            recording._restart(_announce(folder), flags | ONLY_NEW)
        except OSError:
            recording.__exit__()
        else:
            _native.start_monitor()

    def finish() -> None:
        _native.stop_monitor()
        recording.__exit__()

    if _native.malloc_is_served():
        arrow.follow_threads()
    process.start_monitor()
    request = os.fsencode(os.path.join(folder, settings.REPORT_REQUEST))
    _native.ask_supervisor_on_sigusr1(request, int(os.environ.get(settings.SUPERVISOR, "0")))
    if os.environ.get(settings.CHILDREN) == "1":
        os.register_at_fork(after_in_child=follow_child)
    atexit.register(finish)
    # A multiprocessing worker still has its arguments when this runs. It may run no exit handler.
    threading._register_atexit(_native.search_now)  # type: ignore[attr-defined]
    if steps := os.environ.get(settings.TRIAL_STEPS):
        from tensalloc._job.trial import Trial

        Trial(recording, folder, int(steps)).begin()


def _announce(folder: str) -> str:
    """Say who this process is, as the malloc front does, and return the path for its trace."""
    stem = os.path.join(folder, f"{os.getpid()}-{os.getppid()}-{time.monotonic_ns()}")
    with open("/proc/self/cmdline", "rb") as command, open(f"{stem}.command", "xb") as copy:
        copy.write(command.read())
    return f"{stem}.trace"
