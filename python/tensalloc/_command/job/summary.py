"""One report for a job: its processes side by side, and then the worst one's own."""

import collections
from collections.abc import Iterable, Mapping

from tensalloc._command.job.meter import Measured, Measurements
from tensalloc._command.job.traces import Traced, Traces
from tensalloc._command.layout import Layout
from tensalloc._command.ranks import Job, Json
from tensalloc._command.text import columns, format_size, op_name, printable, wrapped

# Shells and helpers stay below this. A larger process that wrote no trace is worth a warning.
_NOTABLE_BYTES = 16 * 2**20
# Any forked Python copies some tens of MiB, by counting references to its modules.
_NOTABLE_COPY_BYTES = 64 * 2**20
_PROCESSES_SHOWN = 4
_FINDINGS_SHOWN = 3
_SIZES_SHOWN = "peak_gpu_bytes", "peak_bytes", "peak_pss_bytes", "copied_bytes"
# A process's own table ends so. The job's verdict follows, and says more.
_VERDICT_OF_A_PROCESS = "\nNo growth was found in this process.\n"
# By a part of the command line, which is otherwise a long line of Python.
_HELPERS = {
    "multiprocessing.spawn import": "multiprocessing worker",
    "multiprocessing.forkserver import": "fork server, or its worker",
    "resource_tracker import": "resource tracker",
    "popen_loky_posix": "joblib worker",
}


