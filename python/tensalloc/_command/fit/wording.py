"""The answer of `fit` as text."""

import itertools
from typing import Any

from tensalloc._command.text import columns, format_size, op_name, wrapped

Json = dict[str, Any]

_OVERHEADS = {"peak_rss": "RSS of the process", "peak_reserved": "reserved by the allocator"}


def describe(report: Json, width: int) -> str:
    parts = [_budget(report, width)] if report["budget"] else []
    parts += [
        _device(name, each, report["value"], width) for name, each in report["devices"].items()
    ]
    return "\n".join(parts)


def _budget(report: Json, width: int) -> str:
    is_gpu = any(name not in ("cpu", "pinned") for name in report["devices"])
    figure = "the bytes that the allocator reserves" if is_gpu else "the process's RSS"
    text = (
        f"The largest size whose tensors fit in {format_size(report['budget']['bytes'])}"
        f"{' on each GPU' if is_gpu else ''} is {report['value']}. "
    )
    match report["budget"]["value_with_overhead"]:
        case None:
            text += f"Leave room for {figure}, which the runs did not record."
        case 0:
            text += f"But if the budget is for {figure}, no size fits."
        case value:
            text += f"If the budget is for {figure}, which is what runs out, it is about {value}."
            text += " It can be less, if the allocator fragments." if is_gpu else ""
    return wrapped(text, width)


def _device(name: str, device: Json, value: int, width: int) -> str:
    # Without its prefix, the engine's scope has the name of the backward node inside it.
    path = " > ".join(name for name, _ in itertools.groupby(map(op_name, device["peak_op"])))
    place = f", in {path}" if path else ""
    heading = f"{name} at {value}: a peak of {format_size(device['peak_bytes'])}{place}"
    rows = [
        ["tensors", format_size(device["peak_bytes"]), _range(device["peak_range"])],
        ["  fixed", _size(device["fixed_bytes"]), ""],
        [
            f"  {_size(device['bytes_per_sample'])} a sample, times {value}",
            _size(device["bytes_per_sample"] * value),
            "",
        ],
    ]
    if device["superlinear_bytes"]:
        rows.append(["  quadratic or steeper", _size(device["superlinear_bytes"]), ""])
    for field, label in _OVERHEADS.items():
        if (size := device.get(f"{field}_bytes")) is not None:
            rows.append(
                [f"{label}, estimated", format_size(size), _range(device[f"{field}_range"])]
            )
    return wrapped(heading, width) + columns(rows, width=width) + wrapped(_basis(device), width)


def _basis(device: Json) -> str:
    runs = device["runs"]
    peaks = ", ".join(f"{format_size(run['peak_bytes'])} at {run['value']}" for run in runs)
    sentences = [f"The recorded peaks are {peaks}."]
    if size := device["unmatched_bytes"]:
        sentences.append(
            f"Of the predicted peak, {format_size(size)} is in buffers that only one run has."
        )
    if size := device["estimated_bytes"]:
        why = "; two runs cannot tell how those grow, and a third may" if len(runs) == 2 else ""
        sentences.append(f"{format_size(size)} is in buffers that follow no exact rule{why}.")
    if len(sentences) == 1:
        sentences.append("Every buffer at the predicted peak follows an exact rule in those runs.")
    sentences += [
        f"Of the peak at {run['value']}, {format_size(run['unmatched_bytes'])} had no counterpart."
        for run in runs
        if run["unmatched_bytes"]
    ]
    sentences.append(
        "They cannot show what only larger sizes do, such as padding, splitting the batch or "
        "using another kernel."
    )
    return " ".join(sentences)


def _size(size: int) -> str:
    """A part can be negative, as the fixed one of a buffer for N - 1 tokens is."""
    return "-" * (size < 0) + format_size(min(abs(size), 2**62))


def _range(bounds: list[int]) -> str:
    low, high = map(format_size, bounds)
    return "" if low == high else f"({low} to {high})"
