"""The OpenMetrics file, as Prometheus's own parsers read it."""

import os
import signal
import subprocess
import sys
import time

import pytest
from prometheus_client import parser as older_parser
from prometheus_client.openmetrics import parser

import tensalloc
from tensalloc._command.top import metrics
from tensalloc._command.top.watch import Watch


class Samples:
    def __init__(self, text):
        families = list(parser.text_string_to_metric_families(text))
        self.all = [sample for family in families for sample in family.samples]
        self.units = {family.name: family.unit for family in families}
        older = older_parser.text_string_to_metric_families(text)
        assert [sample[:3] for family in older for sample in family.samples] == [
            sample[:3] for sample in self.all
        ]

    def by(self, key, name, **labels):
        return {
            sample.labels.get(key): sample.value
            for sample in self.all
            if sample.name == f"tensalloc_{name}" and labels.items() <= sample.labels.items()
        }

    def one(self, name, **labels):
        (value,) = self.by("process", name, **labels).values() or [None]
        return value


@pytest.fixture
def scrape(tmp_path):
    watch, writer = Watch([str(tmp_path / "run.trace")]), metrics.Metrics("run.trace")
    return lambda: Samples(writer.text(watch.refresh()))


def test_the_figures_are_those_of_the_report(service, scrape, tmp_path):
    service(RANK="3").do("free(allocate('peak', 10**6)); allocate('a', 7); leak('b', 1000, 10)")
    samples = scrape()
    report = tensalloc.load(tmp_path / "run.rank3.trace").to_dict()
    labels = {"trace": "run.trace", "process": "0", "rank": "3"}
    assert samples.one("live_bytes", device="cpu", **labels) == 10_007
    assert samples.one("peak_bytes", device="cpu") == 10**6
    assert samples.one("steps") == 10
    assert samples.one("rss_bytes") == report["process"]["end"]["rss_bytes"]
    assert samples.by("name", "held_bytes", by="op") == {"b": 10_000, "a": 7}
    assert samples.by("op", "leak_growth_bytes") == {"b": 9000}
    assert samples.one("growing", memory="tracked") == 1
    assert samples.one("reserved_bytes") is None
    assert samples.units["tensalloc_live_bytes"] == "bytes"
    assert samples.units["tensalloc_updated_timestamp_seconds"] == "seconds"


def test_a_gpu_has_reserved_bytes_and_failed_requests(service, scrape):
    service().do(
        "_native.observe_reserved(1, 4096); kept = _native.observe_buffer(1, 1000); "
        "_native.observe_exhaustion(1, 10**9, 0, 8192)"
    )
    samples = scrape()
    names = "live_bytes", "reserved_bytes", "peak_reserved_bytes", "failed_requests"
    assert [samples.one(name, device="cuda:1") for name in names] == [1000, 4096, 4096, 1]


def test_memory_that_was_not_checked_is_not_called_steady(service, scrape):
    service().do("allocate('once', 1)")
    assert scrape().one("growing", memory="tracked") is None


def test_monitoring_can_tell_stale_and_incomplete_figures(service, scrape, tmp_path):
    def status():
        before, samples = time.time(), scrape()
        assert before - 0.001 <= samples.one("updated_timestamp_seconds") <= time.time() + 0.001
        states = {state for state, count in samples.by("state", "processes").items() if count}
        return samples.one("up"), samples.one("complete"), states, samples.one("live_bytes")

    assert status() == (0, 0, set(), None)
    writer = service().do("allocate('op', 5)")
    assert status() == (1, 1, {"running"}, 5)
    writer.kill()
    assert status() == (0, 1, {"gone"}, None)
    service().do("allocate('op', 6)")
    assert status() == (1, 1, {"running"}, 6)
    os.remove(tmp_path / "run.trace")
    assert status() == (0, 0, {"unreadable"}, None)


def test_any_name_stays_one_label(service, scrape):
    names = ['a"b', "back\\slash\\n", "two\nlines\r\x1b[2J", '} 1\n# EOF\n{x="', "é名"]
    service().do(f"[allocate(name, 1) for name in {names!a}]")
    assert scrape().by("name", "held_bytes", by="op") == dict.fromkeys(names, 1)


