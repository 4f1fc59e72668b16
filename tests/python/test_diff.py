"""`tensalloc diff`."""

import json

import pytest

KIB = 1024


@pytest.fixture
def old(record):
    """The peak grows by 10 KiB, a tenth, and one op by 30 KiB. Gives the old report."""
    record("new.trace", {"same": 10 * KIB, "grown": 100 * KIB})
    return record(
        "old.trace", {"same": 10 * KIB, "grown": 70 * KIB, "gone\x1b": 20 * KIB}
    ).to_dict()


def test_it_shows_what_changed_and_nothing_else(old, call):
    result = call("diff", "old.trace", "new.trace")
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert (result.returncode, result.stderr) == (0, "")
    assert rows[0] == "cpu: the peak went from 100.0 KiB to 110.0 KiB (+10.0 KiB, +10.0%)"
    assert rows[3:5] == [
        "grown 70.0 KiB 100.0 KiB +30.0 KiB 0 B +30.0 KiB",
        r"gone\x1b 20.0 KiB - -20.0 KiB 0 B -20.0 KiB",
    ]
    assert "same" not in result.stdout
    assert "No op changed" in call("diff", "old.trace", "old.trace").stdout


@pytest.mark.parametrize(
    ("threshold", "regressions"),
    [("0", 2), ("9.9%", 2), ("10%", 1), ("10KiB", 1), ("29.9 %", 1), ("30%", 0), ("30 KiB", 0)],
)
def test_a_threshold_is_exact(old, call, threshold, regressions):
    result = call("diff", "old.trace", "new.trace", "--threshold", threshold)
    assert (result.returncode, result.stdout.count("Regression")) == (regressions > 0, regressions)


@pytest.mark.parametrize("threshold", ["5", "0.05", "-1%", "nan%", "1,5%", "much", "", "\udcff"])
def test_an_unclear_threshold_is_refused(old, call, threshold):
    result = call("diff", "old.trace", "new.trace", f"--threshold={threshold}")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--threshold" in result.stderr


@pytest.mark.parametrize(("before", "status"), [(200 * KIB, 1), (300 * KIB, 0), (None, 0)])
def test_reserved_bytes_are_compared_if_both_runs_have_them(old, call, write, before, status):
    for name, reserved in ("before.json", before), ("after.json", 300 * KIB):
        old["devices"]["cpu"]["peak_reserved_bytes"] = reserved
        write(name, json.dumps(old))
    result = call("diff", "before.json", "after.json", "--threshold", "0")
    assert result.returncode == status
    assert ("the reserved peak changed by +100.0 KiB" in result.stdout) == (status == 1)


def test_a_run_that_failed_or_was_cut_short_does_not_pass(old, call, write, tmp_path):
    old["devices"]["cpu"]["failed_request"] = {"bytes": 100, "op": []}
    write("failed.json", json.dumps(old))
    result = call("diff", "old.trace", "failed.json", "--threshold=50%")
    assert result.returncode == 1
    assert "a request for 100 B failed" in result.stdout

    (tmp_path / "cut.trace").write_bytes((tmp_path / "old.trace").read_bytes()[:40])
    result = call("diff", "old.trace", "cut.trace", "--threshold=50%")
    assert result.returncode == 2
    assert "cut.trace" in result.stderr
    assert "Nothing grew" not in result.stdout


@pytest.mark.parametrize(
    ("before", "after", "status", "message"),
    [
        ({"cpu": 9}, {}, 2, "only the old run has memory on cpu"),
        ({"cpu": 9}, {"cpu": 0}, 2, "only the old run has memory on cpu"),
        ({"cpu": 9, "cuda:0": 9}, {"cpu": 9}, 2, "only the old run has memory on cuda:0"),
        ({}, {}, 2, "neither run has memory"),
        ({"cpu": 0}, {"cpu": 0}, 2, "neither run has memory"),
        ({"cpu": 9}, {"cpu": 9, "cuda:0": 9}, 1, "Regression on cuda:0"),
        ({"cpu": 0, "cuda:0": 9}, {"cuda:0": 9}, 0, "Nothing grew"),
    ],
)
def test_a_run_that_measured_nothing_does_not_pass(call, write, before, after, status, message):
    for name, peaks in ("old.json", before), ("new.json", after):
        devices = {
            device: {"peak_bytes": peak, "ops": [], "live_at_peak": []}
            for device, peak in peaks.items()
        }
        write(name, json.dumps({"version": 1, "devices": devices}))
    result = call("diff", "old.json", "new.json", "--threshold=5%")
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    assert ("Nothing grew" in result.stdout) == (status == 0)
    assert call("diff", "old.json", "new.json").returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_reads_as_its_trace_however_it_was_saved(old, call, tmp_path, encoding):
    old["a later field"] = old["devices"]["cpu"]["another"] = ["é"]
    old["devices"]["cpu"]["peak_bytes"] *= 1.0
    text = "\r\n" + json.dumps(old, indent=4, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "old.json").write_bytes(text.encode(encoding))
    assert call("diff", "old.json", "new.trace").stdout == (
        call("diff", "old.trace", "new.trace").stdout
    )


def with_device(**fields):
    device = {"peak_bytes": 1, "ops": [], "live_at_peak": []} | fields
    return json.dumps({"version": 1, "devices": {"cpu": device}}).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"name,bytes\n", "neither a tensalloc trace nor a JSON report"),
        (b'{"version": 1,\n"devices": {', "malformed JSON: Expecting property name"),
        (b'{"caf\xe9": 1}', "save it as UTF-8"),
        (b"[" * 100_000, "nests too deeply"),
        (b"[]", "not a tensalloc report"),
        (b'{"version": "1.0.2"}', "not a tensalloc report"),
        (b'{"version": 1, "cases": []}', "no `devices`"),
        (b'{"version": 2, "devices": {}}', "version 2, and only 1 is known; upgrade"),
        (b'{"version": 1, "devices": []}', "`devices` should be an object"),
        (with_device(peak_bytes="9 MiB"), "`devices.cpu.peak_bytes` should be a number"),
        (with_device(peak_bytes=-1), "and is -1"),
        (with_device(peak_bytes=float("nan")), "and is nan"),
        (with_device(ops=[{"name": "op"}]), "`devices.cpu.ops[0].peak_bytes` should be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_report_is_refused_with_its_cause(old, call, tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    result = call("diff", "old.trace", "bad.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "bad.json" in result.stderr
    assert message in result.stderr
