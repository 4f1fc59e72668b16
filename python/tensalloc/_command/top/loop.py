"""Refreshes until it is told to stop.

The traces are read on a thread, since a long one takes minutes and keys must work meanwhile.
"""

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensalloc._command.top.watch import Snapshot, Watch

if TYPE_CHECKING:
    from tensalloc._command.top.terminal import Terminal
    from tensalloc._command.top.view import View

_STDIN = 0
_REFRESHED = 0  # goes down the same pipe as the numbers of signals
_STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
_NICENESS = 10  # where all cores are busy, the job comes first
_SECONDS_BETWEEN_CHECKS = 5  # for a reader that is late

# Takes each snapshot, and returns what went wrong with it, or nothing.
Publisher = Callable[[Snapshot], str]


class Refused(Exception):
    """What was named is there, but is nothing that can be followed."""


class Loop:
    def __init__(self, watch: Watch, interval: float, publish: Publisher) -> None:
        self._publish = publish
        self._snapshot: Snapshot | None = None
        self._trouble = ""
        self._latest: Snapshot | Exception | None = None
        self._events, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake)
        _listen_for(*_STOPPING)
        os.nice(_NICENESS)
        threading.Thread(target=self._read, args=(watch, interval), daemon=True).start()

    def run_quietly(self, report: Callable[[str], None]) -> None:
        reported = ""
        while not set(os.read(self._events, 256)).intersection(_STOPPING):
            self._take_news()
            if self._trouble not in ("", reported):
                report(self._trouble)
            reported = self._trouble

    def run_in(self, terminal: "Terminal", view: "View") -> None:
        _listen_for(signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
        try:
            while True:
                terminal.take()  # again, if the job has come back to the foreground
                terminal.draw(view.screen(self._snapshot, self._trouble))
                sources = [self._events, _STDIN] if terminal.has_keys else [self._events]
                ready = select.select(sources, [], [], _SECONDS_BETWEEN_CHECKS)[0]
                events = set(os.read(self._events, 256) if self._events in ready else b"")
                if events.intersection(_STOPPING):
                    return
                for key in terminal.read_keys() if _STDIN in ready else []:
                    if key == "q":
                        return
                    view.press(key, self._snapshot)
                if signal.SIGTSTP in events:
                    terminal.suspend()
                self._take_news()
        finally:
            terminal.give_back()

    def _take_news(self) -> None:
        latest = self._latest
        if isinstance(latest, Exception):
            raise latest
        if latest is not None and latest is not self._snapshot:
            self._snapshot = latest
            self._trouble = self._publish(latest)

    def _read(self, watch: Watch, interval: float) -> None:
        try:
            self._latest = first_snapshot(watch)
            while True:
                self._tell()
                time.sleep(interval)
                self._latest = watch.refresh()
        except Exception as error:
            self._latest = error
            self._tell()

    def _tell(self) -> None:
        # One unread byte is enough. More would fill the pipe while the terminal is stopped.
        if not select.select([self._events], [], [], 0)[0]:
            os.write(self._wake, bytes([_REFRESHED]))


def first_snapshot(watch: Watch) -> Snapshot:
    snapshot = watch.refresh()
    if snapshot.problems and not snapshot.processes:
        raise Refused(snapshot.problems[0])
    return snapshot


def _listen_for(*numbers: signal.Signals) -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
