"""The pytest plugin, through its entry point, in runs of pytest on tests written here."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

MIB = 1 << 20

HEAD = """\
import numpy, pytest, unittest
limit = pytest.mark.memory_limit
def mib(count): return numpy.empty(int(count * 2**20), "uint8")
"""

# Under xdist it is the controller that gets these reports.
CONFTEST = """
import json, os
def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or not report.passed):
        peaks = getattr(report, "tensalloc_figures", {}).get("peaks", {})
        result = {
            "name": report.nodeid.partition("::")[2],
            "outcome": "xfailed" if hasattr(report, "wasxfail") else report.outcome,
            "when": report.when,
            "text": report.longreprtext,
            "sections": dict(report.sections),
            "peak": peaks.get("cpu", [None])[0],
        }
        with open("results.jsonl", "a") as file:
            print(json.dumps(result), file=file)
"""


def run_pytest(folder, source, *arguments, launcher=(), head=HEAD):
    """Returns the output, and the results by the names of the tests."""
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_it.py").write_text(head + textwrap.dedent(source))
    (folder / "results.jsonl").write_text("")
    options = "--strict-markers", "-Werror", "-pno:cacheprovider", *arguments
    process = subprocess.run(
        [sys.executable, *launcher, "-m", "pytest", *options],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode in (0, 1), process.stdout + process.stderr
    results = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return process.stdout, {result["name"]: result for result in results}


def outcomes(results):
    return {name: result["outcome"] for name, result in results.items()}


def test_without_the_flag_or_a_selected_marker_nothing_is_loaded(tmp_path):
    source = """
        import os, pathlib, sys
        def test_plain(request):
            assert request.config.pluginmanager.has_plugin("tensalloc")
            assert "libtensalloc" not in pathlib.Path("/proc/self/maps").read_text()
            assert len(os.listdir("/proc/self/task")) == 1
            assert [name for name in sys.modules if "tensalloc" in name] == ["_tensalloc_pytest"]
            assert not any("tensalloc" in repr(finder) for finder in sys.meta_path)
            hooks = request.config.hook.pytest_runtest_call.get_hookimpls()
            assert not any("tensalloc" in hook.plugin_name for hook in hooks)
        @pytest.mark.memory_limit("1MiB")
        def test_limited(): pass
    """
    output, results = run_pytest(tmp_path, source, "-k", "plain", head="import pytest")
    assert outcomes(results) == {"test_plain": "passed"}, output
    assert "= tensalloc =" not in output


SUITE = """
    import contextlib, threading
    pytestmark = limit("8MiB")
    leftovers = []

    def test_over():
        kept = mib(6)
        mib(3)
    def test_exactly_at_the_limit(): mib(8)
    def test_one_byte_over(): numpy.empty(8 * 2**20 + 1, "uint8")
    def test_on_a_thread():
        thread = threading.Thread(target=lambda: mib(9))
        thread.start()
        thread.join()
    @pytest.mark.parametrize("size", [7, 9, pytest.param(10, marks=limit(size=10 << 20))])
    def test_sizes(size): mib(size)

    @pytest.fixture(scope="session")
    def model(): return [mib(50)]
    @pytest.fixture
    def batch():
        yield mib(20)
        mib(30)
    def test_fixtures_are_not_charged(model, batch): leftovers.append(mib(5))
    def test_freeing_older_memory_makes_no_room(model):
        model.clear(), leftovers.clear()
        mib(9)
    @pytest.fixture
    def stricter(request): request.applymarker(limit("1MiB"))
    def test_marked_by_a_fixture(stricter): mib(2)

    @limit("2MiB")
    class TestClass:
        def test_inherits(self): mib(3)
        @limit("4MiB")
        def test_overrides(self): mib(3)
    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.shared = mib(40)
        def setUp(self): self.own = mib(4)
        def test_within(self): mib(4)
        def test_over(self): mib(5)
        def test_fails(self): mib(5), self.fail("its own failure")

    def test_fails(): mib(9), 1 / 0
    def test_skips(): mib(9), pytest.skip()
    @pytest.mark.skip
    def test_skipped(): mib(9)
    @pytest.mark.xfail(strict=True)
    def test_known_excess(): mib(9)

    def test_own_profile(model):
        import tensalloc
        before = mib(3)  # more than `inside`, even if an earlier test has cleared the model
        with tensalloc.profile() as own:
            model.clear()
            inside = mib(2)
            with pytest.raises(RuntimeError, match="already active"):
                tensalloc.profile().__enter__()
        del before
        mib(5)
        cpu = own.to_dict()["devices"]["cpu"]
        assert [(op["calls"], op["total_bytes"]) for op in cpu["ops"]] == [(1, 2 << 20)]
        assert cpu["live_at_peak"][0]["name"] == "(before profile)"
    def test_over_inside_own_profile():
        import tensalloc
        before = mib(4)
        with tensalloc.profile(), tensalloc.scope("mine"):
            numpy.empty(5 << 20, "uint8")
    @pytest.fixture
    def outer():
        import tensalloc
        with contextlib.ExitStack() as stack:
            yield stack, stack.enter_context(tensalloc.profile())
    def test_over_after_a_fixtures_profile(outer):
        mib(1)
        outer[0].close()
        mib(9)
        assert outer[1].to_dict()["devices"]["cpu"]["ops"][0]["total_bytes"] == 1 << 20

    BAD = [("lots",), ("-1MiB",), (None,), (True,), (-5,), (), ("1MiB", "2MiB")]
    @pytest.mark.xfail
    @pytest.mark.parametrize("_", [pytest.param(i, marks=limit(*bad)) for i, bad in enumerate(BAD)])
    def test_bad(_): pass
