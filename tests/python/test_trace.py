"""Traces from Python: profile(trace=), load, and `tensalloc run --trace`."""

import json
import os
import signal
import subprocess
import sys

import pytest

import tensalloc

ALLOCATING = """
import ctypes, os, pathlib, signal, tensalloc
from tensalloc import _adapters, _native
library = ctypes.CDLL(str(pathlib.Path(tensalloc.__file__).with_name("libtensalloc.so.0")))
def allocate(name, size):
    with tensalloc.scope(name):
        library.ta_alloc(ctypes.c_void_p(_native.allocator_address()), ctypes.c_size_t(size), None)
"""


def test_a_trace_gives_every_report_that_its_profile_gave(record, tmp_path):
    live = record("run.trace", {"first": 3000, "second": 100}, steps=10)
    loaded = tensalloc.load(tmp_path / "run.trace")
    assert loaded.to_dict()["devices"]["cpu"]["peak_bytes"] == 31_000
    for report in "to_dict", "table", "to_csv", "to_html":
        assert getattr(loaded, report)() == getattr(live, report)()
    with pytest.raises(RuntimeError, match="ended"):
        loaded.step()


def test_a_rank_writes_and_loads_its_own_trace(record, tmp_path, monkeypatch):
    record("run.trace", {"op": 100}, rank=3)
    assert os.listdir(tmp_path) == ["run.rank3.trace"]
    monkeypatch.setenv("RANK", "3")
    assert tensalloc.load(tmp_path / "run.trace").to_dict()["rank"] == 3


def test_bad_arguments_are_refused_by_name(tmp_path, write):
    for keywords in {"trace": 1}, {"lines": "no"}, {"modules": None}:
        with pytest.raises(TypeError, match=next(iter(keywords))):
            tensalloc.profile(**keywords)
    with pytest.raises(OSError, match="absent"), tensalloc.profile(trace=tmp_path / "absent/t"):
        pass
    with pytest.raises(OSError, match="absent"):
        tensalloc.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="trace"):
        tensalloc.load(write("notes.txt", "These are my notes on the run."))
    with tensalloc.profile() as profile, pytest.raises(ValueError, match="'layer'"):
        profile.table(by="layer")


