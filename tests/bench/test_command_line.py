"""Options, names and the frame of the reports."""

import fcntl
import os
import pty
import re
import resource
import subprocess
from pathlib import Path

import pytest

DOCS = (Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md").read_text()
QUICK = ("--filter", "latency/64B", "--allocators", "glibc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fast", "unknown option '--fast'"),
        ("--filter", "--filter needs a value"),
        ("model.csv", "unknown command 'model.csv'"),
        ("replay", "replay needs a file"),
        ("replay absent.csv", "absent.csv: No such file"),
        ("replay .", ".: Is a directory"),
        ("replay a.csv a.csv", "a.csv is named twice"),
        ("--rounds 0", "--rounds takes a whole number from 1 to 100, not '0'"),
        ("--rounds 2x", "not '2x'"),
        ("--steps 0", "--steps takes a whole number from 1 to"),
        ("--gpu --steps 5", "--steps is for the ageing cases"),
        ("--allocators glibc,hoard", "unknown allocator 'hoard'"),
        ("--peer lib.so", "--peer takes NAME=PATH"),
        ("--peer tensalloc=lib.so", "the name 'tensalloc' is taken"),
        ("--peer a,b=lib.so", "cannot hold a comma"),
        ("--peer a=li:b.so", "a space or a colon"),
        ("--filter nothing", "no case has 'nothing' in its name"),
        ("--filter scope --allocators glibc", "none of the chosen cases applies"),
        ("--traces absent", "absent: No such file"),
        ("--traces .", ".: holds no .csv file"),
        ("--json absent/out.json", "cannot write absent/out.json: No such file"),
        ("--json .", "cannot write .: Is a directory"),
    ],
)
def test_a_mistake_is_named_before_anything_is_measured(bench, arguments, message):
    result = bench(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_the_traces_folder_comes_from_the_option_or_else_the_variable(bench, trace):
    packaged = str(trace(name="packaged/first.csv").parent)
    chosen = trace(name="chosen/second.csv").parent
    assert "replay/first/touched" in bench("--list", TENSALLOC_BENCH_TRACES=packaged).stdout
    listed = bench("--list", "--traces", chosen, TENSALLOC_BENCH_TRACES=packaged).stdout
    assert "replay/second/calls" in listed
    assert "first/" not in listed


def test_long_jobs_are_of_the_unet_or_else_of_random_shapes(bench, trace):
    folder = trace(name="traces/first.csv").parent
    assert "ageing/14GiB/random" in bench("--list", "--traces", folder).stdout
    trace(name="traces/more/unet_train.csv")
    listed = bench("--list", "--traces", folder).stdout
    for name in "ageing/14GiB", "ageing/140GiB", "address-limit":
        assert f"{name}/unet_train" in listed


def test_files_of_one_name_are_told_apart(bench, trace):
    trace(name="old/model.csv")
    trace(name="new/model.csv")
    listed = bench("replay", "old/model.csv", "new/model.csv", "--list").stdout
    assert "replay/old/model/calls" in listed
    assert "replay/new/model/calls" in listed


def test_names_stay_text(report, trace, mock_peer):
    name = '%s "é"\\\x1b[2J\n'
    path = trace(name=name + os.fsdecode(b"\xff.csv"))
    found = report("replay", path, "--peer", f"{name}={mock_peer}", "--allocators", name)
    assert found["cases"][0]["name"] == f"replay/{name}\ufffd/touched"
    assert list(found["cases"][0]["results"]) == [name]
    assert '%s "é"\\?[2J?' in found["text"]
    assert "\x1b" not in found["text"]


def test_the_report_describes_the_machine(report):
    found = report(*QUICK)
    assert found["version"] == 1
    assert found["machine"]["cpus"] == len(os.sched_getaffinity(0))
    assert found["machine"]["page_bytes"] == os.sysconf("SC_PAGESIZE")
    assert os.uname().release in found["machine"]["kernel"]


def test_a_case_that_cannot_fit_is_skipped(program):
    result = subprocess.run(
        [program, "--filter", "pages/", "--allocators", "glibc", "--rounds", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0
    assert "skipped: needs 3.0 GiB of memory" in result.stdout


def test_the_report_spares_a_trace_that_began_during_the_run(program, tmp_path):
    # The first table comes after the first check. This name makes it too long for the pipe, so the
    # program waits there.
    name = "x" * 70_000
    choice = ["--filter", "latency/64B", "--peer", f"{name}=absent", "--allocators", name]
    arguments = [program, *choice, "--json", tmp_path / "out"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        os.read(run.stdout.fileno(), 1)
        with open(tmp_path / "out", "w") as trace:
            fcntl.flock(trace, fcntl.LOCK_EX)
            print("events", end="", file=trace, flush=True)
            assert b"a trace is being written to it" in run.communicate()[1]
    assert run.returncode == 2
    assert (tmp_path / "out").read_text() == "events"


def test_progress_is_shown_on_a_terminal_only(bench, program):
    assert bench(*QUICK, "--rounds", 1).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([program, *QUICK, "--rounds", "2"], stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 4096)
    os.close(screen)
    assert b"[1/1] latency/64B, round 1: glibc" in shown


def test_the_manual_covers_every_option_case_and_field(bench, report, trace):
    words = re.findall(r"--[a-z]+", bench("--help").stdout)
    cases = bench("--list").stdout.partition("\n\n")[0].splitlines()[1:]
    words += [re.sub(r"/\d.*|/(small|medium|large|random)(/.*)?$", "", c.split()[0]) for c in cases]
    found = report("replay", trace(), "--allocators", "glibc")
    del found["text"]
    result = found["cases"][0]["results"]["glibc"]
    for fields in (found, found["machine"], found["allocators"][0], found["cases"][0], result):
        words += fields
    assert [word for word in [*words, *result["metrics"]] if word not in DOCS] == []


def test_the_manual_lists_every_bench_target():
    makefile = (Path(__file__).resolve().parents[2] / "Makefile").read_text()
    targets = re.findall(r"^(bench[a-z-]*):", makefile, re.MULTILINE)
    assert "bench-malloc" in targets
    assert [target for target in targets if f"`{target}`" not in DOCS] == []
