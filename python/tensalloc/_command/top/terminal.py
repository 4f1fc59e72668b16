"""Takes the terminal over, reads its keys, and leaves it as it was."""

import contextlib
import os
import re
import signal
import termios
import tty
from typing import Any

from rich.console import Console, RenderableType
from rich.control import Control
from rich.screen import Screen

from tensalloc._command.text import STDOUT

STDIN = 0

_KEY = re.compile(rb"\x1b[\[O][0-9;]*.|.", re.DOTALL)
_NAMES = {b"\x1b[A": "up", b"\x1bOA": "up", b"k": "up"}
_NAMES |= {b"\x1b[B": "down", b"\x1bOB": "down", b"j": "down"}


def is_ours() -> bool:
    """A job in the background may not draw, and a dumb terminal cannot."""
    if not os.isatty(STDOUT) or os.environ.get("TERM", "dumb") in ("dumb", "unknown"):
        return False
    try:
        return os.tcgetpgrp(STDOUT) == os.getpgrp()
    except OSError:  # it is not this session's terminal, so it knows no background
        return True


class Terminal:
    def __init__(self, console: Console) -> None:
        self.has_keys = False
        self._console = console
        self._is_taken = False
        self._modes: list[Any] | None = None

    def take(self) -> None:
        if self._is_taken or not is_ours():
            return
        self._is_taken = True
        self.has_keys = os.isatty(STDIN)
        if self.has_keys:
            self._modes = termios.tcgetattr(STDIN)
            tty.setcbreak(STDIN, termios.TCSANOW)
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)

    def give_back(self) -> None:
        was_taken, self._is_taken, self.has_keys = self._is_taken, False, False
        with contextlib.suppress(OSError, termios.error):  # the terminal may have been closed
            if was_taken and self._modes:
                termios.tcsetattr(STDIN, termios.TCSAFLUSH, self._modes)
            if was_taken:
                self._console.show_cursor(True)
                self._console.set_alt_screen(False)

    def suspend(self) -> None:
        """Do what Ctrl-Z would have done, with the terminal as the shell expects it."""
        self.give_back()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)

    def draw(self, picture: RenderableType) -> None:
        if self._is_taken:
            with self._console:  # one write, so that nothing flickers
                self._console.control(Control.home())
                self._console.print(Screen(picture), end="")

    def read_keys(self) -> list[str]:
        data = os.read(STDIN, 256)
        self.has_keys = bool(data)
        return [_NAMES.get(key) or key.decode("latin-1").lower() for key in _KEY.findall(data)]