class JobReport:
    def __init__(self, traces: Traces, measured: Measurements | None) -> None:
        """Without `measured`, which only a supervisor has, the figures from outside are unknown."""
        traced, self.worst, self.warnings = traces.results()
        self._measured = measured
        self._left_out = traces.left_out - {each.pid for each in traced}
        outside = measured.processes if measured else []
        self._processes = _join(traced, (one for one in outside if one.pid not in self._left_out))
        self.warnings += [
            f"process {each.pid}: {text}" for each in traced for text in each.warnings
        ]
        self._untraced = [process for process in self._processes if process["untraced_bytes"]]
        self._shared, self._shared_again = _unexplained_shared(traced, measured)
        self._unseen = list(dict.fromkeys(text for each in traced for text in each.unseen))
        if self._untraced:
            self._unseen.append(_describe_untraced(self._untraced))

        by_rank = {
            each.rank.number: each.rank
            for each in sorted(traced, key=lambda each: each.rank.badness())
            if each.rank.number is not None
        }
        self.ranks = list(by_rank.values()) if len(by_rank) > 1 else []
        self._verdict = self._judge(traced)
        worst_pid = self.worst and self.worst.traced.pid
        others = [each for each in self._processes if each["pid"] != worst_pid]
        # A shell around the one real process, or an `lscpu` under it, does not make a job of it.
        self._has_overview = bool(
            self._left_out or self.ranks or self._untraced or self._piled_up()
        ) or any(map(_is_notable, others))

    def to_dict(self) -> Json:
        empty = {
            "version": 1,
            "rank": None,
            "step_count": 0,
            "event_count": 0,
            "dropped": None,
            "process": None,
        }
        report = self.worst.report if self.worst else empty | {"devices": {}}
        job = {
            "peak_pss_bytes": self._measured and self._measured.peak_pss_bytes,
            "peak_shared_bytes": self._measured and self._measured.peak_shared_bytes,
            "worst_pid": self.worst and self.worst.traced.pid,
            "growth_bytes": self._sum("growth_bytes"),
            "unexplained_bytes": self._sum("unexplained_bytes"),
            "processes": self._processes,
            "left_out_count": len(self._left_out),
        }
        whole = {"warnings": self.warnings, "unseen": self._unseen, "verdict": self._verdict}
        return report | whole | (Job(self.ranks).fields() if self.ranks else {}) | {"job": job}

    def text(self, layout: Layout) -> str:
        opening = self._overview(layout) + "\n" if self._has_overview else ""
        lines = self._findings(layout.rows(_FINDINGS_SHOWN), layout.rows(1))
        findings = "".join(wrapped(line, layout.width) for line in lines)
        findings = findings and f"\n{findings}"
        if self.worst is None:
            return f"{opening}No allocations were seen.\n{findings}"
        if opening:
            pid, has_failed = self.worst.traced.pid, self.worst.traced.rank.failed
            why = "in which a request failed" if has_failed else "whose tracked peak is highest"
            opening += f"The report of process {pid}, {why}:\n"
        table = layout.table(self.worst.recording, besides=opening + findings)
        return opening + table.removesuffix(_VERDICT_OF_A_PROCESS) + findings + layout.hint

    def timeline(self) -> Json:
        """Return the worst process's for the page, with the job's own history and sentences."""
        empty: Json = {"devices": {}, "coverage": "", "verdict": ""}
        own = self.worst.recording._timeline() if self.worst else empty
        verdict = own["verdict"].removesuffix(_VERDICT_OF_A_PROCESS.lstrip())
        verdict += "\n".join(map(printable, self._findings(_FINDINGS_SHOWN, 1)))
        dropped = self.worst and self.worst.report["dropped"]
        sentences = [*([dropped["text"]] if dropped else []), *self._coverage()]
        coverage = "\n".join(map(printable, sentences))
        return own | {
            "job": self._measured.history if self._measured else [],
            "coverage": coverage if self._has_overview else own["coverage"],
            "verdict": verdict or own["verdict"],
        }

    def _sum(self, field: str) -> int:
        return int(sum(process[field] for process in self._processes)) - self._shared_again

    def _piled_up(self) -> int:
        size = self._measured.piled_up_bytes if self._measured else 0
        return size if size >= _NOTABLE_BYTES else 0

    def _judge(self, traced: list[Traced]) -> Json:
        growing = [
            growth | {"pid": process["pid"]}
            for process in self._processes
            for growth in process["growing"]
        ]
        if self._piled_up():
            growing.append({"memory": "children", "growth_bytes": self._piled_up()})
        # A process that hardly grew has nothing to hide, however short it was.
        unchecked = {
            kind
            for each in traced
            if each is (self.worst and self.worst.traced) or _growth(each) >= _NOTABLE_BYTES
            for kind in each.verdict["not_checked"]
        }
        if self._untraced or self._measured is None or self.warnings:
            unchecked.add("children")
        if self.worst is None:
            unchecked |= {"tracked", "untracked", "shared"}
        kinds = [
            kind for kind in ("tracked", "untracked", "shared", "children") if kind in unchecked
        ]
        is_clean = not growing and not kinds
        return {"nothing_grows": is_clean, "growing": growing, "not_checked": kinds, "in_job": True}

    def _coverage(self) -> list[str]:
        growth, unexplained = self._sum("growth_bytes"), self._sum("unexplained_bytes")
        unseen = (f"Not seen: {what}." for what in self._unseen)
        return [_share(growth, unexplained, self._shared), *unseen]

    def _overview(self, layout: Layout) -> str:
        sentences = []
        if self._measured:
            shared = self._measured.peak_shared_bytes
            sentences.append(
                f"job: peak {format_size(self._measured.peak_pss_bytes)} sampled, with shared "
                "pages counted once (PSS)"
                + (f"; up to {format_size(shared)} of shared memory" if shared >= 2**20 else "")
            )
        sentences += self._coverage()
        text = "".join(wrapped(sentence, layout.width) for sentence in sentences)
        rows = [["command", "pid", "parent", "rank", "GPU peak", "tracked peak", "PSS", "copied"]]
        for process in self._processes:
            sizes = [process[field] for field in _SIZES_SHOWN]
            if not any(sizes) and not layout.everything:  # it ended before it was measured
                continue
            numbers = process["pid"], process["parent"], process["rank"]
            rows.append(
                [
                    short_name(process["command"]),
                    *("" if number is None else str(number) for number in numbers),
                    *(format_size(size) if size else "" for size in sizes),
                ]
            )
        used = [column for column in zip(*rows, strict=True) if any(column[1:])]
        most_rows = layout.rows(_PROCESSES_SHOWN)
        table = columns([*zip(*used, strict=True)], width=layout.width, most_rows=most_rows)
        if self._left_out:
            table += f"{len(self._left_out)} smaller processes that have ended are left out.\n"
        if self.ranks and layout.everything:
            table += "\n" + Job(self.ranks).differences_text(layout)
        return text + table

    def _findings(self, most: int, most_of_a_process: int) -> list[str]:
        if self._verdict["nothing_grows"]:
            return ["Nothing keeps growing."]
        if not self._has_overview and not self.warnings:
            return []  # its own table has said it all
        lines = list(_growth_lines(self._processes, most_of_a_process))
        if size := self._piled_up():
            lines.insert(0, f"Ever more processes run at once: {format_size(size)} more so far.")
        if len(lines) > most:
            lines[most:] = [f"... and {len(lines) - most} more"]
        if kinds := self._verdict["not_checked"]:
            names = ", ".join(kind.replace("children", "children's") for kind in kinds)
            lines.append(f"Not checked for growth in all of the job: {names} memory.")
        return lines


