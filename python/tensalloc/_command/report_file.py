"""A file that is checked before a long run and written after it."""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO

from tensalloc._ranks import is_stream


class ReportFile:
    def __init__(self, path: str) -> None:
        """Raise OSError if `path` cannot be written. What it holds is left alone."""
        if not os.path.basename(path) or os.path.isdir(path):
            raise OSError(errno.EISDIR, "Not a file name")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

        with _keeping_traces_out(path):
            pass

        # Absolute, since the script may change directory.
        self._stream = os.stat(path) if is_stream(path) else None
        self.path = os.path.abspath(path) if self._stream else os.path.realpath(path)
        self._draft = os.path.join(os.path.dirname(self.path), f".tensalloc-{os.urandom(8).hex()}")
        if not self._stream:
            open(self._draft, "x").close()
            os.remove(self._draft)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """Replace the file in one step at the end, so that a failure leaves the old one whole."""
        if self._stream:
            # A name such as /dev/fd/3 leads to whichever file has that number now.
            if not os.path.samestat(os.stat(self.path), self._stream):
                raise OSError(errno.EBADF, "it names another file than it did at the start")
            with open(self.path, "ab") as stream:
                _lock_against_traces(stream.fileno())
                yield stream
            return
        try:
            with open(self._draft, "xb") as draft:
                yield draft
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(self.path, self._draft)
            with _keeping_traces_out(self.path):
                os.replace(self._draft, self.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._draft)


def _lock_against_traces(descriptor: int) -> None:
    """Raise OSError if a trace is being written to the file. None can start until it is closed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # a trace holds an exclusive lock
    except BlockingIOError:
        raise OSError(errno.EBUSY, "a trace is being written to it") from None
    except OSError:  # the file system has no locks
        pass


@contextlib.contextmanager
def _keeping_traces_out(path: str) -> Iterator[None]:
    """Hold that lock on `path`, if it is a file that a trace would lock."""
    descriptor = None
    with contextlib.suppress(OSError):  # it may be yet to be made
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode) or stat.S_ISFIFO(mode):
            # To open a pipe for writing and close it again would end its reader's input.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if descriptor is not None:
            _lock_against_traces(descriptor)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
