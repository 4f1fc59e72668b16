"""Messages for the user."""

import contextlib
import os

STDERR = 2


def write_stderr(text: str) -> None:
    """Write to the process's standard error, even if the script has replaced sys.stderr."""
    data = text.encode(errors="backslashreplace")
    with contextlib.suppress(OSError):  # closed, or a pipe that nobody reads
        # A file that the script has opened in its place is not inheritable.
        while data and os.get_inheritable(STDERR):
            data = data[os.write(STDERR, data) :]


def notice(message: str) -> None:
    write_stderr(f"tensalloc: {message}\n")