def _join(traces: list[Traced], measured: Iterable[Measured]) -> list[Json]:
    """Return a row for each process, the largest first. One that called exec has several traces."""
    by_pid = collections.defaultdict(list)
    for trace in traces:
        by_pid[trace.pid].append(trace)
    outside = {each.pid: each for each in measured}
    rows = [_row(by_pid[pid], pid, outside) for pid in sorted({*by_pid, *outside})]
    return sorted(rows, key=lambda row: (-row["peak_bytes"], -(row["peak_pss_bytes"] or 0)))


def _row(traces: list[Traced], pid: int, outside: Mapping[int, Measured]) -> Json:
    measured = outside.get(pid)
    trace = max(traces, key=lambda each: each.rank.badness(), default=None)
    identity = trace or measured
    assert identity is not None
    growing = [growth for each in traces for growth in each.verdict["growing"]]
    copied = _copied(trace, measured, outside.get(measured.parent)) if trace and measured else None
    if copied and copied >= _NOTABLE_COPY_BYTES:
        growing.append({"memory": "copied", "growth_bytes": copied})
    untraced_bytes = _untraced_bytes(traces, measured) if measured else 0
    figures = (trace and trace.process) or {}
    return {
        "pid": identity.pid,
        "parent": identity.parent,
        "command": identity.command,
        "rank": trace and trace.rank.number,
        "is_traced": trace is not None,
        "peak_bytes": trace.rank.peaks.get("cpu", 0) if trace else 0,
        "peak_gpu_bytes": trace and trace.rank.peaks.get("cuda"),
        "peak_pss_bytes": (measured and measured.peak_pss_bytes) or None,
        "copied_bytes": copied,
        "untraced_bytes": untraced_bytes,
        "growth_bytes": figures.get("growth_bytes", 0) + untraced_bytes,
        "unexplained_bytes": figures.get("unexplained_bytes", 0) + untraced_bytes,
        "leaks": [leak for each in traces for leak in each.leaks],
        "growing": growing,
    }


def _is_notable(process: Json) -> bool:
    size = max(process["peak_bytes"], process["peak_pss_bytes"] or 0, process["growth_bytes"])
    return size >= _NOTABLE_BYTES or bool(process["growing"] or process["peak_gpu_bytes"])


def _share(growth: int, unexplained: int, shared: int) -> str:
    if growth < 2**20:
        return "The job's processes grew by less than 1 MiB, apart from their imports."
    of_which = f", of which {format_size(shared)} is shared memory" if shared >= 2**20 else ""
    return (
        f"This report explains about {100 * max(growth - unexplained, 0) // growth}% of the "
        f"{format_size(growth)} that the job's processes grew by, added up and apart from their "
        f"imports; {format_size(unexplained)} is unexplained{of_which}."
    )


