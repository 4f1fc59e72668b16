"""One report for all of a job's processes."""

import json
import os
import sys

import pytest

from tensalloc._command.job import procfs

MIB = 2**20

WORKERS = """
    import multiprocessing, sys, numpy

    def work(count):
        cache = []
        for _ in range(count):
            cache.append(numpy.ones(4 << 17))
            numpy.ones(1 << 17)

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        workers = [context.Process(target=work, args=(count,)) for count in (20, 30)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
            print(worker.pid)
"""


def processes(report):
    return {process["pid"]: process for process in report["job"]["processes"]}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_worker_has_its_peak_and_its_leak(profiled, write, method):
    write("script.py", WORKERS)
    result, report = profiled("script.py", method)
    workers = [processes(report)[int(pid)] for pid in result.stdout.split()]
    assert [worker["peak_bytes"] // (4 * MIB) for worker in workers] == [20, 30]
    for worker in workers:
        [leak] = worker["leaks"]
        assert (leak["line"], leak["bytes_per_step"]) == ("script.py:7", 4 * MIB)
        assert f"Process {worker['pid']} keeps growing" in result.stderr
    assert "<string>" not in result.stderr
    assert method != "spawn" or [worker["copied_bytes"] for worker in workers] == [None, None]
    assert report["devices"]["cpu"]["peak_bytes"] == workers[1]["peak_bytes"]
    assert not report["verdict"]["nothing_grows"]
    assert "Nothing keeps growing" not in result.stderr


@pytest.mark.parametrize("options", [["run"], ["profile", "--no-children"]])
def test_children_that_are_not_followed_are_admitted(command, write, tmp_path, options):
    write("script.py", WORKERS.replace("numpy.ones(1 << 17)", "__import__('time').sleep(0.02)"))
    result = command(*options, "--json", "report.json", "script.py", "fork")
    verdict = json.loads((tmp_path / "report.json").read_text())["verdict"]
    assert "children" in verdict["not_checked"]
    assert "Not seen:" in result.stderr
    assert "Nothing keeps growing" not in result.stderr


def test_pages_that_processes_share_count_once(profiled, write):
    write(
        "script.py",
        """
        import mmap, os, time, numpy
        inherited = numpy.ones(200 << 17)
        shared = mmap.mmap(-1, 100 << 20)
        numpy.frombuffer(shared, "u1")[:] = 1
        for _ in range(3):
            if os.fork() == 0:
                numpy.frombuffer(shared, "u1").max()
                time.sleep(2)
                os._exit(0)
        for _ in range(3):
            os.wait()
        """,
    )
    job = profiled("script.py")[1]["job"]
    assert 300 * MIB < job["peak_pss_bytes"] < 380 * MIB
    assert 99 * MIB < job["peak_shared_bytes"] < 110 * MIB
    assert job["unexplained_bytes"] < 130 * MIB
    assert [process["peak_bytes"] // (10 * MIB) for process in job["processes"]] == [20, 0, 0, 0]
    assert all(process["parent"] == job["worst_pid"] for process in job["processes"][1:])


def test_pages_that_the_pool_moves_during_a_reading_count_once(monkeypatch):
    pages = 1000 * MIB // os.sysconf("SC_PAGE_SIZE")
    files = {
        "statm": b"%d %d 0" % (pages, pages),
        "smaps_rollup": b"heading\nRss: %d kB\nPss: %d kB" % (1100 << 10, 900 << 10),
    }
    monkeypatch.setattr(procfs, "read", lambda _, name: files[name])
    assert procfs.proportional(1)["Pss"] == 800 * MIB


@pytest.mark.parametrize(("use", "is_copied"), [("sum(map(len, items))", True), ("0", False)])
def test_a_worker_that_grows_by_copy_on_write(profiled, write, use, is_copied):
    write(
        "script.py",
        f"""
        import os, time
        items = [str(number) * 10 for number in range(1_000_000)]
        if os.fork() == 0:
            {use}
            time.sleep(2)
            os._exit(0)
        print(os.wait()[0])
        """,
    )
    result, report = profiled("script.py")
    child = processes(report)[int(result.stdout)]
    assert (child["copied_bytes"] > 80 * MIB) == is_copied
    assert ("grew by copy-on-write" in result.stderr) == is_copied


def test_what_a_native_fork_inherits_is_not_its_own(profiled, compile_c):
    source = """
        #include <stdlib.h>
        #include <string.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            memset(malloc(100 << 20), 1, 100 << 20);
            return fork() == 0 ? sleep(1) : wait(NULL) < 0;
        }
    """
    _, report = profiled(str(compile_c(source)))
    assert len(report["job"]["processes"]) == 2
    assert report["job"]["unexplained_bytes"] < 5 * MIB
    assert report["unseen"] == []


def test_a_killed_child_leaves_its_evidence(profiled, write):
    write("child.py", "import os, numpy\nkept = numpy.ones(70 << 17)\nos.kill(os.getpid(), 9)")
    write("script.py", "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])")
    _, report = profiled("script.py")
    assert report["job"]["processes"][0]["command"].endswith(" child.py")
    assert report["devices"]["cpu"]["live_at_peak_by"]["line"][0]["name"] == "child.py:2"


def test_a_process_that_calls_exec_has_one_row(profiled, write):
    write("second.py", "kept = bytearray(30 << 20)")
    write("first.py", "import os, sys; os.execv(sys.executable, [sys.executable, 'second.py'])")
    [process] = profiled("first.py")[1]["job"]["processes"]
    assert (process["command"].split()[-1], process["peak_bytes"] // MIB) == ("second.py", 30)


def test_a_child_that_drops_the_environment_is_named(profiled, write):
    write("child.py", "import time; kept = b'x' * (100 << 20); time.sleep(1)")
    result, report = profiled(f"env -i {sys.executable} child.py; true")
    [unseen] = report["unseen"]
    assert "child.py), which wrote no trace" in unseen
    assert report["job"]["unexplained_bytes"] > 100 * MIB
    assert "children" in report["verdict"]["not_checked"]
    assert "Nothing keeps growing" not in result.stderr


def test_so_is_a_command_that_drops_it(profiled, write):
    write("child.py", "import time; kept = b'x' * (100 << 20); time.sleep(1)")
    result, report = profiled("env", "-i", sys.executable, "child.py")
    assert report["job"]["processes"][0]["untraced_bytes"] > 90 * MIB
    assert "Not seen: process" in result.stderr
    assert "job: peak" in result.stderr


def test_workers_that_never_end_are_growth(profiled, write):
    write(
        "script.py",
        """
        import multiprocessing, time
        def work():
            kept = b"x" * (4 << 20)
            time.sleep(600)
        for _ in range(40):
            multiprocessing.get_context("fork").Process(target=work, daemon=True).start()
            time.sleep(0.15)
        """,
    )
    result, report = profiled("script.py")
    growing = {each["memory"]: each["growth_bytes"] for each in report["verdict"]["growing"]}
    assert growing["children"] > 100 * MIB
    assert "Ever more processes run at once" in result.stderr


def test_short_children_write_no_trace(profiled, tmp_path):
    profiled("--trace", "job.trace", "for i in $(seq 1000); do /bin/true; done")
    assert len(list(tmp_path.glob("job.trace.job/*.trace"))) == 1


def test_of_thousands_of_children_the_largest_are_listed(profiled, compile_c):
    source = """
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            for (int child = 0; child < 2500; child++) {
                if (fork() == 0) {
                    exit(!malloc(child == 5 ? 9 << 20 : 1 << 20));
                }
                wait(NULL);
            }
        }
    """
    result, report = profiled(str(compile_c(source)))
    job = report["job"]
    assert job["processes"][0]["peak_bytes"] == 9 * MIB
    assert len(job["processes"]) + job["left_out_count"] == 2501
    assert f"{job['left_out_count']} smaller processes" in result.stderr


def test_a_child_may_outlive_its_job(start, write):
    write("late.py", "import sys; sys.stdin.readline(); import numpy; print(numpy.ones(9).sum())")
    job = start("profile", f"exec 3<&0; {sys.executable} late.py <&3 & echo started")
    assert job.wait(60) == 0
    print(file=job.stdin, flush=True)
    assert job.stdout.read() == "9.0\n"


def test_a_steady_job_gets_a_clean_verdict(profiled, write):
    write(
        "script.py",
        """
        import os, time, numpy
        child = os.fork()
        for _ in range(100):
            numpy.ones(4 << 17)
            time.sleep(0.02)
        if child:
            os.wait()
        """,
    )
    result, report = profiled("script.py")
    assert report["verdict"]["nothing_grows"]
    assert result.stderr.count("Nothing keeps growing.") == 1
    assert "No growth was found" not in result.stderr


def test_a_command_is_text_in_the_table_and_the_page(profiled, write, tmp_path):
    write("script.py", WORKERS)
    result, _ = profiled("--html", "page.html", "script.py", "fork", "<b>\x1b[2J")
    assert "\x1b" not in result.stderr
    assert "<b>\x1b" not in (tmp_path / "page.html").read_text()


def test_the_kept_traces_give_the_same_report(profiled, command, write, tmp_path):
    # The resource tracker would outlive the command, and add to its trace after the live report.
    stop_tracker = "        multiprocessing.resource_tracker._resource_tracker._stop()\n"
    write("script.py", WORKERS + stop_tracker)
    _, live = profiled("--trace", "job.trace", "script.py", "spawn")
    for name in "job.trace", "job.trace.job":
        assert command("report", "--json", "later.json", name).returncode == 0
        assert json.loads((tmp_path / "later.json").read_text()) == live


def test_damaged_measurements_cost_only_their_figures(profiled, command, write, tmp_path):
    write("script.py", WORKERS)
    profiled("--trace", "job.trace", "script.py", "fork")
    write("job.trace.job/measurements.json", '{"version": 1, "processes": [{}]}')
    result = command("report", "--json", "later.json", "job.trace")
    assert "measurements.json is left out" in result.stderr
    job = json.loads((tmp_path / "later.json").read_text())["job"]
    assert (job["peak_pss_bytes"], len(job["processes"])) == (None, 3)


def test_ranks_of_several_hosts_merge_from_their_files(command, write, tmp_path):
    write("rank.py", "import os, numpy; numpy.ones((1 + int(os.environ['RANK'])) << 20)")
    for ranks in "0 1", "2 3":
        host = f"host{ranks[0]}"
        line = f"for r in {ranks}; do WORLD_SIZE=4 RANK=$r {sys.executable} rank.py; done"
        (tmp_path / host).mkdir()
        assert command("profile", "--trace", f"{host}/job.trace", line).returncode == 0
    command("report", "--json", "all.json", *map(str, tmp_path.glob("host*/job.rank*.trace")))
    ranks = json.loads((tmp_path / "all.json").read_text())["ranks"]
    assert sorted(rank["rank"] for rank in ranks) == [0, 1, 2, 3]


def test_a_long_job_does_not_fill_the_disk(start, write, wait_until, tmp_path):
    write(
        "script.py",
        """
        import sys, numpy
        for _ in range(1_000_000):
            numpy.empty(1)
        print("done", flush=True)
        sys.stdin.readline()
        """,
    )
    start("profile", "script.py", TMPDIR=str(tmp_path))
    [trace] = tmp_path.glob("tensalloc-*/*.trace")
    assert trace.stat().st_size > 16 * MIB
    wait_until(lambda: trace.stat().st_blocks * 512 < 12 * MIB)


GENERATED = """
import dataclasses, numpy
@dataclasses.dataclass
class Batch:
    pixels: object = dataclasses.field(default_factory=numpy.eye(1000).copy)
batch = Batch()
"""


def test_generated_code_is_charged_to_the_line_that_calls_it(profiled, write):
    write("script.py", GENERATED)
    _, report = profiled("script.py")
    lines = report["devices"]["cpu"]["live_at_peak_by"]["line"]
    assert {row["name"] for row in lines[:2]} == {"script.py:5", "script.py:6"}


def test_a_program_on_the_command_line_has_lines(profiled):
    _, report = profiled(sys.executable, "-c", "import numpy\nx = numpy.ones(1 << 20)")
    assert report["devices"]["cpu"]["peak_labels"]["line"] == "<string>:2"
