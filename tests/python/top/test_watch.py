"""What `tensalloc top` makes of traces as they appear, grow, end and go wrong."""

import errno
import fcntl
import os
import shutil
import sys
import tracemalloc
from pathlib import Path

import pytest

import tensalloc
from tensalloc._command.top.history import History, highest_levels
from tensalloc._command.top.process import RSS, State, has_writer
from tensalloc._command.top.watch import MOST_STOPPED, Watch

JOB = "-m", "tensalloc", "profile", "--no-malloc", "--trace", "run.trace"


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Watch(["run.trace"])


def only(watch):
    (process,) = watch.refresh().processes
    return process


def holders(process):
    return {each["name"]: each["bytes"] for each in process.devices["cpu"]["live_by"]["op"]}


def bytes_read_by(function):
    def so_far():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    before = so_far()
    function()
    return so_far() - before


def test_a_trace_is_awaited_followed_and_seen_to_end(watch, service):
    assert watch.refresh().awaited == ["run.trace does not exist yet"]
    for content in b"", bytes(4096):
        Path("run.trace").write_bytes(content)
        assert watch.refresh().awaited == ["run.trace is empty so far"]

    writer = service().do("first = allocate('first', 5000)")
    process = only(watch)
    assert (process.state, holders(process)) == (State.RUNNING, {"first": 5000})
    writer.do("free(first); allocate('second', 70)")
    process = only(watch)
    assert (process.state, holders(process)) == (State.RUNNING, {"second": 70})
    assert only(watch).state is State.RUNNING  # though it is idle
    writer.do("profile.__exit__()")
    assert only(watch).state is State.ENDED


def test_a_killed_writer_is_gone_at_the_next_refresh(watch, service):
    writer = service()
    assert only(watch).state is State.RUNNING
    writer.do("allocate('last', 9)").kill()
    for each in watch, watch, Watch(["run.trace"]):
        process = only(each)
        assert (process.state, holders(process)) == (State.GONE, {"last": 9})


@pytest.mark.parametrize("ending", ["kill", "end", "end unseen"])
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_restarted_job_replaces_the_old_one(watch, service, ending, is_removed):
    old = service().do("allocate('old', 1); churn(500)")
    watch.refresh()
    old.kill() if ending == "kill" else old.do("profile.__exit__()")
    if ending != "end unseen":
        assert not only(watch).may_run
    if is_removed:
        os.remove("run.trace")
        assert not only(watch).may_run
    service().do("allocate('new', 2); churn(1000)")
    process = only(watch)
    assert (process.state, holders(process)) == (State.RUNNING, {"new": 2})
    assert process.is_replacement


def test_a_trace_that_is_removed_under_its_writer_is_not_shown_as_running(watch, service):
    service()
    watch.refresh()
    os.remove("run.trace")
    process = only(watch)
    assert (process.state, process.problem) == (
        State.BROKEN,
        "run.trace has been removed or renamed",
    )


def test_damage_stops_the_figures_and_is_not_read_again(watch, service):
    writer = service().do("allocate('early', 1); churn(50_000); allocate('late', 1)")
    with open("run.trace", "r+b") as trace:
        trace.seek(500_000)
        trace.write(b"damage")
    process = only(watch)
    assert process.state is State.BROKEN
    assert "damaged" in process.problem
    assert "early" in holders(process)
    assert "late" not in holders(process)
    writer.do("churn(1000)")
    assert bytes_read_by(watch.refresh) < 50_000
    assert only(watch).state is State.BROKEN


def test_a_job_can_start_while_top_is_asking_for_the_lock(watch, monkeypatch):
    def start_job(*statuses):
        with tensalloc.profile(trace="run.trace"):
            seen.append(has_writer("run.trace"))
        return samestat(*statuses)

    seen, samestat = [], os.path.samestat
    Path("run.trace").touch()
    monkeypatch.setattr(os.path, "samestat", start_job)  # which is called with the file open
    assert (has_writer("run.trace"), seen) == (False, [True])


