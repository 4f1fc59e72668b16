"""How a command prints a report: on one screen, or with everything."""

import argparse
import os
import sys
from typing import NamedTuple

from tensalloc._command.text import terminal_size
from tensalloc._profile import GROUPINGS, Grouping, profile

_MOST_LINES = 48
_SMALL_SCREEN = 36


class Layout(NamedTuple):
    by: Grouping
    everything: bool
    descriptor: int  # to which the text goes

    @staticmethod
    def add_options(group: argparse._ActionsContainer) -> None:
        group.add_argument(
            "--by", choices=GROUPINGS, help="how the table groups what was alive at the peak"
        )
        group.add_argument(
            "--all", action="store_true", help="print every list in full, and not one screen"
        )

    @classmethod
    def of(cls, options: argparse.Namespace, descriptor: int) -> "Layout":
        return cls(options.by or "op", options.all, descriptor)

    @property
    def width(self) -> int:
        return terminal_size(self.descriptor).columns

    def rows(self, on_one_screen: int) -> int:
        """Return how many rows a list beside the table may have."""
        if self.everything:
            return sys.maxsize
        return on_one_screen if self._lines >= _SMALL_SCREEN else min(on_one_screen, 2)

    @property
    def hint(self) -> str:
        """Return the last line, for someone who reads a summary in a terminal."""
        is_wanted = not self.everything and os.isatty(self.descriptor)
        return "(--all prints every list in full.)\n" if is_wanted else ""

    @property
    def _lines(self) -> int:
        # The shell's prompt needs a line too.
        return min(terminal_size(self.descriptor).lines - 1, _MOST_LINES)

    def table(self, recording: profile, *, besides: str = "") -> str:
        """Return the profile's table, which shares the screen with the text `besides`."""
        if self.everything:
            return recording.table(rows=sys.maxsize, width=self.width, by=self.by)
        lines = max(self._lines - (besides + self.hint).count("\n"), 1)
        return recording._up_to_date().summary(lines, self.width, GROUPINGS.index(self.by))
