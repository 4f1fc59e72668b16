"""`tensalloc diff`: what changed between two runs, and whether by too much."""

import argparse
import re
from collections.abc import Callable, Iterator
from fractions import Fraction

from tensalloc._command.figures import UNUSED_DEVICE, Device, Figures, Op, read_figures
from tensalloc._command.inputs import BadInput, pass_on_warnings
from tensalloc._command.text import (
    STDOUT,
    columns,
    format_size,
    op_name,
    printable,
    signed_size,
    terminal_width,
    write_stdout,
)
from tensalloc._native import parse_size
from tensalloc._notice import notice

Allowance = Callable[[int], int]  # from a device's old peak to the bytes by which a peak may grow

_ROWS_SHOWN = 20
_DROPPED = "its trace has dropped events to keep to a limit, but these figures cover the whole run"


def main(arguments: list[str]) -> None:
    options = _make_parser().parse_args(arguments)
    try:
        old, new = read_figures(options.old), read_figures(options.new)
    except BadInput as error:
        notice(str(error))
        raise SystemExit(2) from None
    for name, run in (options.old, old), (options.new, new):
        pass_on_warnings(name, [*run.warnings, *(f"not seen: {each}" for each in run.doubts)])
        pass_on_warnings(name, [_DROPPED] if run.has_dropped else [])

    sections = []
    regressions: list[str] = []
    unchecked: list[str] = []
    for name in old.devices | new.devices:
        before, after = (run.devices.get(name, UNUSED_DEVICE) for run in (old, new))
        sections.append(_describe(printable(name), before, after, terminal_width(STDOUT)))
        if options.threshold:
            found = _regressions(before, after, options.threshold(before.peak))
            regressions += (printable(f"Regression on {name}: {each}.") for each in found)
            unknown = _unchecked(before, after)
            unchecked += (printable(f"Not checked on {name}: {each}.") for each in unknown)
    obstacle = options.threshold and _why_not_comparable(old, new)
    if options.threshold and not obstacle:
        subject = "Nothing that was checked" if unchecked else "Nothing"
        verdict = regressions[:_ROWS_SHOWN] or [f"{subject} grew by more than the threshold."]
        sections.append("\n".join([*unchecked, *verdict]) + "\n")
    write_stdout("\n".join(sections))
    if obstacle:
        notice(f"the threshold cannot be checked {obstacle}")
        raise SystemExit(2)
    if regressions:
        raise SystemExit(1)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensalloc diff",
        description="Show how the peak and the ops changed between two runs.",
        epilog="The exit status is 1 for a regression, and 2 if the runs cannot be compared.",
        allow_abbrev=False,
    )
    parser.add_argument("old", metavar="OLD", help="a trace, a PyTorch snapshot or a JSON report")
    parser.add_argument("new", metavar="NEW", help="likewise")
    parser.add_argument(
        "--threshold",
        type=_parse_threshold,
        metavar="GROWTH",
        help="fail if a device's peak or an op's grew by more than this: a size such as 64MiB, "
        "or a share of the device's old peak such as 5%%",
    )
    return parser


def _parse_threshold(text: str) -> Allowance:
    if match := re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(%?)\s*", text):
        share = Fraction(match[1]) / 100
        if share and not match[2]:
            raise argparse.ArgumentTypeError(
                f"{text!r} needs a unit, as in {match[1]}% or {match[1]}MiB"
            )
        return lambda old_peak: int(old_peak * share)
    try:
        size = parse_size(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a size such as 64MiB nor a share such as 2.5%"
        ) from None
    return lambda _old_peak: size


def _why_not_comparable(old: Figures, new: Figures) -> str | None:
    """A run that measured less than it should have would otherwise pass as an improvement."""
    # A report warns only when it lacks events, and the peak may have been among them.
    if old.warnings or new.warnings:
        return "on a part of a run"
    if old.doubts or new.doubts:
        return "on a run whose peak is unknown"
    used_before, used_now = _used_devices(old), _used_devices(new)
    if lost := [name for name in used_before if name not in used_now]:
        return printable(f"when only the old run has memory on {', '.join(lost)}")
    return None if used_now else "when neither run has memory on any device"