"""

EXPECTED = {
    "test_over": ("failed", 9 * MIB),
    "test_exactly_at_the_limit": ("passed", 8 * MIB),
    "test_one_byte_over": ("failed", 8 * MIB + 1),
    "test_on_a_thread": ("failed", 9 * MIB),
    "test_sizes[7]": ("passed", 7 * MIB),
    "test_sizes[9]": ("failed", 9 * MIB),
    "test_sizes[10]": ("passed", 10 * MIB),
    "test_fixtures_are_not_charged": ("passed", 5 * MIB),
    "test_freeing_older_memory_makes_no_room": ("failed", 9 * MIB),
    "test_marked_by_a_fixture": ("failed", 2 * MIB),
    "TestClass::test_inherits": ("failed", 3 * MIB),
    "TestClass::test_overrides": ("passed", 3 * MIB),
    "Case::test_within": ("passed", 8 * MIB),
    "Case::test_over": ("failed", 9 * MIB),
    "Case::test_fails": ("failed", 9 * MIB),
    "test_fails": ("failed", 9 * MIB),
    "test_skips": ("skipped", 9 * MIB),
    "test_skipped": ("skipped", None),
    "test_known_excess": ("xfailed", 9 * MIB),
    "test_own_profile": ("passed", 7 * MIB),
    "test_over_inside_own_profile": ("failed", 9 * MIB),
    "test_over_after_a_fixtures_profile": ("failed", 9 * MIB),
    **{f"test_bad[{index}]": ("failed", None) for index in range(7)},
}


def figures(results):
    return {name: (result["outcome"], result["peak"]) for name, result in results.items()}


def line_of(text):
    lines = (HEAD + textwrap.dedent(SUITE)).splitlines()
    return f"test_it.py:{next(i for i, line in enumerate(lines, 1) if text in line)}"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("suite"), SUITE)


def test_each_kind_of_test_gets_its_own_peak_and_outcome(suite):
    output, results = suite
    assert figures(results) == EXPECTED, output
    assert "Highest peaks" not in output


def test_a_failure_names_the_limit_the_peak_the_line_and_the_holders(suite):
    text = suite[1]["test_over_inside_own_profile"]["text"]
    peak = line_of("numpy.empty(5 << 20")
    amounts = r"cpu peaked at 9\.0+ MiB, over the memory limit of 8\.0+ MiB by 1\.0+ MiB"
    assert re.match(rf"{amounts}, at {peak}\n", text), text
    assert re.search(rf"{peak} +5\.0+ MiB\n +test_it.py:3 +4\.0+ MiB", text), text


def test_a_tests_own_failure_comes_first_with_the_excess_beside_it(suite):
    _, results = suite
    for name, own in ("test_fails", "ZeroDivisionError"), ("Case::test_fails", "its own failure"):
        assert own in results[name]["text"]
        assert "over the memory limit" in results[name]["sections"]["tensalloc"]
    assert "tensalloc" not in results["test_over"]["sections"]
    assert "over the memory limit" in results["test_over_after_a_fixtures_profile"]["text"]


def test_a_bad_size_is_an_error_that_xfail_does_not_hide(suite):
    errors = [suite[1][f"test_bad[{index}]"] for index in range(7)]
    causes = "lots", "-1MiB", "not None", "not True", "not -5", "takes one size", "takes one size"
    for error, cause in zip(errors, causes, strict=True):
        assert (error["when"], error["text"][:12]) == ("setup", "memory_limit")
        assert cause in error["text"]


def test_the_results_do_not_depend_on_the_order(tmp_path):
    names = [name for name in reversed(EXPECTED) if "bad" not in name]
    _, results = run_pytest(tmp_path, SUITE, *(f"test_it.py::{name}" for name in names))
    assert list(results) == names
    assert figures(results) == {name: EXPECTED[name] for name in names}


def test_xdist_gives_the_same_results_and_one_summary(suite, tmp_path):
    output, results = run_pytest(tmp_path, SUITE, "-n2")
    assert figures(results) == EXPECTED
    assert re.findall("Memory limits: .*", output) == re.findall("Memory limits: .*", suite[0])
    assert "Memory limits: 7 kept, 14 exceeded." in output


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_the_flag_lists_the_highest_peaks(tmp_path, workers):
    source = """
        @pytest.mark.parametrize("size", range(13))
        def test_size(size): size and mib(size)
    """
    output, results = run_pytest(tmp_path, source, "--tensalloc", workers)
    assert set(outcomes(results).values()) == {"passed"}
    rows = re.findall(r"(\d+)\.0+ MiB  test_it.py::test_size\[(\d+)\]  at test_it.py:3\n", output)
    assert rows == [(str(size), str(size)) for size in range(12, 2, -1)]
    assert "and 2 more" in output
    assert "Not seen" not in output


def test_a_framework_is_seen_if_the_test_itself_imports_it(tmp_path):
    source = """
        @pytest.fixture(autouse=True)
        def mark(request): request.applymarker(pytest.mark.memory_limit("4MiB"))
        def test_it():
            import numpy
            numpy.empty(5 << 20, "uint8")
    """
    _, results = run_pytest(tmp_path, source, head="import pytest")
    assert "over the memory limit" in results["test_it"]["text"]


def test_a_limit_that_cannot_see_the_memory_says_so(tmp_path):
    (tmp_path / "jax.py").touch()
    (tmp_path / "torch.py").touch()  # as a project's mock of it would be
    source = """
        import os
        pytestmark = limit("1MiB")
        kept = []
        def test_nothing(): pass
        def test_objects(): mib(0.5), kept.append(b"x" * (64 << 20))
        def test_child():
            mib(0.5)
            os.waitpid(os.posix_spawnp("sh", ["sh", "-c", ":"], {}), 0)
            os.waitpid(os.fork() or os._exit(0), 0)
        def test_libraries():
            import jax, torch
            mib(0.5)
    """
    output, results = run_pytest(tmp_path, source, "-q", "-Wignore::DeprecationWarning")
    assert set(outcomes(results).values()) == {"passed"}, output
    notes = dict(re.findall(r"Not seen: (.*)\.\n  in test_it.py::(\w+)\n(?!  )", output))
    expected = {
        "any tensor or array, so the limit checked nothing": "test_nothing",
        r"6\d\.\d+ MiB of RSS, which would have exceeded the limit": "test_objects",
        "child processes": "test_child",
        "JAX, which `tensalloc profile` would see": "test_libraries",
        "torch, in which tensalloc could not be installed: .+": "test_libraries",
    }
    for pattern, test in expected.items():
        assert [name for what, name in notes.items() if re.fullmatch(pattern, what)] == [test]


@pytest.mark.parametrize(("command", "sees_malloc"), [("run", False), ("profile", True)])
def test_under_the_command_both_have_their_figures(tmp_path, command, sees_malloc):
    source = """
        kept = mib(30)
        @limit("8MiB")
        def test_over(): mib(9)
        @limit("8MiB")
        def test_malloc(): mib(1), bytearray(10 << 20)
        def test_afterwards(): mib(20)
    """
    launcher = "-m", "tensalloc", command, "--json", "report.json"
    output, results = run_pytest(tmp_path, source, launcher=launcher)
    assert figures(results)["test_over"] == ("failed", 9 * MIB), output
    assert results["test_malloc"]["outcome"] == ("failed" if sees_malloc else "passed")
    cpu = json.loads((tmp_path / "report.json").read_text())["devices"]["cpu"]
    assert {"name": "test_it.py:3", "bytes": 50 * MIB} in cpu["live_at_peak"]
    (row,) = [op for op in cpu["ops"] if op["name"] == "test_it.py:3"]
    assert row["total_bytes"] == 60 * MIB


def test_the_pool_hides_no_reuse_from_a_test_with_memrays_marker(tmp_path):
    source = """
        @limit("100MiB")
        def test_ours(): mib(40).fill(1)
        def test_plain():
            import tensalloc
            assert tensalloc.stats()["reserved_bytes"] >= 40 << 20
        @pytest.mark.limit_memory("1 MB")
        def test_theirs():
            import tensalloc
            assert tensalloc.stats()["reserved_bytes"] < 8 << 20
            mib(2)
    """
    output, results = run_pytest(tmp_path, source, "-omarkers=limit_memory")
    assert set(outcomes(results).values()) == {"passed"}, output
    assert "memray saw tensors only as" in output
