"""Lays a snapshot out for a window of any size, and keeps what the keys have chosen.

Names come from users' programs. They reach Rich only through `View._text`, as escaped plain text.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment, SegmentLines
from rich.table import Table
from rich.text import Text

from tensalloc._command.text import format_size, op_name, printable
from tensalloc._command.top import chart, wording
from tensalloc._command.top.history import highest_levels
from tensalloc._command.top.process import RSS, Process, Series, State
from tensalloc._command.top.watch import Snapshot

_GROUPINGS = "op", "line", "role", "module"
_NO_LABEL = {"(none)", "(before profile)"}
_HOST = "cpu", "pinned"
_RECENT_SECONDS = 300
_HOLDERS_WIDTH = 38
_NAME_WIDTH = 18
_SECONDS_UNTIL_LATE = 5
_STYLES = {State.RUNNING: "green", State.ENDED: "", State.GONE: "red", State.BROKEN: "red"}


@dataclasses.dataclass
class _Section:
    """A part of the screen that takes `fixed` lines, and `each` more for each of its rows."""

    draw: Callable[[int], Sequence[RenderableType]]  # given its rows
    most_rows: int
    fixed: int = 1
    each: int = 1
    rows: int = 0


@dataclasses.dataclass
class _Name:
    """Loses its middle if it must, since a line differs at its end and an op at its start."""

    text: Text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        short = whole = self.text.plain
        kept = min(len(whole), options.max_width)
        while cell_len(short) > options.max_width and kept > 0:
            kept -= 1
            short = f"{whole[: kept // 3]}...{whole[len(whole) - (kept - kept // 3) :]}"
        yield Text(short, no_wrap=True, overflow="crop")


class View:
    def __init__(self, console: Console, encoding: str, interval: float) -> None:
        self._console = console
        self._encoding = encoding
        self._interval = interval
        self._path: str | None = None  # of the process that the user has chosen
        self._device: str | None = None
        self._grouping = 0
        self._is_recent = False

    # ---- Choices ----

    def press(self, key: str, snapshot: Snapshot | None) -> None:
        if snapshot is None or (shown := self._shown(snapshot)) is None:
            return
        if key in ("up", "down"):
            paths = [process.path for process in _in_order(snapshot)]
            self._path = _after(paths, shown.path, 1 if key == "down" else -1)
        elif key == "d" and (devices := _used_devices(shown)):
            self._device = _after(devices, self._shown_device(shown), 1)
        elif key == "b":
            self._grouping += 1
        elif key == "t":
            self._is_recent = not self._is_recent

    def _shown(self, snapshot: Snapshot) -> Process | None:
        chosen = (process for process in snapshot.processes if process.path == self._path)
        return next(chosen, None) or max(snapshot.processes, key=_weight, default=None)

    def _shown_device(self, process: Process) -> str:
        devices = _used_devices(process)
        return self._device if self._device in devices else devices[0]

    # ---- The whole ----

    def screen(self, snapshot: Snapshot | None, trouble: str) -> RenderableType:
        """`trouble` is a problem of the command's own, or empty."""
        width, height = self._console.size
        if snapshot is None:
            return self._text("Reading... (q quits)")
        shown = self._shown(snapshot)
        late = time.time() - snapshot.taken_at
        is_late = late > self._interval + _SECONDS_UNTIL_LATE
        notes = [trouble] if trouble else []
        if is_late:
            notes.insert(0, f"Still reading. This was so {chart.duration(late)} ago.")
        lines = self._lines([self._heading(snapshot), *self._warnings(snapshot, shown, notes)])
        keys = self._lines([self._keys(snapshot, shown)]) if height > 4 else []
        if shown:
            del lines[max(height // 3, 2) :]
            devices = [self._shown_device(shown)] if shown.devices else []
            sections = self._sections(snapshot, shown, devices, width)
            gap = int(height >= 32)
            _share_rows(sections, height - len(lines) - len(keys), gap)
            for section in sections:
                if section.rows:
                    lines += [[]] * gap + self._lines(section.draw(section.rows))
        lines += [[]] * (height - len(lines))
        return SegmentLines(lines[: height - len(keys)] + keys, new_lines=True)

    def page(self, snapshot: Snapshot) -> str:
        """Return all of it as plain text, for output that is no terminal."""
        shown = self._shown(snapshot)
        lines = self._lines([self._heading(snapshot), *self._warnings(snapshot, shown, [])])
        if shown:
            devices = _used_devices(shown)
            for section in self._sections(snapshot, shown, devices, self._console.width, True):
                lines += [[], *self._lines(section.draw(section.most_rows))]
        return "".join("".join(part.text for part in line).rstrip() + "\n" for line in lines)

    def _sections(
        self,
        snapshot: Snapshot,
        shown: Process,
        devices: list[str],
        width: int,
        is_page: bool = False,
    ) -> list[_Section]:
        processes = _in_order(snapshot)
        sections = [
            _Section(lambda rows: [self._processes(processes, shown, rows, width)], len(processes))
        ]
        for device in devices:
            sections.append(self._charts(shown, device, width, most_rows=4 if is_page else 8))
            sections += self._holders(shown, device, width, is_page)
        return [*sections, self._growth(snapshot, shown, width)]

    def _text(self, words: str, style: str = "", *, wraps: bool = False) -> Text:
        plain = printable(words).encode(self._encoding, "backslashreplace").decode(self._encoding)
        return Text(plain, style, no_wrap=not wraps, overflow="fold" if wraps else "crop")

    def _lines(self, parts: Sequence[RenderableType]) -> list[list[Segment]]:
        return [line for part in parts for line in self._console.render_lines(part, pad=False)]

    # ---- Its parts ----

    def _heading(self, snapshot: Snapshot) -> Table:
        states = {process.state for process in snapshot.processes}
        style = next((_STYLES.get(state, "yellow") for state in State if state in states), "yellow")
        status = self._text(wording.status(snapshot), f"bold {style}")
        table = Table.grid(expand=True, padding=(0, 2))
        table.add_column(no_wrap=True, overflow="crop")
        cells: list[RenderableType] = [status]
        if self._console.width >= status.cell_len + _NAME_WIDTH:
            table.add_column(ratio=1)
            cells.append(_Name(self._text(snapshot.title)))
        table.add_row(*cells)
        return table

    def _warnings(self, snapshot: Snapshot, shown: Process | None, first: list[str]) -> list[Text]:
        texts = [*first, *wording.warnings(snapshot, shown)]
        return [self._text(text, "yellow", wraps=True) for text in texts]

    def _keys(self, snapshot: Snapshot, shown: Process | None) -> Text:
        keys = ["q quit"]
        if len(snapshot.processes) > 1:
            keys.append("up/down process")
        if shown and len(_used_devices(shown)) > 1:
            keys.append("d device")
        if shown:
            keys += ["b holders by", "t whole run" if self._is_recent else "t last 5 minutes"]
        return self._text("   ".join(keys), "dim")

    def _processes(self, processes: list[Process], shown: Process, rows: int, width: int) -> Table:
        first = min(max(processes.index(shown) - rows // 2, 0), len(processes) - rows)
        cells = [_process_cells(process) for process in processes]
        widths = {
            heading: max(len(heading), *(len(row[heading]) for row in cells))
            for heading in cells[0]
            if any(row[heading] for row in cells)
        }
        on_host = ["live"] if "GPU live" in widths else []
        for heading in "peak", "steps", *on_host, "GPU reserved", "rank", "pid", "RSS":
            if sum(widths.values()) + 2 * len(widths) + _NAME_WIDTH > width:
                widths.pop(heading, None)
        table = _table()
        part = f" {first + 1}-{first + rows} of {len(processes)}" if rows < len(processes) else ""
        table.add_column(self._text(f"process{part}"), ratio=1, no_wrap=True, overflow="crop")
        for heading, room in widths.items():
            table.add_column(heading, justify="right", width=room, no_wrap=True, overflow="crop")
        for process, row in list(zip(processes, cells, strict=True))[first : first + rows]:
            is_marked = process is shown and len(processes) > 1
            mark = "> " if is_marked else "  " if len(processes) > 1 else ""
            table.add_row(
                _Name(self._text(mark + process.name)),
                *(self._text(row[heading]) for heading in widths),
                style="bold" if is_marked else "" if process.may_run else "dim",
            )
        return table

    def _charts(self, process: Process, name: str, width: int, most_rows: int) -> _Section:
        device, memory = process.devices[name], process.figures["process"]
        titles: dict[Series, str] = {
            (name, "live"): _level(f"{name} live", device["live_bytes"], device["peak_bytes"])
        }
        if device["reserved_bytes"] is not None and name != "cpu":
            sizes = device["reserved_bytes"], device["peak_reserved_bytes"]
            titles[name, "reserved"] = _level(f"{name} reserved", *sizes)
        elif memory:
            titles[RSS] = _level("RSS", memory["end"]["rss_bytes"], memory["peak_rss_bytes"])
            titles[RSS] += f"; {format_size(memory['end']['unseen_bytes'])} of it is unseen"
        end = process.history[name, "live"][-1][0]
        start = max(end - _RECENT_SECONDS, 0) if self._is_recent else 0
        count = max(width - chart.LABEL_WIDTH, 1)
        is_ascii = self._encoding != "utf-8"

        def draw(rows: int) -> list[Text]:
            lines = []
            for (series, title), colour in zip(titles.items(), ("cyan", "magenta"), strict=False):
                lines.append(self._text(title, "bold"))
                levels = highest_levels(process.history[series], start, end, count)
                for label, bars in chart.rows(levels, rows, is_ascii=is_ascii):
                    lines.append(self._text(label).append(bars, colour))
            return [*lines, self._text(chart.axis(start, end, count), "dim")]

        return _Section(draw, most_rows, fixed=len(titles) + 1, each=len(titles))

    def _holders(self, process: Process, name: str, width: int, is_page: bool) -> list[_Section]:
        device = process.devices[name]
        lists = device["live_by"]
        known = ["op"] + [
            by
            for by in _GROUPINGS
            if lists[by] != lists["op"]  # NumPy's ops are lines
            and not _NO_LABEL.issuperset(each["name"] for each in lists[by])
        ]
        turn = self._grouping % len(known)
        known = known[turn:] + known[:turn]
        across = max(width // _HOLDERS_WIDTH, 1)

        def column(by: str, rows: int) -> Table:
            table = _table()
            held = "held now" if process.may_run else "last held"
            table.add_column(f"{held}, by {by}", ratio=1, no_wrap=True, overflow="crop")
            table.add_column(name, justify="right", no_wrap=True, overflow="crop")
            holders = [(each["name"], each["bytes"]) for each in lists[by][:rows]]
            if len(lists[by]) > rows > 1:
                holders[-1] = "(the rest)", device["live_bytes"] - sum(s for _, s in holders[:-1])
            for holder, size in holders:
                table.add_row(_Name(self._text(op_name(holder))), format_size(size))
            return table

        def section(groupings: list[str]) -> _Section:
            def draw(rows: int) -> list[Table]:
                grid = Table.grid(expand=True, padding=(0, 2))
                for _ in groupings:
                    grid.add_column(ratio=1)
                grid.add_row(*(column(by, rows) for by in groupings))
                return [grid]

            most_rows = max(len(lists[by]) for by in groupings)
            return _Section(draw, min(most_rows, 10 if is_page else 24))

        starts = range(0, len(known) if is_page else 1, across)
        return [section(known[i : i + across]) for i in starts] if lists["op"] else []

    def _growth(self, snapshot: Snapshot, shown: Process, width: int) -> _Section:
        found = wording.growth(snapshot, shown)
        texts = [self._text(line, "red") for line in found]
        texts = texts or [self._text("No growth has been found so far.")]
        texts += [self._text(line, "dim") for line in wording.doubts(shown)]
        wrapped = [
            text.wrap(self._console, width, overflow="fold", no_wrap=False) for text in texts
        ]

        def draw(rows: int) -> list[Table]:
            table = _table()
            part = f" ({rows} of {len(found)})" if rows < len(found) else ""
            table.add_column(f"keeps growing{part}", ratio=1, no_wrap=True, overflow="crop")
            # Each text gets one line before any gets a second.
            spare = max(rows - len(wrapped), 0)
            for lines in wrapped[:rows]:
                for line in lines[: 1 + spare]:
                    table.add_row(line)
                spare = max(spare - len(lines) + 1, 0)
            return [table]

        return _Section(draw, sum(map(len, wrapped)))


def _share_rows(sections: list[_Section], height: int, gap: int) -> None:
    """Give each section a row in turn. In a tiny window the processes and the growth come first."""
    in_turn = [sections[0], sections[-1], *sections[1:-1]]
    for _ in range(max(section.most_rows for section in sections)):
        for section in in_turn:
            cost = section.each + (0 if section.rows else section.fixed + gap)
            if section.rows < section.most_rows and cost <= height:
                section.rows += 1
                height -= cost


def _table() -> Table:
    return Table(box=None, expand=True, pad_edge=False, header_style="reverse")


def _level(what: str, size: int, peak: int) -> str:
    return f"{what} {format_size(size)}, peak {format_size(peak)}"


def _process_cells(process: Process) -> dict[str, str]:
    def number(value: int | None) -> str:
        return "" if value is None else str(value)

    def size(*values: int | None) -> str:
        known = [value for value in values if value is not None]
        return format_size(sum(known)) if known else ""

    host = process.devices.get("cpu", {})
    gpus = [device for name, device in process.devices.items() if name not in _HOST]
    return {
        "pid": number(process.pid),
        "rank": number(process.figures["rank"]),
        "state": process.state.value,
        "steps": number(process.figures["step_count"] or None),
        "RSS": size(process.rss_bytes),
        "live": size(host.get("live_bytes")),
        "peak": size(host.get("peak_bytes")),
        "GPU live": size(*(gpu["live_bytes"] for gpu in gpus)),
        "GPU reserved": size(*(gpu["reserved_bytes"] for gpu in gpus)),
    }


def _used_devices(process: Process) -> list[str]:
    """Return GPUs first, since their memory is scarcer."""
    used = [name for name, device in process.devices.items() if device["peak_bytes"]]
    return sorted(used, key=lambda name: name in _HOST) or list(process.devices)[:1]


def _weight(process: Process) -> tuple[bool, int, int]:
    """Peaks seldom change, so the process that is shown unasked does not flicker."""
    peaks = {name: device["peak_bytes"] for name, device in process.devices.items()}
    on_gpu = max((peak for name, peak in peaks.items() if name not in _HOST), default=0)
    return process.may_run, on_gpu, peaks.get("cpu", 0)


def _in_order(snapshot: Snapshot) -> list[Process]:
    return sorted(snapshot.processes, key=lambda process: not process.may_run)


def _after(items: list[str], item: str, step: int) -> str:
    return items[(items.index(item) + step) % len(items)]
