"""A level over time, in bounded space, for a chart."""

import collections
from collections.abc import Sequence

# Seconds from the profile's start, and the highest level since the sample before.
Sample = tuple[float, int]

_RECENT = 300  # samples that are kept as they came
_OLDER = 256  # of the others, the highest in each of at most this many equal periods


class History:
    def __init__(self) -> None:
        self._recent: collections.deque[Sample] = collections.deque()
        self._older: list[Sample] = []
        self._period = 0.001

    def add(self, seconds: float, level: int) -> None:
        self._recent.append((seconds, level))
        if len(self._recent) > _RECENT:
            self._keep(self._recent.popleft())
        while len(self._older) > _OLDER:
            self._period *= 2
            older, self._older = self._older, []
            for sample in older:
                self._keep(sample)

    def samples(self) -> tuple[Sample, ...]:
        return (*self._older, *self._recent)

    def _keep(self, sample: Sample) -> None:
        seconds, level = sample
        if self._older and self._older[-1][0] // self._period == seconds // self._period:
            level = max(level, self._older.pop()[1])
        self._older.append((seconds, level))


def highest_levels(samples: Sequence[Sample], start: float, end: float, count: int) -> list[int]:
    """Return the highest level in each of `count` equal parts of the time from `start` to `end`."""
    scale = count / max(end - start, 1e-9)
    levels = [0] * count
    first = None  # nothing is known of the time before the first sample
    for seconds, level in samples:
        if seconds < start:
            first = 0
            continue
        last = count - 1 if seconds >= end else min(int((seconds - start) * scale), count - 1)
        for index in range(last if first is None else first, last + 1):
            levels[index] = max(levels[index], level)
        first = last
    return levels