def test_without_locks_only_growth_shows_that_it_runs(watch, service, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    writer = service()
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    assert only(watch).state is State.UNKNOWN
    writer.do("churn(1)")
    assert [only(watch).state for _ in range(2)] == [State.RUNNING, State.UNKNOWN]


def test_a_trace_that_grows_without_its_lock_is_not_called_gone_again(watch, service):
    writer = service().do("churn(1000)")
    shutil.copy("run.trace", "copy.trace")
    watch = Watch(["copy.trace"])
    assert only(watch).state is State.GONE
    writer.do("churn(20_000)")
    shutil.copy("run.trace", "copy.trace")
    assert [only(watch).state for _ in range(2)] == [State.RUNNING, State.UNKNOWN]


def test_only_what_is_new_is_read(watch, service):
    reserve = 300 * 1024  # the zeros that a writer keeps ahead of its records
    writer = service().do("churn(150_000)")
    size = os.path.getsize("run.trace")
    assert bytes_read_by(watch.refresh) >= size > 5 * reserve
    assert bytes_read_by(watch.refresh) < reserve
    writer.do("churn(30_000)")
    assert bytes_read_by(watch.refresh) < os.path.getsize("run.trace") - size + reserve
    writer.kill()
    watch.refresh()
    assert bytes_read_by(watch.refresh) < 1000


def test_the_history_has_the_past_and_the_peaks_between_refreshes(watch, service):
    writer = service().do("free(allocate('before', 7000))")
    before = only(watch).history["cpu", "live"]
    assert max(level for _, level in before) == 7000
    assert before[-1][1] == 0
    writer.do("free(allocate('between', 300))")
    watch.refresh()
    history = only(watch).history
    assert [level for _, level in history["cpu", "live"][-2:]] == [300, 0]
    times = [seconds for seconds, _ in history["cpu", "live"]]
    assert times == sorted(times)
    assert times[-1] > times[-2]  # time passes while it is idle
    assert history[RSS][-1][1] > 2**20


def test_a_history_of_days_is_small_and_keeps_its_peak():
    history = History()
    for second in range(200_000):
        history.add(second, 99 if second == 50_500 else 1)
    assert len(history.samples()) < 600
    assert highest_levels(history.samples(), 0, 199_999, 10) == [1, 1, 99, *[1] * 7]


def test_a_level_is_not_drawn_before_its_first_sample():
    samples = [(2.5, 7), (5.0, 3)]
    assert highest_levels(samples, 0, 5, 5) == [0, 0, 7, 3, 3]
    assert highest_levels(samples, 3, 5, 2) == [3, 3]


def test_memory_does_not_grow_with_the_refreshes(watch, service, monkeypatch):
    monkeypatch.setattr("tensalloc._command.top.history._RECENT", 10)
    monkeypatch.setattr("tensalloc._command.top.history._OLDER", 10)
    service().do("leak('op', 100, 10)")
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            for _ in range(150):
                watch.refresh()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def test_a_jobs_processes_come_and_go(watch, launch):
    job = launch(*JOB).do("allocate('main', 10); one = start_worker(100)")
    main, one = watch.refresh().processes
    assert [holders(main), holders(one)] == [{"main": 10}, {"worker": 100}]
    assert main.name.endswith("obeying.py")
    job.do(f"assert (os.getpid(), one) == {main.pid, one.pid}")
    job.do("os.kill(one, 9); os.waitpid(one, 0); start_worker(200)")
    states = [process.state for process in watch.refresh().processes]
    assert states == [State.RUNNING, State.GONE, State.RUNNING]

    job.do("print(flush=True); os.execv(sys.executable, [sys.executable, 'obeying.py'])").do(
        "allocate('again', 1)"
    )
    processes = watch.refresh().processes
    assert [holders(each) for each in processes if each.pid == main.pid] == [{"again": 1}]


def test_a_job_is_found_though_its_first_process_writes_no_trace(watch, launch, record):
    record("run.trace", {"an earlier run": 1})
    launch(*JOB, "sh", "-c", '"$0" "$1"; true', sys.executable).do("allocate('new', 1)")
    assert holders(only(watch)) == {"new": 1}


def test_of_many_workers_only_the_latest_are_read(watch, service, record):
    os.mkdir("run.trace.job")
    service()
    os.rename("run.trace", "run.trace.job/1-0-0.trace")
    os.utime("run.trace.job/1-0-0.trace", (0, 0))
    record("worker.trace", {f"op {i}": 1 for i in range(300)})
    for pid in range(2, 502):
        path = f"run.trace.job/{pid}-1-{pid}.trace"
        os.link("worker.trace", path)
    size = os.path.getsize("worker.trace")
    assert bytes_read_by(watch.refresh) < 150 * size
    snapshot = watch.refresh()
    states = [process.state for process in snapshot.processes]
    assert states == [State.RUNNING] + [State.ENDED] * MOST_STOPPED
    assert snapshot.earlier_count == 500 - MOST_STOPPED


def test_the_ranks_of_a_name_are_found_as_they_start(watch, record):
    record("run.trace", {"op": 1}, rank=10)
    assert only(watch).figures["rank"] == 10
    record("run.trace", {"op": 1}, rank=2)
    assert [process.figures["rank"] for process in watch.refresh().processes] == [2, 10]


@pytest.mark.parametrize("is_job", [False, True])
def test_a_bounded_trace_is_followed_across_its_bound(watch, service, launch, is_job):
    def start():
        return launch(*JOB, "--trace-limit", "256KiB") if is_job else service("trace_limit=2**18")

    writer = start().do("allocate('first', 5)")
    watch.refresh()
    for count, churned in enumerate([2000] * 12 + [40_000], 1):  # it keeps up, and then does not
        writer.do(f"churn({churned}); allocate('later', 100)")
        process = only(watch)
        assert (process.state, process.is_replacement) == (State.RUNNING, False)
        assert holders(process) == {"first": 5, "later": 100 * count}
        assert process.figures["warnings"] == []
    assert os.path.getsize("run.trace") <= 2**18
    assert holders(only(Watch(["run.trace"]))) == holders(process)

    writer.kill()
    assert only(watch).state is State.GONE
    start().do("churn(20_000); allocate('new', 1)")
    process = only(watch)
    assert (process.state, holders(process)) == (State.RUNNING, {"new": 1})


def test_a_follower_that_was_overtaken_charts_no_old_peak_as_recent(watch, service):
    writer = service("trace_limit=2**18").do("free(allocate('old', 10**6)); allocate('kept', 500)")
    watch.refresh()
    writer.do("churn(40_000)")
    assert only(watch).history["cpu", "live"][-1][1] == 564
    writer.do("free(allocate('unread', 10**7)); churn(40_000)")
    assert only(watch).history["cpu", "live"][-1][1] == 10**7 + 500