def _unexplained_shared(traces: list[Traced], measured: Measurements | None) -> tuple[int, int]:
    """Return how much there is, and how much more the processes come to by each counting it."""
    by_pid: dict[int, int] = {}
    for trace in sorted(traces, key=lambda each: each.rank.badness()):
        if figures := trace.process:
            grown = figures["highest"]["shared_bytes"] - figures["start"]["shared_bytes"]
            by_pid[trace.pid] = max(0, min(grown, figures["unexplained_bytes"]))
    in_all = sum(by_pid.values())
    once = min(in_all, max([measured.peak_shared_bytes, *by_pid.values()])) if measured else in_all
    return once, in_all - once


def _growth(trace: Traced) -> int:
    return int(trace.process["growth_bytes"]) if trace.process else 0


def _untraced_bytes(traces: list[Traced], measured: Measured) -> int:
    """A trace can also end early, as when `env -i` runs another program in its process."""
    is_fork = measured.least_shared_bytes is not None
    own = measured.peak_private_bytes if is_fork else measured.peak_anonymous_bytes
    seen = max((each.process["peak_rss_bytes"] for each in traces if each.process), default=0)
    # Any process needs some to start, and grows a little after its last sample.
    return int(own - seen) if own - seen >= max(_NOTABLE_BYTES, seen // 10) else 0


def _copied(trace: Traced, measured: Measured, parent: Measured | None) -> int | None:
    """Return how much of what a forked process began with it has stopped sharing."""
    if trace.process is None or measured.least_shared_bytes is None or parent is None:
        return None
    start = trace.process["start"]
    # A native process may have grown before its trace began.
    at_start = int(start["rss_bytes"] - start["file_bytes"] - start["shared_bytes"])
    inherited = min(at_start, parent.peak_anonymous_bytes)
    return max(0, min(inherited - measured.least_shared_bytes, measured.peak_private_bytes))


def _growth_lines(processes: list[Json], most_leaks: int) -> Iterable[str]:
    last_place = None  # of the line before. Workers often all leak in one place.
    for process in processes:
        who = f"Process {process['pid']}"
        leaks = sorted(process["leaks"], key=lambda leak: -leak["growth_bytes"])
        left_out = len(leaks[most_leaks:])
        more = f" It has {left_out} smaller leak{'s' * (left_out > 1)} too." if left_out else ""
        for leak in leaks[:most_leaks]:
            line = f" at {leak['line']}" if leak["line"] not in (None, leak["name"]) else ""
            place, size = printable(op_name(leak["name"]) + line), format_size(leak["live_bytes"])
            held = leak["search"] and f" {printable(_capitalized(leak['search']['summary']))}."
            if place == last_place and most_leaks == 1:
                yield f"{who} keeps growing there too, to {size}.{more}"
            else:
                pace = f"{format_size(leak['bytes_per_step'])} a {leak['unit']}"
                yield f"{who} keeps growing: {place}, by {pace}, to {size}.{held or ''}{more}"
            last_place = place
        for growth in process["growing"]:
            size = format_size(growth["growth_bytes"])
            if growth["memory"] == "copied":
                yield f"{who} grew by copy-on-write: it no longer shares {size} with its parent."
            elif growth["memory"] != "tracked":
                yield f"{who} keeps growing: {size} of {growth['memory']} memory."
            last_place = last_place if growth["memory"] == "tracked" else None


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _describe_untraced(processes: list[Json]) -> str:
    largest = max(processes, key=lambda process: process["untraced_bytes"])
    name = f"process {largest['pid']} ({short_name(largest['command'])[:60]})"
    others = f", and {len(processes) - 1} more" if len(processes) > 1 else ""
    why = "grew after its trace's last sample" if largest["is_traced"] else "wrote no trace"
    return f"{name}, which {why}{others}"


def short_name(command: str) -> str:
    for part, name in _HELPERS.items():
        if part in command:
            return f"({name})"
    program, space, arguments = command.partition(" ")
    return program.rpartition("/")[2] + space + arguments
