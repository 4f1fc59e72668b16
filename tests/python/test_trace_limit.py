"""Traces with a limit: profile(trace_limit=), and --trace-limit for a script and for a job."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

import tensalloc

LIMIT = 64 * 1024
SERVICE = """
import ctypes, itertools, os, pathlib, sys, tensalloc
from tensalloc import _native
library = ctypes.CDLL(str(pathlib.Path(tensalloc.__file__).with_name("libtensalloc.so.0")))
library.ta_alloc.restype = ctypes.c_void_p
allocator = ctypes.c_void_p(_native.allocator_address())
def allocate(name, size):
    with tensalloc.scope(name):
        return ctypes.c_void_p(library.ta_alloc(allocator, ctypes.c_size_t(size), None))
def serve(requests):
    for request in requests:
        library.ta_free(allocator, allocate("request", 100))
        if request % 1000 == 0:
            allocate("remember", 20_000)
        if request == 20_000:
            print("served", flush=True)
library.ta_free(allocator, allocate("load", 50_000_000))
"""


def read_json(path):
    return json.loads(path.read_text())


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def serve(buffers, tmp_path):
    """Writes a trace whose peak is among the events that it drops."""

    def serve(name, peak):
        with tensalloc.profile(trace=tmp_path / name, trace_limit="64KiB") as profile:
            with tensalloc.scope("load"):
                buffers.free(buffers.allocate(peak))
            with tensalloc.scope("weights"):
                weights = buffers.allocate(7777)
            for _ in range(6000):
                with tensalloc.scope("request"):
                    buffers.free(buffers.allocate(100))
        buffers.free(weights)
        return profile

    return serve


def test_it_gives_the_figures_of_the_whole_run_and_says_what_it_dropped(serve, tmp_path):
    live = serve("run.trace", 90_000).to_dict()
    loaded = tensalloc.load(tmp_path / "run.trace")
    report = loaded.to_dict()
    assert (tmp_path / "run.trace").stat().st_size <= LIMIT
    assert report | {"dropped": None} == live
    assert 0 < report["dropped"]["event_count"] < report["event_count"]
    assert report["dropped"]["text"] in " ".join(loaded.table().split())


def test_diff_sees_a_peak_among_the_dropped_events_and_fit_refuses(serve, call):
    serve("old.trace", 90_000)
    serve("new.trace", 120_000)
    result = call("diff", "old.trace", "new.trace", "--threshold", "10%")
    assert (result.returncode, result.stderr.count("has dropped")) == (1, 2)
    assert call("diff", "new.trace", "old.trace", "--threshold", "10%").returncode == 0
    result = call("fit", "3=old.trace", "4=new.trace", "--at", "8")
    assert result.returncode != 0
    assert "without a limit" in result.stderr


def test_a_snapshot_names_the_older_buffers_and_is_known_to_lack_events(serve, call, tmp_path):
    serve("run.trace", 90_000)
    assert call("report", "run.trace", "--snapshot", "run.pickle").returncode == 0
    (segment,) = pickle.loads((tmp_path / "run.pickle").read_bytes())["segments"]
    assert (segment["total_size"], segment["blocks"][0]["frames"][0]["name"]) == (7777, "weights")
    assert call("diff", "run.pickle", "run.pickle", "--threshold", "0").returncode == 2


@pytest.mark.parametrize(
    ("trace", "limit", "reason"),
    [
        ("run.trace", "63KiB", "64KiB or more"),
        ("run.trace", "0", "64KiB or more"),
        ("run.trace", "much", "much"),
        (None, "1MiB", "no trace"),
        ("pipe", "1MiB", "pipe or a device"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(call, write, tmp_path, trace, limit, reason):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match=f"trace_limit.*{reason}"):
        tensalloc.profile(trace=trace, trace_limit=limit)
    write("script.py", "")
    options = ("--trace", trace) if trace else ()
    result = call("profile", *options, "--trace-limit", limit, "script.py")
    assert result.returncode == 2
    assert reason in result.stderr.partition("error: --trace-limit")[2]
    assert sorted(os.listdir(tmp_path)) == ["pipe", "script.py"]


@pytest.mark.parametrize("name", ["run", "profile"])
def test_a_killed_service_leaves_its_peak_and_its_leak(call, write, tmp_path, name):
    write("service.py", SERVICE + "serve(itertools.count())")
    options = "--trace", "run.trace", "--trace-limit", "64KiB"
    command = [sys.executable, "-m", "tensalloc", name, *options, "service.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as service:
        try:
            assert service.stdout.readline() == b"served\n"
            # A supervisor first links the short trace that the front began as Python started.
            trace = tmp_path / "run.trace"
            wait_for(lambda: trace.exists() and trace.stat().st_size > LIMIT // 2)
        finally:
            service.kill()
        service.stdout.read()  # which ends when the job's process has died too
    assert service.returncode == -signal.SIGKILL
    assert all(trace.stat().st_size <= LIMIT for trace in tmp_path.rglob("*.trace"))

    assert call("report", "run.trace", "--json", "out.json").returncode == 0
    report = read_json(tmp_path / "out.json")
    cpu = report["devices"]["cpu"]
    assert cpu["live_at_peak"][0] == {"name": "load", "bytes": 50_000_000}
    (leak,) = [leak for leak in cpu["leaks"] if leak["name"] == "remember"]
    assert leak["bytes_per_step"] == 20_000
    assert leak["live_bytes"] >= 21 * 20_000
    assert report["dropped"]["event_count"] > 60_000
    assert ("job" in report) == (name == "profile")


def test_the_traces_of_a_services_ended_children_share_the_limit(command, call, write, tmp_path):
    children = """
