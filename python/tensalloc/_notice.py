"""Messages for the user."""

import contextlib
import os

STDERR = 2


def write_stderr(text: str) -> None:
    """Write to the process's standard error, even if the script has replaced sys.stderr."""
    data = text.encode(errors="backslashreplace")
    with contextlib.suppress(OSError):  # closed, or a pipe that nobody reads
        # The script may have closed standard error and opened a file that got its number. Python's
        # files are not inheritable, which is how this avoids writing into one.
        while data and os.get_inheritable(STDERR):
            data = data[os.write(STDERR, data) :]


def notice(message: str) -> None:
    write_stderr(f"tensalloc: {message}\n")
