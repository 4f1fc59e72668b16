"""`tensalloc report`."""

import csv
import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tensalloc._command.text import format_size

ODD = 'a,"b"\n\x1b[31m=<i>é'


def test_every_output_is_of_the_trace(record, call, tmp_path):
    live = record("run.trace", {"first": 3000, ODD: 100})
    kinds = "json", "html", "csv", "perfetto", "buffers"
    result = call("report", "run.trace", *(f"--{kind}={kind}.out" for kind in kinds))
    assert (result.returncode, result.stdout, result.stderr) == (0, live.table(), "")
    assert "\x1b" not in result.stdout

    text = {kind: (tmp_path / f"{kind}.out").read_bytes().decode() for kind in kinds}
    assert json.loads(text["json"]) == live.to_dict()
    assert (text["html"], text["csv"]) == (live.to_html(), live.to_csv())
    assert {"first", ODD} <= {
        event["name"] for event in json.loads(text["perfetto"])["traceEvents"]
    }
    assert sorted(row["size"] for row in csv.DictReader(text["buffers"].splitlines())) == [
        "100",
        "3000",
    ]


def test_the_table_fits_the_terminal_and_all_gives_every_row(record, call, tmp_path):
    names = [f"op{number}." for number in range(50)]
    live = record("run.trace", dict.fromkeys(names, 3000), steps=8)
    assert live.table().count("\n") <= 40
    everything = call("report", "run.trace", "--all").stdout
    assert everything == live.table(rows=1000)
    assert all(name in everything for name in names)

    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "tensalloc", "report", tmp_path / "run.trace"]
    subprocess.run(command, stdout=terminal, check=True)
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    lines = shown[:-1].decode().splitlines()
    assert lines[0].startswith("cpu: peak 1.1 MiB")
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (2**30 - 2**20, "1023.0 MiB"),
        (2**30 - 1, "1.000 GiB"),
        (1_677_085_766, "1.562 GiB"),
        (10 * 2**30 - 1, "10.00 GiB"),
        (100 * 2**30 - 1, "100.0 GiB"),
    ],
)
def test_sizes_of_gibibytes_have_four_digits(size, text):
    assert format_size(size) == text


def test_by_chooses_the_grouping(record, call):
    live = record("run.trace", {"op": 3000})
    assert (
        call("report", "--by", "line", "run.trace").stdout == live.table(by="line") != live.table()
    )


def test_a_trace_can_come_from_a_pipe_and_a_report_go_to_one(record, tmp_path):
    live = record("run.trace", {"op": 3000})
    result = subprocess.run(
        [sys.executable, "-m", "tensalloc", "report", "/dev/stdin", "--json", "/dev/stdout"],
        input=(tmp_path / "run.trace").read_bytes(),
        capture_output=True,
    )
    assert json.loads(result.stdout) == live.to_dict()
    assert result.stderr.decode() == live.table()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: TRACE"),
        ("run.trace --json run.trace", "is a trace to be read"),
        ("run.trace --csv ./link", "is a trace to be read"),
        ("link --html run.trace", "is a trace to be read"),
        ("--json run.trace job.rank1.trace", "is a trace, and is not overwritten"),
        ("run.trace --json out --csv out", "is the file of --json too"),
        ("run.trace --html absent/out", "cannot write 'absent/out'"),
        ("run.trace --device cpu", "goes with --buffers"),
        ("run.trace --buffers out --device cuda:7", "cuda:7"),
        ("run.trace --csv /dev/full", "No space left"),
        ("run.trace --perfetto /dev/full", "No space left"),
        ("absent", "absent: No such file"),
        ("job.trace", "each rank wrote its own: job.rank*.trace"),
        (".", "it is a folder"),
        ("/dev/zero", "it is not a file"),
        ("report.json", "it is JSON, not a trace"),
        ("notes.txt", "notes.txt"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(record, call, write, tmp_path, arguments, message):
    record("run.trace", {"op": 100})
    record("job.trace", {"op": 100}, rank=1)
    (tmp_path / "link").symlink_to("run.trace")
    write("report.json", "{}")
    write("notes.txt", "These are my notes on the run.")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = call("report", *arguments.split())
    assert result.returncode == 2
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ranks_are_compared_and_the_worst_is_reported(record, call, tmp_path):
    record("job.trace", {"same": 1000, "uneven": 2000}, rank=0)
    worst = record("job.trace", {"same": 1000, "uneven": 9000, ODD: 10}, rank=1)
    record("job.trace", {"same": 1000, "uneven": 3000}, rank=2)
    traces = sorted(os.listdir(tmp_path))
    result = call("report", *traces, f"./{traces[0]}", "--json", "out.json")
    comparison, _, table = result.stdout.partition("The report of rank 1:\n")
    assert comparison.startswith("The worst of 3 is rank 1, with a peak of 9.8 KiB on cpu.")
    assert "\x1b" not in comparison
    assert table == worst.table()

    report = json.loads((tmp_path / "out.json").read_text())
    assert [(rank["rank"], rank["peak_bytes"]["cpu"]) for rank in report.pop("ranks")] == [
        (1, 10_010),
        (2, 4000),
        (0, 3000),
    ]
    assert [tuple(op.values())[1:] for op in report.pop("rank_differences")] == [
        ("uneven", "held", 2000, "rank 0", 9000, "rank 1"),
        ("uneven", "peak", 2000, "rank 0", 9000, "rank 1"),
        (ODD, "held", 0, "rank 2", 10, "rank 1"),
        (ODD, "peak", 0, "rank 2", 10, "rank 1"),
    ]
    assert report == worst.to_dict()


def test_a_rank_that_only_keeps_more_differs_too(record, call):
    record("job.trace", {"op": 1024}, rank=0)
    record("job.trace", {"op": 1024}, rank=1, steps=5)
    output = " ".join(call("report", "job.rank0.trace", "job.rank1.trace").stdout.split())
    assert "most in op cpu held 1.0 KiB rank 0 5.0 KiB rank 1 The report" in output


def test_one_lost_trace_does_not_cost_the_others(record, call, write):
    record("a.trace", {"op": 1000})
    record("b.trace", {"op": 2000})
    write("empty.trace", "")
    result = call("report", "a.trace", "empty.trace", "b.trace")
    assert result.returncode == 2
    assert "empty.trace" in result.stderr
    assert result.stdout.startswith("The worst of 2 is b.trace")


def test_perfetto_gets_every_scope_and_a_threads_slices_nest(call, tmp_path):
    stored = Path(__file__).parents[1] / "stored/version-1.trace"
    assert call("report", str(stored), "--perfetto", "out.json").returncode == 0
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    cpu = json.loads(stored.with_suffix(".json").read_text())["devices"]["cpu"]

    by_phase = {phase: [event for event in events if event["ph"] == phase] for phase in "XbeC"}
    assert len(by_phase["X"] + by_phase["b"]) == sum(op["calls"] for op in cpu["ops"])
    assert {event["name"] for event in by_phase["b"]} == {"train"}  # which ends out of order
    assert [event["id"] for event in by_phase["b"]] == [event["id"] for event in by_phase["e"]]
    levels = [event["args"]["live_bytes"] for event in by_phase["C"] if event["name"] == "cpu"]
    assert max(levels) == cpu["peak_bytes"]

    spans = [
        (e["tid"], round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000)) for e in by_phase["X"]
    ]
    for thread, begin, end in spans:
        assert not [
            other for other in spans if other[0] == thread and begin < other[1] < end < other[2]
        ]
