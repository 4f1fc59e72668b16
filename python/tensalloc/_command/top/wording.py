"""What `top` says in sentences."""

import collections
from collections.abc import Iterator

from tensalloc._command.text import format_size, op_name
from tensalloc._command.top.process import Process, State
from tensalloc._command.top.watch import Snapshot

_STOPPED = {
    State.ENDED: "The profile of {who} has ended. These are its last figures.",
    State.GONE: "{Who} is gone, and its trace has no end: it was killed, or it left without "
    "cleaning up. These are its last figures.",
    State.UNKNOWN: "{Who} may or may not be running: its trace is not growing, and no lock tells.",
}


def status(snapshot: Snapshot) -> str:
    counts = collections.Counter(process.state for process in snapshot.processes)
    if len(snapshot.processes) == 1:
        parts = [snapshot.processes[0].state.value]
    else:
        parts = [f"{counts[state]} {state.value}" for state in State if counts[state]]
    if snapshot.earlier_count:
        parts.append(f"{snapshot.earlier_count} earlier")
    if snapshot.peak_pss_bytes:
        parts.append(f"peak PSS {format_size(snapshot.peak_pss_bytes)}")
    return ", ".join(parts) or (State.BROKEN if snapshot.problems else State.WAITING).value


def who(process: Process) -> str:
    rank = process.figures["rank"]
    if process.pid is not None:
        return f"process {process.pid}"
    return "the process" if rank is None else f"rank {rank}"


def warnings(snapshot: Snapshot, shown: Process | None) -> Iterator[str]:
    """Yield what must be read before the figures, the most important first."""
    if shown and shown.state in _STOPPED:
        yield _STOPPED[shown.state].format(who=who(shown), Who=who(shown).capitalize())
    yield from (f"{problem}." for problem in snapshot.problems)
    yield from (f"Waiting: {what}." for what in snapshot.awaited)
    for process in _shown_first(snapshot.processes, shown):
        if process.state is State.BROKEN:
            yield f"The figures of {who(process)} have stopped: {process.problem}."
        elif process is shown or process.may_run:
            yield from (f"In {who(process)}, {text}." for text in process.figures["warnings"])
        for name, device in process.devices.items():
            if request := device["failed_request"]:
                count = device["out_of_memory"]["count"]
                times = "once" if count == 1 else f"{count} times"
                op = f" in {op_name(request['op'][-1])}" if request["op"] else ""
                yield (
                    f"{who(process).capitalize()} ran out of memory on {name} {times}, last for "
                    f"{format_size(request['bytes'])}{op}."
                )
    if shown and shown.is_replacement:
        yield "Another trace has replaced the one that was shown. These are its figures."


def growth(snapshot: Snapshot, shown: Process) -> list[str]:
    """Return what keeps growing in the process shown, and then in the others that matter now."""
    running = [each for each in snapshot.processes if each.may_run or each is shown]
    is_over = not any(each.may_run for each in running)
    lines = []
    for process in _shown_first(snapshot.processes if is_over else running, shown):
        prefix = f"{who(process)}: " if len(snapshot.processes) > 1 else ""
        lines += [prefix + line for line in _growth_of(process)]
    return lines


def doubts(process: Process) -> list[str]:
    # Where children go unseen, the other lines say so.
    kinds = [kind for kind in process.figures["verdict"]["not_checked"] if kind != "children"]
    lines = [f"Not checked for growth: {', '.join(kinds)} memory."] if kinds else []
    return lines + [f"Not seen: {what}." for what in process.figures["unseen"]]


def _shown_first(processes: list[Process], shown: Process | None) -> list[Process]:
    return sorted(processes, key=lambda process: process is not shown)


def _growth_of(process: Process) -> Iterator[str]:
    for name, device in process.devices.items():
        for leak in device["leaks"]:
            line = f" at {leak['line']}" if leak["line"] not in (None, leak["name"]) else ""
            where = "" if name == "cpu" else f" on {name}"
            held = f", held by {leak['held_by']}" if leak["held_by"] else ""
            if held and leak["search"]["bytes"] != leak["live_bytes"]:
                held += " (searched earlier)"
            yield (
                f"{format_size(leak['live_bytes'])}{where}, +{format_size(leak['bytes_per_step'])} "
                f"a {leak['unit']}: {op_name(leak['name'])}{line}{held}"
            )
    for each in process.figures["verdict"]["growing"]:
        if each["memory"] != "tracked":
            yield f"+{format_size(each['growth_bytes'])} so far: {each['memory']} memory"
