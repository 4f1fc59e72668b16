"""Runs the guard's last check when the process exits. python/native/guard.c does the reporting."""

import atexit
import os

from tensalloc import _native

_PROCESS_ID = os.getpid()


def finish() -> int:
    """Check every buffer, say how many faults the guard has found, and return that number.

    Leaks are reported later, once Python has dropped its own objects. Only the first call reports,
    and without a guard none does.
    """
    return _native.finish_guard()


@atexit.register
def _finish_at_exit() -> None:
    if os.getpid() == _PROCESS_ID:  # a forked child's buffers are mostly its parent's
        finish()
