"""A snapshot as OpenMetrics text.

Every metric is a gauge without a timestamp. That much OpenMetrics shares with Prometheus's older
format, which is the one that node_exporter's textfile collector reads.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping

from tensalloc._command.ranks import Json
from tensalloc._command.top.process import Process, State
from tensalloc._command.top.watch import Snapshot

MOST_PROCESSES = 128
MOST_ROWS = 5  # of one list of one device
MOST_NAMES = 256  # of one kind, in all the files that one run of the command writes
_OTHER = "(other)"
_GROUPINGS = "op", "line", "module", "role"
_KINDS_OF_MEMORY = "tracked", "untracked", "shared"
_RSS_PARTS = "tracked", "pooled", "shared", "file", "unseen"

_HELP = {
    "updated_timestamp_seconds": "When the traces were last read.",
    "up": "1 if a process is known to be running.",
    "complete": "1 if every trace could be read whole, and no process or buffer is left out.",
    "processes": "The processes that are followed, by state.",
    "job_peak_pss_bytes": "The job's highest memory, with shared pages counted once.",
    "pid": "The id of the process.",
    "steps": "The steps that have ended.",
    "rss_bytes": "The resident size at the last sample.",
    "peak_rss_bytes": "The highest resident size.",
    "rss_part_bytes": "The parts of the resident size at the last sample.",
    "growing": "1 if this kind of memory keeps growing, 0 if it is steady, absent if not checked.",
    "live_bytes": "The requested bytes of the buffers that are alive.",
    "peak_bytes": "The most bytes that have been alive at once.",
    "reserved_bytes": "What the device's allocators have taken from it, in use or idle.",
    "peak_reserved_bytes": "The most bytes that have been reserved at once.",
    "failed_requests": "The requests that have run out of memory.",
    "held_bytes": "The live bytes by op, line, module or role.",
    "leak_growth_bytes": "What the buffers of an op and a line that keep growing have grown by.",
}

_Labels = Mapping[str, object]


class Metrics:
    """Remembers the labels that it has given out, since each new one is a series to be stored."""

    def __init__(self, trace: str) -> None:
        self._trace = trace
        self._numbers: dict[str, int] = {}  # by path
        self._names: dict[str, set[object]] = collections.defaultdict(set)
        self._samples: dict[str, list[str]] = {}

    def text(self, snapshot: Snapshot) -> str:
        self._samples = {name: [] for name in _HELP}
        # A process that has stopped has no memory, and its last figures would look like news.
        current = [process for process in snapshot.processes if process.may_run]
        self._add_status(snapshot, current)
        for process, number in self._number(current[:MOST_PROCESSES]):
            rank = process.figures["rank"]
            self._add_process(process, {"process": number, "rank": rank})
        lines = []
        for name, samples in self._samples.items():
            if samples:
                lines += [
                    f"# HELP tensalloc_{name} {_HELP[name]}",
                    f"# TYPE tensalloc_{name} gauge",
                ]
                if (unit := name.rpartition("_")[2]) in ("bytes", "seconds"):
                    lines.append(f"# UNIT tensalloc_{name} {unit}")
                lines += samples
        return "\n".join([*lines, "# EOF\n"])

    def _number(self, processes: list[Process]) -> list[tuple[Process, int]]:
        """A new worker takes the number of one that has left, where pids would never repeat."""
        numbers = {each.path: self._numbers.get(each.path) for each in processes}
        taken = set(numbers.values())
        free = (number for number in itertools.count() if number not in taken)
        self._numbers = {path: next(free) if n is None else n for path, n in numbers.items()}
        return [(process, self._numbers[process.path]) for process in processes]

    def _add_status(self, snapshot: Snapshot, current: list[Process]) -> None:
        counts = collections.Counter(process.state for process in snapshot.processes)
        counts[State.BROKEN] += len(snapshot.problems)
        has_gaps = counts[State.BROKEN] or counts[State.UNKNOWN] or snapshot.awaited
        lacks_buffers = any(process.figures["warnings"] for process in current)
        is_complete = not (has_gaps or lacks_buffers or len(current) > MOST_PROCESSES)
        self._add("updated_timestamp_seconds", {}, round(snapshot.taken_at, 3))
        self._add("up", {}, int(counts[State.RUNNING] > 0))
        self._add("complete", {}, int(is_complete))
        for state in State:
            if state is not State.WAITING:
                self._add("processes", {"state": state.value}, counts[state])
        self._add("job_peak_pss_bytes", {}, snapshot.peak_pss_bytes if current else None)

    def _add_process(self, process: Process, labels: _Labels) -> None:
        figures = process.figures
        self._add("pid", labels, process.pid)
        self._add("steps", labels, figures["step_count"])
        if memory := figures["process"]:
            self._add("rss_bytes", labels, process.rss_bytes)
            self._add("peak_rss_bytes", labels, memory["peak_rss_bytes"])
            for part in _RSS_PARTS:
                self._add(
                    "rss_part_bytes", {**labels, "part": part}, memory["end"][f"{part}_bytes"]
                )
        growing = {each["memory"] for each in figures["verdict"]["growing"]}
        for kind in _KINDS_OF_MEMORY:
            if kind not in figures["verdict"]["not_checked"]:
                self._add("growing", {**labels, "memory": kind}, int(kind in growing))
        for name, device in process.devices.items():
            self._add_device(device, {**labels, "device": name})

    def _add_device(self, device: Json, labels: _Labels) -> None:
        for field in "live_bytes", "peak_bytes", "reserved_bytes", "peak_reserved_bytes":
            self._add(field, labels, device[field])
        self._add("failed_requests", labels, (device["out_of_memory"] or {}).get("count", 0))
        for by in _GROUPINGS:
            holders = [((each["name"],), each["bytes"]) for each in device["live_by"][by]]
            for (name,), size in self._largest(by, holders, device["live_bytes"], (_OTHER,)):
                self._add("held_bytes", {**labels, "by": by, "name": name}, size)
        leaks = [((each["name"], each["line"]), each["growth_bytes"]) for each in device["leaks"]]
        total = sum(growth for _, growth in leaks)
        for (op, line), growth in self._largest("leak", leaks, total, (_OTHER, None)):
            self._add("leak_growth_bytes", {**labels, "op": op, "line": line}, growth)

    def _largest(
        self,
        kind: str,
        rows: Iterable[tuple[tuple[object, ...], int]],
        total: int,
        other: tuple[object, ...],
    ) -> Iterable[tuple[tuple[object, ...], int]]:
        """Return the first rows that may have a series, and one for the rest of the total."""
        known = self._names[kind]
        # Names that differ only in bytes that are not UTF-8 have become equal.
        sizes: collections.Counter[tuple[object, ...]] = collections.Counter()
        for key, size in itertools.islice(rows, MOST_ROWS):
            if key in known or len(known) < MOST_NAMES:
                known.add(key)
                sizes[key] += size
        if rest := total - sizes.total():
            sizes[other] += rest
        return sizes.items()

    def _add(self, name: str, labels: _Labels, value: float | None) -> None:
        if value is not None:
            pairs = {"trace": self._trace, **labels}.items()
            text = ",".join(f'{key}="{_escaped(each)}"' for key, each in pairs if each is not None)
            self._samples[name].append(f"tensalloc_{name}{{{text}}} {value}")


def _escaped(value: object) -> str:
    text = str(value).encode(errors="backslashreplace").decode()  # a path need not be UTF-8
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