import glob, time
for number in range(8):
    if os.fork() == 0:
        allocate("child", 60_000_000 if number == 2 else 1000)
        serve(range(3000))
        os._exit(0)
    os.wait()
deadline = time.monotonic() + 120
while len(glob.glob("run.trace.job/*.trace")) > 3 and time.monotonic() < deadline:
    time.sleep(0.02)
"""
    write("service.py", SERVICE + children)
    options = "--trace", "run.trace", "--trace-limit", "64KiB", "--json", "live.json"
    assert command("profile", *options, "service.py").returncode == 0
    folder = tmp_path / "run.trace.job"
    # The service's own, the worst child's, and one that fits in the limit.
    assert len(list(folder.glob("*.trace"))) == len(list(folder.glob("*.command"))) == 3
    assert all(trace.stat().st_size <= LIMIT for trace in folder.glob("*.trace"))
    live = read_json(tmp_path / "live.json")
    assert sum(process["is_traced"] for process in live["job"]["processes"]) == 9
    assert live["warnings"] == []

    assert "traces were removed" in call("report", "run.trace", "--json", "later.json").stderr
    later = read_json(tmp_path / "later.json")
    assert later["devices"]["cpu"]["live_at_peak"][0] == {"name": "child", "bytes": 60_000_000}
    assert not later["verdict"]["nothing_grows"]


def test_a_native_process_of_a_job_keeps_to_the_limit(command, tmp_path):
    program = "for _ in range(20000): bytearray(70000)"
    options = "--trace", "run.trace", "--trace-limit", "64KiB"
    # Under -I, Python does not join the job, and only the malloc front records it.
    assert command("profile", *options, "--", sys.executable, "-I", "-c", program).returncode == 0
    assert (tmp_path / "run.trace").stat().st_size <= LIMIT
    assert tensalloc.load(tmp_path / "run.trace").to_dict()["dropped"]["event_count"] > 20_000


def test_a_state_that_outgrows_the_limit_stops_the_trace_and_not_the_job(command, write, tmp_path):
    write("service.py", SERVICE + "for _ in range(9000): allocate('keep', 8)")
    options = "--trace", "run.trace", "--trace-limit", "64KiB", "--json", "live.json"
    result = command("run", *options, "service.py")
    assert (result.returncode, result.stderr.count("over a quarter of its limit")) == (0, 1)
    assert read_json(tmp_path / "live.json")["devices"]["cpu"]["live_bytes"] == 72_000
    assert (tmp_path / "run.trace").stat().st_size <= LIMIT
    (warning,) = tensalloc.load(tmp_path / "run.trace").to_dict()["warnings"]
    assert "outgrew" in warning
