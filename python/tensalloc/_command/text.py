"""Text for a terminal. Names come from users' programs, so control characters are escaped."""

import os
import re
import sys
from collections.abc import Sequence

from tensalloc import _native

STDOUT = 1

_WITHOUT_TERMINAL = os.terminal_size((100, 41))
_NARROWEST_NAME = 12


def terminal_size(descriptor: int) -> os.terminal_size:
    try:
        size = os.get_terminal_size(descriptor)
    except OSError:
        return _WITHOUT_TERMINAL
    return os.terminal_size(
        (size.columns or _WITHOUT_TERMINAL.columns, size.lines or _WITHOUT_TERMINAL.lines)
    )


def terminal_width(descriptor: int) -> int:
    return terminal_size(descriptor).columns


def format_size(size: int) -> str:
    """Return a size as the table gives it, which from 1 GiB up is with four digits."""
    text = _native.format_size(size)
    for decimals in (3, 2) if text.endswith(" GiB") else ():
        if (scaled := (size * 10**decimals + 2**29) >> 30) < 10_000:
            return f"{scaled / 10**decimals:.{decimals}f} GiB"
    return text


def write_stdout(text: str) -> None:
    """Write UTF-8 whatever the locale. A reader that has left, as `head` does, is no error."""
    data = text.encode(errors="backslashreplace")
    try:
        while data:
            data = data[os.write(STDOUT, data) :]
    except BrokenPipeError:
        pass
    except OSError as error:
        print(f"tensalloc: cannot write the output: {error.strerror}", file=sys.stderr)
        raise SystemExit(2) from None


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wrapped(sentence: str, width: int) -> str:
    import textwrap  # here, since `tensalloc run` needs this module but not this function

    # A number stays with its unit. No other NUL can be in what is printable.
    glued = re.sub(r"(?<=\d) (?=[KMGTPE]iB\b|B\b)", "\0", printable(sentence))
    return textwrap.fill(glued, width, subsequent_indent="  ").replace("\0", " ") + "\n"


def op_name(name: str, *, mark: str = "") -> str:
    """Drop the prefix that PyTorch's autograd engine puts before a backward node's name.

    A list that has the node too tells the engine's scope from it by the `mark`.
    """
    node = name.removeprefix("autograd::engine::evaluate_function: ")
    return name if node == name else node + mark


def signed_size(change: int) -> str:
    return ("+" if change > 0 else "-" if change < 0 else "") + format_size(abs(change))


def columns(rows: Sequence[Sequence[str]], *, width: int, most_rows: int | None = None) -> str:
    """Lay out a heading and its rows. The first column is a name, and is shortened to fit."""
    shown = [[*map(printable, row)] for row in rows[: None if most_rows is None else most_rows + 1]]
    widths = [max(map(_width, column)) for column in zip(*shown, strict=True)]
    widths[0] = min(widths[0], max(_NARROWEST_NAME, width - sum(widths[1:]) - 2 * len(widths)))
    lines = []
    for name, *figures in shown:
        short = _shorten(name, widths[0])
        cells = [short + " " * (widths[0] - _width(short))]
        for figure, room in zip(figures, widths[1:], strict=True):
            cells.append(" " * (room - _width(figure)) + figure)
        lines.append("  " + "  ".join(cells).rstrip())
    if len(rows) > len(shown):
        lines.append(f"  and {len(rows) - len(shown)} more")
    return "\n".join(lines) + "\n"


def _width(text: str) -> int:
    import unicodedata  # here, since `tensalloc run` needs this module but not this function

    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def _shorten(text: str, width: int) -> str:
    """Drop the middle: backward nodes differ at the end, and most other names at the start."""
    short = text
    kept = min(len(text), width)
    while _width(short) > width:
        kept -= 1
        short = f"{text[: kept // 3]}...{text[len(text) - (kept - kept // 3) :]}"
    return short
