"""The part of a report that `tensalloc diff` compares, checked because it may have been edited."""

from typing import Any, NamedTuple, TypeVar

from tensalloc._command.inputs import BadInput, read_report
from tensalloc._command.snapshot import notes

_T = TypeVar("_T")

_KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


class Op(NamedTuple):
    peak: int = 0
    scratch: int = 0
    retained: int = 0


class Device(NamedTuple):
    peak: int
    ops: dict[str, Op] | None  # None if their figures are unknown, as in a snapshot
    holders: dict[str, int]
    leaks: dict[str, int]  # bytes a step, by op: lines move from one version to the next
    failed_bytes: int
    reserved: int | None = None


class Figures(NamedTuple):
    devices: dict[str, Device]
    warnings: list[str]
    doubts: list[str]  # what it has not seen that leaves its peaks unknown
    has_dropped: bool  # events, to keep to a limit; these figures are still whole


UNUSED_DEVICE = Device(0, {}, {}, {}, 0)


class _Malformed(Exception):
    pass


class _Field(NamedTuple):
    """A JSON value that knows where it is."""

    value: Any
    place: str

    def expect(self, kind: type[_T]) -> _T:
        if not isinstance(self.value, kind):
            raise self._malformed(_KIND_NAMES[kind])
        return self.value

    def get(self, key: str) -> "_Field":
        return _Field(self.expect(dict).get(key), f"{self.place}.{key}".lstrip("."))

    def rows(self, *, optional: bool = False) -> list["_Field"]:
        values = [] if optional and self.value is None else self.expect(list)
        return [_Field(value, f"{self.place}[{at}]") for at, value in enumerate(values)]

    def size(self) -> int:
        # Tools that rewrite JSON may turn 1000000 into 1e6.
        if type(self.value) not in (int, float) or not 0 <= self.value < 2**64:
            raise self._malformed("a number of bytes")
        return int(self.value)

    def _malformed(self, wanted: str) -> _Malformed:
        found = "is missing" if self.value is None else f"is {self.value!r:.40}"
        return _Malformed(f"`{self.place}` should be {wanted}, and {found}")


def read_figures(name: str) -> Figures:
    """Raise BadInput if the file is neither a trace nor a sound report."""
    report = _Field(read_report(name), "")
    try:
        devices = report.get("devices")
        unseen = [note.expect(str) for note in report.get("unseen").rows(optional=True)]
        # One without stacks has no ops whose figures could be null.
        is_snapshot = notes.ALWAYS in unseen or notes.OF_THE_TRACE in unseen
        return Figures(
            {each: _device(devices.get(each), is_snapshot) for each in devices.expect(dict)},
            [warning.expect(str) for warning in report.get("warnings").rows(optional=True)],
            list(filter(notes.leaves_peak_unknown, unseen)),
            report.get("dropped").value is not None,
        )
    except _Malformed as error:
        raise BadInput(name, str(error)) from None


def _ops(rows: list[_Field]) -> dict[str, Op] | None:
    keys = [f"{key}_bytes" for key in Op._fields]
    # A figure that is missing, and not null, is still malformed.
    if rows and all(op.expect(dict).get(key, 0) is None for op in rows for key in keys):
        return None
    return {op.get("name").expect(str): Op(*(op.get(key).size() for key in keys)) for op in rows}


def _device(device: _Field, is_snapshot: bool) -> Device:
    ops = None if is_snapshot else _ops(device.get("ops").rows())
    holders = {
        holder.get("name").expect(str): holder.get("bytes").size()
        for holder in device.get("live_at_peak").rows()
    }
    leaks: dict[str, int] = {}
    for leak in device.get("leaks").rows(optional=True):
        name = leak.get("name").expect(str)
        leaks[name] = leaks.get(name, 0) + leak.get("bytes_per_step").size()
    failure = device.get("failed_request")
    failed_bytes = 0 if failure.value is None else failure.get("bytes").size()
    reserved = device.get("peak_reserved_bytes")
    reserved_bytes = None if reserved.value is None else reserved.size()
    return Device(
        device.get("peak_bytes").size(), ops, holders, leaks, failed_bytes, reserved_bytes
    )
