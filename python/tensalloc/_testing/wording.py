"""What the pytest plugin says, from the JSON reports of the tests' profiles."""

import itertools
from typing import Any, TypedDict

from tensalloc._command.text import columns, format_size, op_name, printable

Json = dict[str, Any]

_WIDTH = 100
_MOST_TESTS = 10
_MOST_HOLDERS = 5
_MOST_NAMED = 3
# A framework's first op takes some memory for its threads and code, which is not worth a remark.
_LEAST_UNEXPLAINED = 16 << 20

BESIDE_MEMRAY = (
    "\nIn this run memray saw tensors only as tensalloc's pool grew, in steps of up to 2 MiB.\n"
    'For its exact figures, run its tests apart: -m "not memory_limit", without --tensalloc.\n'
)


class Figures(TypedDict):
    """One test's results. It has only plain types, which xdist can send between processes."""

    test: str
    limit: int | None
    peaks: dict[str, tuple[int, str]]  # by device: the bytes, and where they were reached
    unseen: list[str]


def figures(test: str, report: Json, limit: int | None) -> Figures:
    peaks = {
        name: (device["peak_bytes"], _place(device))
        for name, device in report["devices"].items()
        if device["peak_bytes"]
    }
    # No command makes a test's figures include its children, so the report's advice is dropped.
    unseen = [
        "child processes" if what.startswith("child processes") else what
        for what in (*report["unseen"], *report["warnings"])
    ]
    if limit:
        unexplained = (report["process"] or {}).get("unexplained_bytes", 0)
        counted = report["devices"]["cpu"]["peak_bytes"]
        if unexplained >= _LEAST_UNEXPLAINED and counted <= limit < counted + unexplained:
            unseen.append(f"{format_size(unexplained)} of RSS, which would have exceeded the limit")
        elif not peaks:
            unseen.append("any tensor or array, so the limit checked nothing")
    return {"test": test, "limit": limit, "peaks": peaks, "unseen": unseen}


def _place(device: Json) -> str:
    """Name the outermost op that was running at the peak, and the user's line."""
    scopes = device["peak_op"]
    paths = (site["path"] for site in device["sites_at_peak"])  # user's scopes, then the holder
    path = max((path for path in paths if path == scopes[: len(path)]), key=len, default=None)
    op = op_name(path[-1]) if path else None
    line = device["peak_labels"]["line"]
    parts = [f"in {op}"] if op and op != line else []  # NumPy's ops are named by their lines
    return " ".join([*parts, f"at {line}"] if line else parts) or "outside any op"


def excess(report: Json, limit: int) -> str:
    """Explain each peak that is over the limit. The text is empty if there is none."""
    devices = report["devices"].items()
    return "\n".join(
        _excess(name, device, limit) for name, device in devices if device["peak_bytes"] > limit
    )


def _excess(name: str, device: Json, limit: int) -> str:
    peak = device["peak_bytes"]
    text = (
        f"{name} peaked at {format_size(peak)}, over the memory limit of {format_size(limit)} by "
        f"{format_size(peak - limit)}, {printable(_place(device))}\n"
    )
    groups = device["live_at_peak_by"]
    lists = {"line": groups["line"]}
    if device["live_at_peak"] != groups["line"]:
        lists["op"] = device["live_at_peak"]
    for grouping, default in ("role", "other"), ("source", "tensor"):
        if any(holder["name"] not in (default, "(none)") for holder in groups[grouping]):
            lists[grouping] = groups[grouping]
    for grouping, holders in lists.items():
        rows = [(op_name(holder["name"]), format_size(holder["bytes"])) for holder in holders]
        heading = f"alive at the peak, by {grouping}", "bytes"
        text += "\n" + columns([heading, *rows], width=_WIDTH, most_rows=_MOST_HOLDERS)
    return text


def summary(measured: list[Figures], lists_peaks: bool, *, lists_all: bool) -> str:
    measured = sorted(measured, key=lambda each: each["test"])  # workers finish in any order
    parts = []
    if lists_peaks:
        devices = sorted({device for each in measured for device in each["peaks"]})
        parts += [_peaks(measured, device, lists_all) for device in devices]
        parts += [] if devices else ["No test made a tensor or an array.\n"]
    if limited := sum(each["limit"] is not None for each in measured):
        over = sum(map(_is_over, measured))
        parts.append(
            f"Memory limits: {limited - over} kept, {over} exceeded. They count the tensors and "
            "arrays that a test makes, not Python's objects.\n"
        )
    return "\n".join([*parts, *_unseen(measured, lists_all)])


def _is_over(test: Figures) -> bool:
    limit = test["limit"]
    return limit is not None and any(peak > limit for peak, _ in test["peaks"].values())


def _peaks(measured: list[Figures], device: str, lists_all: bool) -> str:
    tests = [each for each in measured if device in each["peaks"]]
    tests.sort(key=lambda each: -each["peaks"][device][0])
    shown = tests if lists_all else tests[:_MOST_TESTS]
    # A test's name is never shortened, so that it can be pasted into a command.
    lines = [f"Highest peaks on {device}:"]
    for each in shown:
        peak, place = each["peaks"][device]
        limit = "" if each["limit"] is None else f" (limit {format_size(each['limit'])})"
        lines.append(printable(f"{format_size(peak):>12}  {each['test']}{limit}  {place}"))
    if len(shown) < len(tests):
        lines.append(f"  and {len(tests) - len(shown)} more, which -vv lists")
    return "\n".join(lines) + "\n"


def _unseen(measured: list[Figures], lists_all: bool) -> list[str]:
    notes = sorted((what, each["test"]) for each in measured for what in each["unseen"])
    parts = []
    for what, group in itertools.groupby(notes, key=lambda note: note[0]):
        tests = [test for _, test in group]
        shown = tests if lists_all else tests[:_MOST_NAMED]
        lines = [f"Not seen: {what}.", *(f"  in {test}" for test in shown)]
        if len(shown) < len(tests):
            lines.append(f"  and in {len(tests) - len(shown)} more")
        parts.append("\n".join(map(printable, lines)) + "\n")
    return parts
