"""A level over time as rows of characters."""

from tensalloc._command.text import format_size

LABEL_WIDTH = 11

_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII = " _.:=#"
_LEAST_SPAN = 2**20


def rows(levels: list[int], height: int, *, is_ascii: bool) -> list[tuple[str, str]]:
    """Return the label and the bars of each row, from the top."""
    marks = _ASCII if is_ascii else _BLOCKS
    steps = len(marks) - 1
    # From zero, a slow leak in a large process would look flat. So the scale suits what follows the
    # start-up, and its least span keeps noise flat.
    top, lowest = max(levels), min(levels[len(levels) // 8 :])
    span = max(top - lowest, top // 50, _LEAST_SPAN) * 9 // 8
    bottom = top - span if height > 1 and span < top // 2 else 0
    scale = height * steps / max(top - bottom, 1)
    bars = [max(round((level - bottom) * scale), level > bottom) for level in levels]
    labels = {0: format_size(bottom), height - 1: format_size(top)}
    return [
        (
            f"{labels.get(row, ''):>{LABEL_WIDTH - 1}} ",
            "".join(marks[min(max(bar - row * steps, 0), steps)] for bar in bars),
        )
        for row in reversed(range(height))
    ]


def axis(start: float, end: float, width: int) -> str:
    left, right = duration(start), f"{duration(end)} from the start"
    return " " * LABEL_WIDTH + left + " " + right.rjust(width - len(left) - 1)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2g} s" if seconds >= 0.001 else "0 s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours == 0:
        return f"{minutes} min {int(seconds % 60)} s"
    return f"{hours} h {minutes % 60} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"
