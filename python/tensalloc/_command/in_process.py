"""Runs Python code in the command's own process, and reports when it ends."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable

from tensalloc import _adapters, _native, _ranks
from tensalloc._command.layout import Layout
from tensalloc._job import process
from tensalloc._notice import notice, write_stderr
from tensalloc._profile import profile


def set_up(
    recording: profile | None, save: Callable[[profile], None], layout: Layout, *, gpu: str
) -> None:
    process_id, rank = os.getpid(), _ranks.rank()

    def report(recording: profile, heading: str) -> None:
        save(recording)
        if _adapters.any_installed() or _native.malloc_is_served():
            whose = "" if rank is None else f" of rank {rank}"
            heading = f"The report{whose}{heading}:\n\n" if whose or heading else ""
            write_stderr(f"\n{heading}{layout.table(recording, besides=heading)}{layout.hint}")

    def finish() -> None:
        _native.stop_monitor()
        if os.getpid() != process_id:  # a forked child
            return
        try:
            for stream in sys.stdout, sys.stderr:
                with contextlib.suppress(Exception):  # the script may have closed or replaced it
                    stream.flush()
            if recording is not None:
                recording.__exit__()
                report(recording, "")
            if not _adapters.any_installed() and not _native.malloc_is_served():
                frameworks = ", ".join(_adapters.FRAMEWORKS)
                notice(f"the script imported no supported framework ({frameworks})")
        finally:
            _native.restore_signals()

    def exit_without_report(error: RuntimeError) -> None:
        notice(str(error))
        atexit.unregister(finish)
        _native.stop_monitor()
        _native.restore_signals()
        # The script might catch an Exception, take it for a missing framework, and carry on.
        raise SystemExit(1) from None

    # Python joins the script's threads, then runs exit handlers from the newest to the oldest. So
    # this one follows all of the script's work, and its traceback.
    atexit.register(finish)
    if recording is not None:
        process.start_monitor()
        _native.report_on_signals(lambda: report(recording, " so far"))
    process.install_on_import(gpu=gpu, on_failure=exit_without_report)