def _used_devices(run: Figures) -> list[str]:
    return [name for name, device in run.devices.items() if device.peak or device.failed_bytes]


def _reserved_growth(old: Device, new: Device) -> int:
    return 0 if old.reserved is None or new.reserved is None else new.reserved - old.reserved


def _unchecked(old: Device, new: Device) -> Iterator[str]:
    if old.ops is None or new.ops is None:
        yield "the ops' own peaks, which are unknown"
    if old.peak and new.peak and (old.reserved is None) != (new.reserved is None):
        yield "the reserved peak, which only one run knows"


def _regressions(old: Device, new: Device, allowed: int) -> Iterator[str]:
    if new.failed_bytes and not old.failed_bytes:
        yield f"a request for {format_size(new.failed_bytes)} failed"
    # Only the ops of both runs, or renaming a scope would be a regression.
    old_ops, new_ops = old.ops or {}, new.ops or {}
    growths = [
        (op.peak - old_ops[name].peak, f"the peak of {name}")
        for name, op in new_ops.items()
        if name in old_ops
    ]
    peaks = (new.peak - old.peak, "the peak"), (_reserved_growth(old, new), "the reserved peak")
    for growth, what in [*peaks, *sorted(growths, reverse=True)]:
        if growth > allowed:
            yield f"{what} grew by {format_size(growth)}, and {format_size(allowed)} is allowed"


def _describe(name: str, old: Device, new: Device, width: int) -> str:
    change = new.peak - old.peak
    share = f", {change / old.peak:+.1%}" if old.peak else ""
    heading = f"{name}: the peak is {format_size(new.peak)}, as before\n"
    if change:
        heading = (
            f"{name}: the peak went from {format_size(old.peak)} to {format_size(new.peak)} "
            f"({signed_size(change)}{share})\n"
        )
    if growth := _reserved_growth(old, new):
        heading += f"{name}: the reserved peak changed by {signed_size(growth)}\n"
    tables = (
        [] if old.ops is None or new.ops is None else _op_rows(old.ops, new.ops),
        _size_rows("alive at the peak", old.holders, new.holders),
        _size_rows("growth a step", old.leaks, new.leaks),
    )
    parts = [columns(rows, width=width, most_rows=_ROWS_SHOWN) for rows in tables if len(rows) > 1]
    if old.ops is None or new.ops is None:
        parts.append("  Each op's peak, scratch and retained are unknown, and are not compared.\n")
    return "\n".join([heading, *(parts or ["  No op changed.\n"])])


def _op_rows(old: dict[str, Op], new: dict[str, Op]) -> list[list[str]]:
    """Calls and totals are left out: they change with the number of steps."""
    ranked = []
    for name in old | new:
        before, after = old.get(name, Op()), new.get(name, Op())
        changes = [b - a for a, b in zip(before, after, strict=True)]
        if any(changes):
            peaks = (format_size(run[name].peak) if name in run else "-" for run in (old, new))
            ranked.append(
                (
                    -max(map(abs, changes)),
                    [op_name(name, mark=" (engine)"), *peaks, *map(signed_size, changes)],
                )
            )
    heading = ["op", "old peak", "new peak", "change", "scratch", "retained"]
    return [heading, *(row for _, row in sorted(ranked))]


def _size_rows(title: str, old: dict[str, int], new: dict[str, int]) -> list[list[str]]:
    ranked = []
    for name in old | new:
        before, after = old.get(name, 0), new.get(name, 0)
        if before != after:
            row = [
                op_name(name),
                format_size(before),
                format_size(after),
                signed_size(after - before),
            ]
            ranked.append((-abs(after - before), row))
    return [[title, "old", "new", "change"], *(row for _, row in sorted(ranked))]
