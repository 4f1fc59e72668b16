"""Draws the README's chart from the JSON of tensalloc-bench: memory against speed on each trace."""

# The environment that mypy checks against does not hold the plotting library.
# mypy: disable-error-code="import-not-found"

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Below this, an allocator's fixed costs decide the ratio of RSS to live bytes.
SMALLEST_PEAK_BYTES = 100 << 20
# The path that frameworks take stands out, and the bare pool beneath it is paler.
OURS = {"tensalloc-adapter": "#0072b2", "tensalloc": "#7fb8d8"}
LABELS = {"tensalloc-adapter": "tensalloc, adapter", "tensalloc": "tensalloc, bare pool"}
PEERS = "#a3abb5"


@dataclass(frozen=True)
class Bar:
    allocator: str
    rss_over_live: float
    warm_ms: float


@dataclass(frozen=True)
class Trace:
    name: str
    peak_live_bytes: int
    bars: list[Bar]


def traces_in(report: dict[str, Any]) -> list[Trace]:
    shown = {each["name"] for each in report["allocators"] if each["peer"]} | set(OURS)
    traces = []
    for case in report["cases"]:
        name = case["name"]
        if not (name.startswith("replay/") and name.endswith("/touched")):
            continue
        bars = [
            Bar(allocator, metrics["rss_over_live"]["median"], metrics["warm_ns"]["median"] / 1e6)
            for allocator, result in case["results"].items()
            if allocator in shown and (metrics := result["metrics"])
        ]
        if bars and case["peak_live_bytes"] >= SMALLEST_PEAK_BYTES:
            title = name.removeprefix("replay/").removesuffix("/touched")
            traces.append(Trace(title, case["peak_live_bytes"], bars))
    return traces


def draw_bars(axes: Axes, bars: list[Bar], values: list[float], labels: list[str]) -> None:
    colours = [OURS.get(bar.allocator, PEERS) for bar in bars]
    drawn = axes.barh(range(len(bars)), values, color=colours, height=0.7)
    axes.bar_label(drawn, labels, padding=3)
    axes.set_yticks(range(len(bars)), [LABELS.get(bar.allocator, bar.allocator) for bar in bars])
    axes.invert_yaxis()
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(report: dict[str, Any], traces: list[Trace]) -> Figure:
    figure = Figure(figsize=(max(3.5 * len(traces), 6), 5.2), layout="constrained")
    memory, speed = figure.subfigures(2, 1, squeeze=False)[:, 0]
    memory.suptitle("Peak resident memory over peak live bytes (lower is better)", weight="bold")
    speed.suptitle("Time of a warm pass, every page touched (lower is better)", weight="bold")
    largest_ratio = max(bar.rss_over_live for trace in traces for bar in trace.bars)
    for column, trace in enumerate(traces, start=1):
        axes = memory.add_subplot(1, len(traces), column)
        ratios = [bar.rss_over_live for bar in trace.bars]
        draw_bars(axes, trace.bars, ratios, [f"{ratio:.2f}" for ratio in ratios])
        axes.set_xlim(0, 1.2 * largest_ratio)
        axes.axvline(1, color="white", linewidth=1)
        axes.set_title(f"{trace.name}, {trace.peak_live_bytes / 2**20:.0f} MiB live", size=9)

        # Allocators that fault every page in again would flatten the rest, so their bars are cut.
        axes = speed.add_subplot(1, len(traces), column)
        times = [bar.warm_ms for bar in trace.bars]
        cut = 4 * min(times)
        labels = [f"{time:,.0f} ms" if time >= 99.5 else f"{time:.1f} ms" for time in times]
        draw_bars(axes, trace.bars, [min(time, cut) for time in times], labels)
        for row, time in enumerate(times):
            if time > cut:
                axes.text(0.88 * cut, row, "//", color="white", weight="bold", size=14, va="center")
        axes.set_xlim(0, 1.45 * cut)
        axes.set_title(trace.name, size=9)
    machine = report["machine"]
    figure.supxlabel(f"{machine['cpu']}, {machine['cpus']} CPUs, {machine['kernel']}", size=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="written by tensalloc-bench --json")
    parser.add_argument("image", type=Path, help="its suffix, such as .svg, sets the format")
    arguments = parser.parse_args()
    try:
        report = json.loads(arguments.report.read_text())
        traces = traces_in(report)
    except OSError as error:
        sys.exit(f"chart.py: {error}")
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"chart.py: {arguments.report} is not a report of tensalloc-bench: {error!r}")
    if not traces:
        sys.exit(f"chart.py: {arguments.report} has no touched replay of 100 MiB or more")

    # The salt and the missing date make the same figures give the same file.
    matplotlib.rcParams.update({"font.size": 9, "text.parse_math": False, "svg.hashsalt": "chart"})
    metadata = {"Date": None} if arguments.image.suffix == ".svg" else None
    try:
        draw(report, traces).savefig(arguments.image, dpi=120, metadata=metadata)
    except (OSError, ValueError) as error:
        sys.exit(f"chart.py: cannot write {arguments.image}: {error}")


if __name__ == "__main__":
    main()
