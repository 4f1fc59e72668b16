"""The figures that do not depend on speed, and the arithmetic on those that do."""

import os
import statistics

import pytest

MIB = 2**20


@pytest.mark.parametrize(("vice", "factor"), [("none", 1), ("double", 2)])
def test_memory_and_faults_of_a_known_allocator(report, trace, mock_peer, vice, factor):
    # The mock unmaps at each free, so only a true high watermark sees this peak of 48 MiB.
    path = trace(f"lower,upper,size\n0,2,{16 * MIB}\n1,3,{32 * MIB}\n3,4,{16 * MIB}\n")
    choice = ("--peer", f"mock={mock_peer}", "--allocators", "mock", "--filter", "touched")
    (case,) = report("replay", path, *choice, MOCK_PEER=vice)["cases"]
    metrics = case["results"]["mock"]["metrics"]
    pages = factor * 64 * MIB / os.sysconf("SC_PAGESIZE")
    assert metrics["rss_over_live"]["median"] == pytest.approx(factor, rel=0.05)
    assert metrics["cold_faults"]["median"] == pytest.approx(pages, rel=0.02)
    assert metrics["warm_faults"]["median"] == pytest.approx(pages, rel=0.02)


def test_a_long_trace_does_not_count_as_the_allocators_memory(report, trace):
    # Its 8 MiB of events would show as 1.125.
    rows = "".join(f"{time},{time + 1},64\n" for time in range(MIB // 2))
    path = trace(f"lower,upper,size\n0,{MIB},{64 * MIB}\n{rows}")
    (case,) = report("replay", path, "--allocators", "glibc", "--filter", "touched")["cases"]
    assert 0.95 < case["results"]["glibc"]["metrics"]["rss_over_live"]["median"] < 1.06


def test_ratios_and_the_summary_follow_from_the_samples(report, trace):
    files = trace(), trace("lower,upper,size\n0,1,1000000\n", name="other.csv")
    names = "tensalloc,tensalloc-adapter,tensalloc-tracked,glibc,tcmalloc"
    found = report("replay", *files, "--filter", "calls", "--allocators", names, "--rounds", 3)
    ratios = {name: {} for name in names.split(",")}
    for case in found["cases"]:
        figures = {name: each["metrics"]["call_ns"] for name, each in case["results"].items()}
        best = min(figures["glibc"]["median"], figures["tcmalloc"]["median"])
        for name, figure in figures.items():
            assert len(figure["samples"]) == 3
            assert figure["median"] == pytest.approx(statistics.median(figure["samples"]))
            assert figure["ratio"] == pytest.approx(figure["median"] / best)
            pool = figures["tensalloc"]["median"]
            assert figure["ratio_to_pool"] == pytest.approx(figure["median"] / pool)
            ratios[name][case["name"]] = figure["ratio"]
    for name, by_case in ratios.items():
        assert found["summary"]["call_ns"][name] == {
            "geometric_mean": pytest.approx(statistics.geometric_mean(by_case.values())),
            "worst": max(by_case.values()),
            "worst_case": max(by_case, key=by_case.get),
        }
    assert "geometric mean" in found["text"]
    rows = found["text"].partition("over the bare pool")[2].splitlines()[1:3]
    for row, case in zip(rows, found["cases"], strict=True):
        figure = case["results"]["tensalloc-adapter"]["metrics"]["call_ns"]
        shown = [float(word.removesuffix("x")) for word in row.split()[-2:]]
        assert shown == pytest.approx([figure["ratio_to_pool"], figure["ratio"]], 0.01, 0.01)


@pytest.fixture
def long_job(report, trace, mock_peer):
    """The mock's result on a trace that fills its heap twice a step, with 50 buffers each time."""

    def long_job(name, vice):
        path = trace("lower,upper,size\n" + "0,1,1000\n1,2,1000\n" * 50)
        choice = ("--peer", f"mock={mock_peer}", "--allocators", "mock", "--filter", name)
        (case,) = report("replay", path, *choice, "--steps", 6, MOCK_PEER=vice)["cases"]
        metrics = case["results"]["mock"]["metrics"]
        return {key: figure["median"] for key, figure in metrics.items()} | case

    return long_job


def test_ageing_of_a_known_allocator(long_job):
    plain, wasteful = (long_job("ageing/14GiB", vice) for vice in ("none", "reserve"))
    assert (plain["steps"], plain["peak_live_bytes"]) == (6, 14 << 30)
    # The mock keeps nothing, and a batch is 0.7 to 1 times the largest.
    assert 2 * 0.7 < plain["refaulted_over_heap"] < 2 * 0.99
    assert plain["address_space_over_heap"] == pytest.approx(1, rel=0.01)
    assert wasteful["address_space_over_heap"] == pytest.approx(2, rel=0.01)
    assert 90 < wasteful["mappings"] - plain["mappings"] < 110


@pytest.mark.parametrize(("vice", "factor"), [("none", 1), ("reserve", 2)])
def test_the_address_limit_of_a_known_allocator(long_job, vice, factor):
    assert long_job("address-limit", vice)["limit_over_live"] == pytest.approx(factor, rel=0.03)


@pytest.mark.parametrize("name", ["small-steps", "large-steps", "in-turn"])
def test_growth_touches_each_byte_and_counts_it_once(report, name):
    # glibc grows a large buffer with mremap, so it holds just what is alive.
    (case,) = report("--filter", f"growth/{name}", "--allocators", "glibc")["cases"]
    assert 0.9 < case["results"]["glibc"]["metrics"]["rss_over_live"]["median"] < 1.3


def test_growth_is_skipped_for_a_library_without_realloc(report, mock_peer):
    choice = ("--peer", f"mock={mock_peer}", "--allocators", "mock", "--filter", "growth/small")
    (case,) = report(*choice, status=1)["cases"]
    assert case["results"]["mock"]["status"] == "skipped"


@pytest.mark.parametrize("name", ["profile", "trace"])
def test_profiled_ops_are_compared_with_a_mutex_and_leave_no_file(report, tmp_path, name):
    (tmp_path / "scratch").mkdir()
    (case,) = report("--filter", f"oversubscribed/{name}", TMPDIR="scratch")["cases"]
    metrics = case["results"]["tensalloc-adapter"]["metrics"]
    op, under_mutex, ratio = (metrics[k]["median"] for k in ("op_ns", "mutex_op_ns", "over_mutex"))
    assert ratio == pytest.approx(op / under_mutex)
    assert os.listdir(tmp_path / "scratch") == []


# One of each workload, less idle/decay, which sleeps for 8 s.
MICROBENCHMARKS = {
    "random-shapes/touched": "cold_ns warm_ns cold_faults warm_faults rss_over_live",
    "latency/64B": "pair_ns median_ns p99_ns worst_ns",
    "latency/1GiB": "pair_ns median_ns p99_ns worst_ns",
    "crowded-heap": "call_ns tenfold_call_ns growth",
    "threads/small/16": "pair_ns",
    "threads/large/02": "pair_ns",
    "producer-consumer/small": "pair_ns",
    "producer-consumer/large": "pair_ns",
    "oversubscribed/1MiB": "pair_ns",
    "growth/in-turn": "rss_over_live time_ns",
    "pages/first-touch": "time_ns faults",
    "pages/sparse": "time_ns faults rss_bytes",
    "pages/streams": "time_ns",
    "footprint/growing": "rss_over_live time_ns",
    "footprint/phases": "rss_over_live time_ns",
    "footprint/small-then-large": "rss_over_live time_ns",
    "footprint/holes": "rss_over_live time_ns",
    "idle/trim": "idle_bytes idle_over_peak",
    "tracker": "op_ns untracked_ns",
    "scope": "inactive_ns empty_ns buffer_ns",
}


@pytest.mark.parametrize("name", MICROBENCHMARKS)
def test_each_microbenchmark_gives_its_metrics(report, name):
    (case,) = report("--filter", name, "--allocators", "tensalloc")["cases"]
    metrics = case["results"]["tensalloc"]["metrics"]
    assert list(metrics) == MICROBENCHMARKS[name].split()
    assert all(metrics[key]["median"] > 0 for key in metrics if key.endswith("_ns"))
    if "rss_over_live" in metrics:
        assert metrics["rss_over_live"]["median"] > 0.95, "some pages were not touched"


def test_a_peers_release_call_is_made(report):
    # Without the call, tcmalloc keeps nearly all of it.
    (case,) = report("--filter", "idle/trim", "--allocators", "tcmalloc")["cases"]
    assert case["results"]["tcmalloc"]["metrics"]["idle_over_peak"]["median"] < 0.1
