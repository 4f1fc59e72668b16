"""The reports of a job's processes, side by side."""

import dataclasses
from typing import Any

from tensalloc._command.layout import Layout
from tensalloc._command.text import columns, format_size, op_name, printable

Json = dict[str, Any]

# Each rank has a GPU of its own, so devices are compared by kind: "cuda", "rocm" and so on.
# Those come before these two, because their memory is scarcer.
_HOST_KINDS = "cpu", "pinned"
_OPS_SHOWN = 3
_RANKS_SHOWN = 4


@dataclasses.dataclass(frozen=True)
class Rank:
    """What is kept of each report, since a job can have thousands."""

    trace: str
    number: int | None
    step_count: int
    failed: bool
    peaks: dict[str, int]  # by kind of device
    op_figures: dict[tuple[str, str, str], int]  # by kind, op and figure
    knows_op_peaks: bool = True  # a snapshot does not

    @classmethod
    def of(cls, trace: str, report: Json) -> "Rank":
        peaks: dict[str, int] = {}
        op_figures: dict[tuple[str, str, str], int] = {}
        knows_op_peaks = True
        for name, device in report["devices"].items():
            kind = name.partition(":")[0]
            peaks[kind] = max(peaks.get(kind, 0), device["peak_bytes"])
            # A rank that keeps more of an op's results differs in what it holds, not in its peak.
            figures = [(op["name"], "peak", op["peak_bytes"]) for op in device["ops"]]
            figures += [(op["name"], "held", op["bytes"]) for op in device["live_at_peak"]]
            for op, figure, size in figures:
                if size is None:
                    knows_op_peaks = False
                elif size > op_figures.get((kind, op, figure), 0):
                    op_figures[kind, op, figure] = size
        failed = any(device["failed_request"] for device in report["devices"].values())
        number, step_count = report["rank"], report["step_count"]
        return cls(trace, number, step_count, failed, peaks, op_figures, knows_op_peaks)

    def badness(self) -> tuple[int, ...]:
        """A rank that ran out of memory is worst, and then the one with the highest peak."""
        lowest_first = -(self.number or 0)
        on_gpus = [peak for kind, peak in self.peaks.items() if kind not in _HOST_KINDS]
        on_host = [self.peaks.get(kind, 0) for kind in _HOST_KINDS]
        return self.failed, max(on_gpus, default=0), *on_host, lowest_first


class Job:
    def __init__(self, ranks: list[Rank]) -> None:
        self._ranks = sorted(ranks, key=Rank.badness, reverse=True)
        kinds = {kind for rank in ranks for kind in rank.peaks}
        self._kinds = sorted(kinds.difference(_HOST_KINDS))
        self._kinds += [kind for kind in _HOST_KINDS if kind in kinds]
        numbers = {rank.number for rank in ranks}
        self._has_numbers = None not in numbers and len(numbers) == len(ranks)
        self._knows_op_peaks = all(rank.knows_op_peaks for rank in ranks)
        self._differences = self._find_differences()

    def fields(self) -> Json:
        """Return what is added to the worst rank's JSON report."""
        ranks = [
            {
                "rank": rank.number,
                "trace": rank.trace,
                "step_count": rank.step_count,
                "peak_bytes": {kind: rank.peaks.get(kind, 0) for kind in self._kinds},
            }
            for rank in self._ranks
        ]
        return {"ranks": ranks, "rank_differences": self._differences}

    def text(self, layout: Layout) -> str:
        worst = self._ranks[0]
        kind = next((kind for kind in self._kinds if worst.peaks.get(kind)), "cpu")
        why = f"a peak of {format_size(worst.peaks.get(kind, 0))} on {kind}"
        name = printable(self._name(worst))
        text = f"The worst of {len(self._ranks)} is {name}, with {why}"
        text += " and a failed request.\n" if worst.failed else ".\n"

        rows = [["trace", "rank", "steps", *(f"{kind} peak" for kind in self._kinds)]]
        for rank in self._ranks:
            peaks = (format_size(rank.peaks.get(kind, 0)) for kind in self._kinds)
            number = "" if rank.number is None else str(rank.number)
            rows.append([rank.trace, number, str(rank.step_count), *peaks])
        text += columns(rows, width=layout.width, most_rows=layout.rows(_RANKS_SHOWN))
        return f"{text}\n{self.differences_text(layout)}\nThe report of {name}:\n"

    def differences_text(self, layout: Layout) -> str:
        if not self._differences and not self._knows_op_peaks:
            return "No op differs in what it held at the peak. Their own peaks are unknown.\n"
        if not self._differences:
            return "No op differs between them.\n"
        rows = [["op", "figure", "least", "in", "most", "in"]]
        for op in self._differences:
            least, most = format_size(op["least_bytes"]), format_size(op["most_bytes"])
            figure = f"{op['device']} {op['figure']}"
            rows.append([op_name(op["name"]), figure, least, op["least_in"], most, op["most_in"]])
        heading = "Ops that differ, in their own peak or in what they held at the rank's:\n"
        if not self._knows_op_peaks:
            heading = "Ops that differ in what they held at the peak. Their own are unknown.\n"
        return heading + columns(rows, width=layout.width, most_rows=layout.rows(_OPS_SHOWN))

    def _name(self, rank: Rank) -> str:
        return f"rank {rank.number}" if self._has_numbers else rank.trace

    def _find_differences(self) -> list[Json]:
        differences = []
        for key in sorted({key for rank in self._ranks for key in rank.op_figures}):
            if key[2] == "peak" and not self._knows_op_peaks:
                continue
            sizes = [rank.op_figures.get(key, 0) for rank in self._ranks]
            least, most = min(sizes), max(sizes)
            if least != most:
                differences.append(
                    {
                        "device": key[0],
                        "name": key[1],
                        "figure": key[2],
                        "least_bytes": least,
                        "least_in": self._name(self._ranks[sizes.index(least)]),
                        "most_bytes": most,
                        "most_in": self._name(self._ranks[sizes.index(most)]),
                    }
                )
        return sorted(differences, key=lambda op: op["least_bytes"] - op["most_bytes"])