def test_a_killed_job_is_reported_up_to_its_last_event(command, call, write, tmp_path):
    ending = "allocate('early', 100); allocate('last', 5000); os.kill(os.getpid(), signal.SIGKILL)"
    write("script.py", ALLOCATING + ending)
    assert command("run", "--trace", "run.trace", "script.py").returncode == -signal.SIGKILL
    result = call("report", "run.trace", "--json", "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert result.returncode == 0
    assert report["devices"]["cpu"]["peak_bytes"] == 5100
    assert report["devices"]["cpu"]["peak_op"] == ["last"]
    (warning,) = report["warnings"]
    assert result.stderr == f"tensalloc: {warning}\n"


def test_a_trace_that_runs_out_of_room_warns_once_and_the_job_goes_on(python, write, tmp_path):
    write(
        "script.py",
        ALLOCATING
        + """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("run.trace"),) * 2)
while _native.stats()[0] < 64 * 300_000:
    for _ in range(10_000):
        allocate("op", 64)
    _adapters.optimizer_stepped()
print("finished", flush=True)
if os.fork():
    os.wait()
""",
    )
    result = python("-m", "tensalloc", "run", "--trace", "run.trace", "script.py")
    assert (result.returncode, result.stdout) == (0, "finished\n")
    assert result.stderr.count("File too large") == 1
    report = tensalloc.load(tmp_path / "run.trace").to_dict()
    assert 0 < report["devices"]["cpu"]["peak_bytes"] < 64 * 300_000
    assert report["warnings"]


# ---- A script that closes our descriptors ----

# Each descriptor that is open, ours among them, comes to name a file of the script's.
TAKING_DESCRIPTORS = """
def take_descriptors():
    data = os.open("data", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    os.write(data, b"the script's")
    for number in map(int, os.listdir("/proc/self/fd")):
        if number > 2:
            os.dup2(data, number)
allocate("before", 100)
"""


def test_a_trace_and_a_log_go_on_when_their_descriptors_are_taken(command, write, tmp_path):
    ending = "take_descriptors(); os.chdir('/')\nfor _ in range(20_000): allocate('after', 1)"
    write("script.py", ALLOCATING + TAKING_DESCRIPTORS + ending)
    result = command("run", "--trace", "run.trace", "script.py", TENSALLOC_LOG="log")
    assert result.returncode == 0
    assert (tmp_path / "data").read_text() == "the script's"
    report = tensalloc.load(tmp_path / "run.trace").to_dict()
    assert (report["devices"]["cpu"]["peak_bytes"], report["warnings"]) == (20_100, [])
    assert (tmp_path / "log").read_text().count("\tafter\n") == 20_000


def test_a_log_that_cannot_be_opened_again_stops_and_says_why(python, write, tmp_path):
    ending = "take_descriptors(); os.rename('log', 'old'); open('log', 'w'); allocate('after', 1)"
    result = python("-c", ALLOCATING + TAKING_DESCRIPTORS + ending, TENSALLOC_LOG="log")
    assert "lacks lines that could not be written: the program closed its" in result.stderr
    assert (tmp_path / "data").read_text() == "the script's"
    assert (tmp_path / "log").read_text() == ""


def test_a_report_does_not_follow_a_descriptor_to_another_file(write, tmp_path):
    write("script.py", ALLOCATING + TAKING_DESCRIPTORS + "take_descriptors()")
    with open(tmp_path / "out.json", "w") as out:
        name = f"/dev/fd/{out.fileno()}"
        result = subprocess.run(
            [sys.executable, "-m", "tensalloc", "run", "--json", name, "script.py"],
            cwd=tmp_path,
            pass_fds=[out.fileno()],
            capture_output=True,
            text=True,
        )
    assert f"cannot write '{name}': it names another file" in result.stderr
    assert (tmp_path / "data").read_text() == "the script's"


# ---- Other outputs leave a trace alone while it is being written ----

BUSY = "a trace is being written to it"


@pytest.fixture
def live_trace(tmp_path, buffers):
    """Yields a call that begins live.trace in this process. Afterwards that must be whole."""
    profile = tensalloc.profile(trace=tmp_path / "live.trace")
    yield profile.__enter__
    buffers.allocate(100)
    profile.__exit__()
    assert tensalloc.load(tmp_path / "live.trace").to_dict() == profile.to_dict()


@pytest.mark.parametrize(
    "arguments",
    [
        "run --json live.trace script.py",
        "run --html symbolic script.py",
        "run --trace hard script.py",
        "report old.trace --csv hard",
        "bench --filter scope --json symbolic",
    ],
)
def test_a_command_refuses_a_live_trace(command, record, write, live_trace, tmp_path, arguments):
    write("script.py", "print('ran')")
    record("old.trace", {"op": 100})
    live_trace()
    (tmp_path / "symbolic").symlink_to("live.trace")
    (tmp_path / "hard").hardlink_to(tmp_path / "live.trace")
    result = command(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert BUSY in result.stderr


def test_a_report_refuses_a_trace_that_began_during_the_run(write, live_trace, tmp_path):
    write("script.py", "print(flush=True); input()")
    arguments = [sys.executable, "-m", "tensalloc", "run", "--json", "live.trace", "script.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, cwd=tmp_path, text=True, **pipes) as run:
        run.stdout.readline()
        live_trace()
        assert BUSY in run.communicate("\n")[1]


def test_a_log_refuses_a_live_trace(python, live_trace):
    live_trace()
    result = python("-c", "import tensalloc; tensalloc.Buffer(1)", TENSALLOC_LOG="live.trace")
    assert f"TENSALLOC_LOG: cannot write 'live.trace': {BUSY}" in result.stderr


def test_a_trace_refuses_a_file_that_is_a_log(python, tmp_path):
    ending = "allocate('op', 1); tensalloc.profile(trace='log').__enter__()"
    result = python("-c", ALLOCATING + ending, TENSALLOC_LOG="log")
    assert "a log or a report is being written to it" in result.stderr
    assert "\tallocate\t" in (tmp_path / "log").read_text()


def test_a_trace_shares_no_pipe_with_a_report(command, write):
    write("script.py", "")
    result = command("run", "--trace", "/dev/stdout", "--json", "/dev/fd/1", "script.py")
    assert (result.returncode, result.stdout) == (2, "")
    assert "is the file of --trace too" in result.stderr
    assert (
        command("run", "--trace", "/dev/null", "--json", "/dev/null", "script.py").returncode == 0
    )
