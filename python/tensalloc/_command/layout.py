"""How a command prints a report: on one screen, or with everything."""

import argparse
import sys
from typing import NamedTuple

from tensalloc._command.text import terminal_size
from tensalloc._profile import GROUPINGS, Grouping, profile

_FEWEST_LINES, _MOST_LINES = 22, 48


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
        return sys.maxsize if self.everything else on_one_screen

    def table(self, recording: profile, *, besides: str = "") -> str:
        """Return the profile's table, which shares the screen with the text `besides`."""
        if self.everything:
            return recording.table(rows=sys.maxsize, width=self.width, by=self.by)
        # The shell's prompt needs a line too.
        screen = min(terminal_size(self.descriptor).lines - 1, _MOST_LINES)
        lines = max(screen - besides.count("\n"), _FEWEST_LINES)
        return recording._up_to_date().summary(lines, self.width, GROUPINGS.index(self.by))
