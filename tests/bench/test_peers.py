"""Finding peers, proving that they serve the calls, and reporting those that fail."""

import pytest


def by_name(found):
    return {about["name"]: about for about in found["allocators"]}


def test_the_system_peers_are_proved_by_their_own_queries(report, trace):
    found = by_name(report("replay", trace(), "--filter", "touched"))
    for name, library, proof in [
        ("tensalloc", "libtensalloc", "ta_owns"),
        ("tensalloc-adapter", "libtensalloc", "ta_owns"),
        ("glibc", "libc.so", "mallinfo2"),
        ("jemalloc", "libjemalloc", "mallctl thread.allocated"),
        ("jemalloc-tuned", "libjemalloc", "mallctl thread.allocated"),
        ("tcmalloc", "libtcmalloc", "MallocExtension_GetOwnership"),
    ]:
        assert (found[name]["status"], found[name]["proof"]) == ("ok", proof)
        assert library in found[name]["library"]
        assert found[name]["version"]
    assert "dirty_decay_ms:-1" in found["jemalloc-tuned"]["setting"]


def test_a_missing_peer_is_reported_and_the_rest_run(report, trace):
    found = report(
        "replay", trace(), "--peer", "mimalloc=absent/lib.so", "--allocators", "tensalloc,mimalloc"
    )
    assert "absent/lib.so" in by_name(found)["mimalloc"]["detail"]
    for case in found["cases"]:
        assert case["results"]["mimalloc"]["status"] == "missing"
        assert case["results"]["mimalloc"]["metrics"] == {}
        assert {m["ratio"] for m in case["results"]["tensalloc"]["metrics"].values()} == {None}
    assert "missing" in found["text"]


def test_a_library_that_is_no_allocator_is_not_measured_as_glibc(report, trace):
    found = report("replay", trace(), "--peer", "m=libm.so.6", "--allocators", "m", status=1)
    assert by_name(found)["m"]["status"] == "unproven"
    assert "does not itself define posix_memalign" in found["text"]


def test_a_conda_environment_is_searched(report, trace, mock_peer, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libmimalloc.so.3").symlink_to(mock_peer)
    found = report("replay", trace(), "--allocators", "mimalloc", CONDA_PREFIX=str(tmp_path))
    assert by_name(found)["mimalloc"]["library"] == str(mock_peer)


@pytest.mark.parametrize(
    ("vice", "status", "detail"),
    [
        ("crash", "crashed", "Aborted: mock peer gives up"),
        ("exit", "crashed", "exit status 0"),
        ("refuse", "refused", "no buffer of 8.0 KiB"),
        ("disown", "unproven", "disowns a buffer"),
        ("misalign", "unproven", "not aligned to 64 bytes"),
    ],
)
def test_a_failing_peer_has_no_figures(report, trace, mock_peer, vice, status, detail):
    choice = ("--peer", f"mock={mock_peer}", "--allocators", "glibc,mock")
    found = report("replay", trace(), *choice, status=1, MOCK_PEER=vice)
    for case in found["cases"]:
        result = case["results"]["mock"]
        assert (result["status"], result["metrics"]) == (status, {})
        assert detail in result["detail"]
        assert case["results"]["glibc"]["status"] == "ok"
    assert list(found["summary"]["call_ns"]) == ["glibc"]
    assert detail in found["text"]


def test_inherited_settings_do_not_reach_a_peer(report, trace, mock_peer):
    # The mock refuses every request if it sees one of these.
    settings = {"MALLOC_CONF": "tcache:false", "MIMALLOC_VERBOSE": "1", "GLIBC_TUNABLES": "a.b.c=1"}
    choice = ("--peer", f"mock={mock_peer}", "--allocators", "mock")
    assert by_name(report("replay", trace(), *choice, **settings))["mock"]["status"] == "ok"


def test_an_inherited_preload_does_not_reach_a_worker(report, trace, mock_peer, tmp_path):
    preloaded = tmp_path / "libinherited.so"
    preloaded.symlink_to(mock_peer)
    choice = ("--allocators", "tensalloc,glibc,jemalloc")
    found = report("replay", trace(), *choice, LD_PRELOAD=str(preloaded), MOCK_PEER="ambush")
    assert {about["status"] for about in found["allocators"]} == {"ok"}


def test_tensalloc_settings_are_passed_on_and_shown(report, trace):
    found = report(
        "replay", trace(), "--allocators", "tensalloc", status=1, TENSALLOC_HUGE_PAGES="maybe"
    )
    assert found["environment"] == {"TENSALLOC_HUGE_PAGES": "maybe"}
    assert by_name(found)["tensalloc"]["status"] == "refused"
    assert "TENSALLOC_HUGE_PAGES" in by_name(found)["tensalloc"]["detail"]
