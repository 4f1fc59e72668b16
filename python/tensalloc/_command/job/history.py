"""A job's memory over time, in bounded space."""

import heapq
from typing import NamedTuple

_MOST_READINGS = 512
_MOST_PROCESSES = 16  # in a reading; the smaller ones count only in its total


class Reading(NamedTuple):
    milliseconds: int  # since the job began
    pss_bytes: int
    largest: list[tuple[int, int]]  # pids, each with its PSS


class History:
    """Keeps the highest reading of each period. The period doubles as the job goes on."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self._period = 1

    def add(self, milliseconds: int, pss_by_pid: dict[int, int]) -> None:
        largest = heapq.nlargest(_MOST_PROCESSES, pss_by_pid.items(), key=lambda each: each[1])
        self._keep(Reading(milliseconds, sum(pss_by_pid.values()), largest))
        while len(self.readings) > _MOST_READINGS:
            self._period *= 2
            earlier, self.readings = self.readings, []
            for reading in earlier:
                self._keep(reading)

    def _keep(self, reading: Reading) -> None:
        last = self.readings[-1] if self.readings else None
        if not last or last.milliseconds // self._period != reading.milliseconds // self._period:
            self.readings.append(reading)
        elif reading.pss_bytes > last.pss_bytes:
            self.readings[-1] = reading


def stored_reading(stored: list[object]) -> Reading:
    """Raise ValueError or TypeError unless it is a reading, as JSON gives one back."""
    milliseconds, total, largest = stored
    if not isinstance(largest, list):
        raise TypeError(f"a reading has {largest!r} for its processes")
    pairs = [(_number(pid), _number(size)) for pid, size in largest]
    return Reading(_number(milliseconds), _number(total), pairs)


def _number(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(f"a reading has {value!r} for a number")
    return value