def test_names_that_read_the_same_are_one_series(service, scrape):
    service().do(
        "library.ta_scope_begin(b'\\xff', 1); library.ta_alloc(allocator, 1, None); "
        "library.ta_scope_begin.restype = ctypes.c_void_p; import threading; "
        "thread = threading.Thread(target=lambda: (library.ta_scope_begin(b'\\xfe', 1), "
        "library.ta_alloc(allocator, 2, None))); thread.start(); thread.join()"
    )
    assert scrape().by("name", "held_bytes", by="op") == {"\ufffd": 3}


def test_ever_new_names_make_a_bounded_number_of_series(scrape, buffers, tmp_path):
    seen = set()
    with tensalloc.profile(trace=tmp_path / "run.trace"):
        for request in range(60):
            for address in list(buffers.live):
                buffers.free(address)
            for part in range(8):
                with tensalloc.scope(f"request {request} part {part}"):
                    buffers.allocate(2**20)
            samples = scrape()
            held = samples.by("name", "held_bytes", by="op", device="cpu")
            assert len(held) <= metrics.MOST_ROWS + 1
            assert sum(held.values()) == samples.one("live_bytes", device="cpu")
            seen.update(held)
    assert len(seen) == metrics.MOST_NAMES + 1


def test_a_new_worker_takes_the_label_of_one_that_left(launch, scrape):
    job = launch("-m", "tensalloc", "profile", "--no-malloc", "--trace", "run.trace")
    job.do("one = start_worker(100); start_worker(200)")
    assert scrape().by("process", "live_bytes") == {"0": 0, "1": 100, "2": 200}
    job.do("os.kill(one, 9); os.waitpid(one, 0); start_worker(300)")
    assert scrape().by("process", "live_bytes") == {"0": 0, "1": 300, "2": 200}


def test_processes_past_the_limit_make_it_incomplete(service, scrape, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_PROCESSES", 1)
    service(RANK="1")
    service(RANK="2")
    samples = scrape()
    assert (samples.one("complete"), samples.by("rank", "steps")) == (0, {"1": 0})


def test_the_command_replaces_the_file_until_it_is_stopped(service, tmp_path, eventually):
    folder = tmp_path / "collected"
    file = folder / "job.prom"

    def live():
        return file.exists() and Samples(file.read_text()).one("live_bytes")

    folder.mkdir()
    arguments = "top", "run.trace", "--metrics", file, "--interval", "0.05"
    command = [sys.executable, "-X", "importtime", "-m", "tensalloc", *arguments]
    with (
        open(tmp_path / "errors", "w") as errors,
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=errors) as top,
    ):
        try:
            writer = service().do("allocate('op', 1)")
            eventually(lambda: live() == 1)
            assert os.getpriority(os.PRIO_PROCESS, top.pid) == min(os.nice(0) + 10, 19)
            with file.open() as opened:
                writer.do("allocate('op', 2)")
                eventually(lambda: live() == 3)
                assert Samples(opened.read()).one("live_bytes") == 1

            folder.rename(tmp_path / "away")
            eventually(lambda: "cannot write" in (tmp_path / "errors").read_text())
            folder.mkdir()
            eventually(lambda: live() == 3)
        finally:
            top.send_signal(signal.SIGTERM)
        assert (top.stdout.read(), top.wait()) == (b"", 0)
    assert os.listdir(folder) == ["job.prom"]
    assert " rich" not in (tmp_path / "errors").read_text()


def test_once_it_can_write_to_a_pipe(command, service):
    service().do("allocate('op', 4)")
    result = command("top", "run.trace", "--once", "--metrics", "/dev/stdout")
    assert (result.returncode, Samples(result.stdout).one("live_bytes")) == (0, 4)


@pytest.mark.parametrize(
    ("trace", "file", "words"),
    [
        ("ended.trace", "ended.trace", "is a trace"),
        ("new.trace", "ended.trace", "is a trace"),
        ("new.trace", "./new.trace", "is a trace to be read"),
        ("ended.trace", "/dev/null", "needs --once"),
        ("ended.trace", "missing/job.prom", "No such file"),
        ("ended.trace", ".", "Not a file name"),
    ],
)
def test_a_file_that_must_not_be_written_is_refused(call, record, tmp_path, trace, file, words):
    record("ended.trace", {"op": 1})
    before = (tmp_path / "ended.trace").read_bytes()
    result = call("top", trace, "--metrics", file)
    assert result.returncode == 2
    assert words in result.stderr
    assert (tmp_path / "ended.trace").read_bytes() == before
    assert os.listdir(tmp_path) == ["ended.trace"]
