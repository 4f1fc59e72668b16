"""Files that released versions wrote, in tests/stored. They are never written again."""

import json
import operator
import struct
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

import tensalloc

STORED = Path(__file__).parents[1] / "stored"
TRACES = sorted(STORED.glob("*.trace"))


def assert_includes(now, then, where):
    """Later reports may have more fields, and may word an explanation better."""
    if isinstance(then, dict):
        for key in then:
            assert_includes(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_includes(*pair, f"{where}[{index}]")
    elif where.endswith(".explanation"):
        assert now.partition("The cause")[2] == then.partition("The cause")[2] != "", where
    else:
        assert now == then, where


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.stem)
def test_a_stored_trace_gives_the_report_that_its_profile_gave(trace):
    live = json.loads(trace.with_suffix(".json").read_text(encoding="utf-8"))
    assert_includes(tensalloc.load(trace).to_dict(), live, trace.stem)


def test_a_stored_job_gives_the_report_that_its_supervisor_gave(call, tmp_path):
    result = call("report", str(STORED / "workers.trace.job"), "--json", str(tmp_path / "now.json"))
    assert (result.returncode, result.stderr) == (0, "")
    then = json.loads((STORED / "workers.json").read_text(encoding="utf-8"))
    assert len(then["job"]["processes"]) == 3
    assert_includes(json.loads((tmp_path / "now.json").read_text()), then, "workers")


def documented_records():
    """From the table in the manual: each type's name, its fields and its optional fields."""
    page = (Path(__file__).parents[2] / "docs/trace-format.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines()]
    return {
        int(row[0]): (
            row[1],
            *([field for field in cell.split(", ") if field] for cell in row[2:4]),
        )
        for row in rows
        if len(row) == 5 and row[0].isdigit()
    }


def read_varint(stream):
    value = shift = 0
    for byte in stream:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value
    raise EOFError


def read_record(type_byte, stream, layouts):
    kind, fields, optional_fields = layouts[type_byte & 0x7F]
    is_long = type_byte & 0x80
    if is_long:
        stream = iter([next(stream) for _ in range(read_varint(stream))])
    record = {field: read_varint(stream) for field in fields}
    record["text"] = bytes(next(stream) for _ in range(record.get("length", 0)))
    for field in optional_fields:
        record[field] = read_varint(stream) if is_long and operator.length_hint(stream) else 0
    return kind, record


def decode(data, version=2, blocks=None, checksum=0):
    layouts = documented_records()
    assert data[:16] == b"\x89tensalloc\r\n" + struct.pack("<I", version)
    for block in blocks or range(0, len(data), 4096):
        start = block or 16
        length, expected = struct.unpack_from("<II", data, start)
        records = data[start + 8 : start + 8 + length]
        checksum = zlib.crc32(records, checksum)
        assert checksum == expected
        stream = iter(records)
        for type_byte in stream:
            yield read_record(type_byte, stream, layouts)


def test_the_manual_is_enough_to_write_a_reader(tmp_path):
    with tensalloc.profile(trace=tmp_path / "new.trace"), tensalloc.scope("é"):
        pass
    assert [
        r["text"] for kind, r in decode((tmp_path / "new.trace").read_bytes()) if kind == "name"
    ] == ["é".encode()]

    buffers, spare, live, peak = {}, [], 0, 0
    for kind, record in decode((STORED / "version-1.trace").read_bytes(), version=1):
        if kind in ("inherit", "allocate"):
            on_host = record["bytes"] * (record["device"] == 1)
            buffers[spare.pop() if spare else len(buffers)] = on_host
            live += on_host
        elif kind == "free":
            live -= buffers[record["buffer"]]
            spare.append(record["buffer"])
        peak = max(peak, live)
    cpu = json.loads((STORED / "version-1.json").read_text(encoding="utf-8"))["devices"]["cpu"]
    assert (kind, peak, live) == ("end", cpu["peak_bytes"], cpu["live_bytes"])


def test_the_manual_is_enough_to_read_sources_descriptions_and_reserved_bytes():
    records = defaultdict(list)
    for kind, record in decode((STORED / "version-2.trace").read_bytes()):
        records[kind].append(record)
    devices = json.loads((STORED / "version-2.json").read_text(encoding="utf-8"))["devices"]

    assert {(r["kind"], r["type"], r["ordinal"]) for r in records["device"]} == {
        (0, 0, 0),
        (2, 0, 0),
        (2, 10, 1),
    }
    assert list(devices) == ["cpu", "cuda:0", "rocm:1"]
    assert max(r["bytes"] for r in records["reserved"]) == devices["cuda:0"]["peak_reserved_bytes"]

    (number,) = [at for at, r in enumerate(records["inherit"]) if r["source"] == 2]
    described = next(r for r in records["describe"] if r["buffer"] == number)
    texts = [None, "(other)", *(r["text"].decode() for r in records["description text"])]
    extents = iter(records["shape"][described["shape"] - 1]["text"])
    assert devices["cpu"]["largest_at_peak"][0] == {
        "bytes": records["inherit"][number]["bytes"],
        "name": texts[described["name"]],
        "shape": [read_varint(extents), read_varint(extents)],
        "dtype": texts[described["dtype"]],
        "role": records["role"][described["role"] - 2]["text"].decode(),
        **dict.fromkeys(("op", "line", "module")),
    }


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.stem)
def test_a_stored_report_is_compared_with_todays(call, trace):
    result = call("diff", str(trace.with_suffix(".json")), str(trace), "--threshold", "0")
    complaints = [line for line in result.stderr.splitlines() if "has dropped" not in line]
    assert (result.returncode, complaints) == (0, [])


def test_the_manual_is_enough_to_read_what_is_known_of_the_process():
    records = defaultdict(list)
    for kind, record in decode((STORED / "version-2-process.trace").read_bytes()):
        records[kind].append(record)
    report = json.loads((STORED / "version-2-process.json").read_text(encoding="utf-8"))

    assert [r["state"] for r in records["children"]] == [1, 2]
    assert [r["on"] for r in records["loading"]] == [1, 0]
    assert [r["text"].decode() for r in records["unseen"]] == report["unseen"][1:]
    assert {r["left out"] for r in records["sample"]} == {2 << 20}
    pages, end = records["mapped pages"][-1], report["process"]["end"]
    assert pages["shared"] == pytest.approx(end["shared_bytes"], rel=0.01)
    assert pages["anonymous"] + (30 << 20) == end["tracked_bytes"]


def test_the_manual_is_enough_to_find_the_parts_of_a_bounded_trace():
    data = (STORED / "bounded.trace").read_bytes()
    ((kind, limit),) = decode(data, blocks=[0])
    assert kind == "limit"
    size = limit["blocks"] * 4096
    kinds = []
    for part in 2, 3:
        start = 4096 + part % 2 * size
        for kind, record in decode(data, blocks=range(start, start + size, 4096), checksum=part):
            assert kind != "part" or record["number"] == part
            kinds.append(kind)
            if kind == "end":
                break
    kept = kinds[kinds.index("state end") :]
    report = json.loads((STORED / "bounded.json").read_text(encoding="utf-8"))
    events = sum(kind in ("open op", "close", "allocate", "free") for kind in kept)
    assert events == report["event_count"] - report["dropped"]["event_count"]
