"""What the page needs of a report and its timeline, with a limit on the length of each list."""

import bisect
from collections import Counter
from typing import Any

Json = dict[str, Any]

_SERIES = 10  # holders, or processes, with a colour of their own in a chart
_FINEST_PART_OF_A_RUN = 512


def page_data(report: Json, timeline: Json, rows: int) -> Json:
    duration = timeline.get("duration_ns")
    return report | {
        "devices": [
            _device(name, device, timeline["devices"][name], duration, rows)
            for name, device in report["devices"].items()
            if name in timeline["devices"]
        ],
        "rank_differences": report.get("rank_differences", [])[:rows],
        "job": report.get("job") and _job(report["job"], timeline.get("job", []), rows),
        "duration_ns": duration,
        "coverage_text": timeline["coverage"].split("\n"),
        "verdict_text": timeline["verdict"].split("\n"),
    }


def _job(job: Json, history: list[tuple[int, int, list[tuple[int, int]]]], rows: int) -> Json:
    processes = job["processes"]
    leaks = [leak | {"pid": each["pid"]} for each in processes for leak in each["leaks"]]
    return job | {
        "processes": [each | {"leaks": None} for each in processes[:rows]],
        "process_count": len(processes),
        "leaks": sorted(leaks, key=lambda leak: -leak["growth_bytes"])[:rows],
        "history": {
            "time_ns": [milliseconds * 10**6 for milliseconds, _, _ in history],
            "bytes": [total for _, total, _ in history],
            "series": [
                {"pid": pid, "bytes": sizes}
                for pid, sizes in _largest_series([dict(largest) for _, _, largest in history])
            ],
        },
    }


def _device(name: str, device: Json, timeline: Json, duration: int | None, rows: int) -> Json:
    ops = [op for op in device["ops"] if op["total_bytes"]]
    kept = "peak_bytes", "peak_op", "peak_labels", "peak_step", "live_bytes", "failed_request"
    return {key: device[key] for key in kept} | {
        "name": name,
        "peak_reserved_bytes": device["peak_reserved_bytes"],
        "out_of_memory": device.get("out_of_memory"),
        "sources": device["live_at_peak_by"]["source"],
        "roles": device["live_at_peak_by"]["role"],
        "largest": device.get("largest_folded", [])[:rows],
        "blocks": device["live_at_peak_by"].get("block", [])[:rows],
        "advice": device.get("advice", []),
        "ops": ops[:rows],
        "op_count": len(ops),
        "sites": _largest(device["sites_at_peak"], rows, {"path": ["(other)"]}),
        "parts": _largest(timeline["at_peak"], rows, {"op": "(other)"}),
        "leaks": device["leaks"][:rows],
        "garbage": device.get("garbage", [])[:rows],
        "steps": [
            max(stretch, key=lambda step: step["peak_bytes"])
            for stretch in _stretches(device["steps"], rows)
        ],
        "step_ends": [stretch[-1] for stretch in _stretches(timeline["step_ends"], rows)],
        "timeline": _columns(timeline, duration, rows),
    }


def _largest(items: list[Json], most: int, other: Json) -> list[Json]:
    """Keep the sum of their bytes, by adding the smaller ones up as `other`."""
    items = sorted(items, key=lambda item: -item["bytes"])
    rest = sum(item["bytes"] for item in items[most:])
    return items[:most] + ([other | {"bytes": rest}] if rest else [])


def _stretches(rows: list[Json], most: int) -> list[list[Json]]:
    length = -(-len(rows) // most) or 1
    return [rows[start : start + length] for start in range(0, len(rows), length)]


def _highest(stretch: list[Json]) -> Json:
    point = max(stretch, key=lambda each: each["bytes"])
    if "reserved_bytes" in point:
        return point | {"reserved_bytes": max(each["reserved_bytes"] for each in stretch)}
    return point


def _with_readings(points: list[Json], readings: list[Json], duration: int) -> list[Json]:
    """Fill the long gaps between points. Elsewhere a reading would only notch the line of highs."""
    times = [point["time_ns"] for point in points]
    events = [point["event"] for point in points]
    added = []
    for reading in readings:
        after = bisect.bisect_right(events, reading["event"])
        is_in_the_middle = 0 < after < len(points)
        gap = times[after] - times[after - 1] if is_in_the_middle else duration
        if gap * _FINEST_PART_OF_A_RUN >= duration:
            ends = reading["time_ns"], reading["until_ns"]
            added += [reading | {"time_ns": time, "is_reading": True} for time in ends]
    return sorted(points + added, key=lambda each: (each["time_ns"], each["event"]))


def _largest_series(moments: list[dict[int, int]]) -> list[tuple[int, list[int]]]:
    most: Counter[int] = Counter()
    for sizes in moments:
        for key, size in sizes.items():
            most[key] = max(most[key], size)
    return [(key, [each.get(key, 0) for each in moments]) for key, _ in most.most_common(_SERIES)]


def _columns(timeline: Json, duration: int | None, rows: int) -> Json:
    points = [_highest(stretch) for stretch in _stretches(timeline["points"], rows)]
    if duration:
        points = _with_readings(points, timeline["readings"][-rows:], duration)
    keys = "event", "time_ns", "step", "bytes", "rss_bytes", "reserved_bytes"
    columns: Json = {key: [point[key] for point in points] for key in keys if key in points[0]}
    columns["is_reading"] = [int("is_reading" in point) for point in points]
    columns["series"] = [
        {"name": timeline["names"][holder], "bytes": sizes}
        for holder, sizes in _largest_series([dict(point["held"]) for point in points])
    ]
    by_role: dict[str, list[int]] = {}
    for index, role in enumerate(timeline["roles"]):
        earlier = by_role.get(role, [0] * len(points))
        by_role[role] = [a + b["by_role"][index] for a, b in zip(earlier, points, strict=True)]
    by_role.pop("other", None)  # the page gives that name to all that is left
    roles = [{"name": name, "bytes": sizes} for name, sizes in by_role.items() if any(sizes)]
    return columns | {"roles": roles}
