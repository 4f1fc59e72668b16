"""The NumPy adapter. An install cannot be undone, so each script has its own process."""

import json

import pytest

PREAMBLE = """\
import numpy as np, tensalloc
def live(): return tensalloc.stats()["live_bytes"]
def on_tensalloc(make=lambda: np.ones(1 << 17)):
    before = live()
    array = make()
    return live() - before >= array.nbytes
"""


@pytest.fixture
def run(python, write):
    def run(source):
        script = write("script.py", source)
        script.write_text(PREAMBLE + script.read_text())
        result = python(script, CXX="absent", CC="absent", OPENBLAS_NUM_THREADS="1")
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_every_thread_and_context_is_served_even_an_older_one(run):
    output = run("""
        import asyncio, contextvars, multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        older = ThreadPoolExecutor(1)
        print(older.submit(on_tensalloc).result())
        tensalloc.install("numpy")
        tensalloc.install("numpy")
        print(
            on_tensalloc(),
            older.submit(on_tensalloc).result(),
            ThreadPoolExecutor(1).submit(on_tensalloc).result(),
            contextvars.Context().run(on_tensalloc),
            asyncio.run(asyncio.to_thread(on_tensalloc)),
        )
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(on_tensalloc), np._core.multiarray.get_handler_name())
    """)
    assert output == "False\nTrue True True True True\nTrue tensalloc\n"


def test_older_arrays_are_resized_and_freed_by_their_own_allocator(run):
    output = run("""
        import ctypes
        class Mallinfo(ctypes.Structure):
            _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t),
                        ("after", ctypes.c_size_t * 5)]
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Mallinfo
        older = np.arange(5_000_000)
        tensalloc.install("numpy")
        older.resize(10_000_000, refcheck=False)
        print(older[4_999_999], live() < 1 << 20)
        before = mallinfo().mapped
        del older
        print(before - mallinfo().mapped >= 80_000_000)
    """)
    assert output == "4999999 True\nTrue\n"


def test_zeros_stay_untouched_realloc_keeps_contents_and_exhaustion_is_survived(run):
    output = run("""
        def resident(): return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
        tensalloc.install("numpy")
        for size in 0, 10, 1 << 20, 40 << 20:
            np.full(size, 255, np.uint8)
            assert not np.zeros(size, np.uint8).any()
        before = resident()
        zeros = np.zeros(1 << 30, np.uint8)
        print(live() >= 1 << 30, resident() - before < 16 << 10)
        del zeros

        before = live()
        array = np.arange(1000)
        for size in 1 << 20, 500, 0:
            array.resize(size, refcheck=False)
            assert (array[:500] == np.arange(min(size, 500))).all()
        print(np.fromiter(range(100_000), int).sum())
        print(np.fromstring("1 " * 100_000, sep=" ").sum())  # reallocates without the GIL
        for make in np.empty, np.zeros, lambda size: array.resize(size, refcheck=False):
            try:
                make(1 << 50)
            except MemoryError:
                print("refused")
        del array
        print(live() - before)
    """)
    assert output.split() == ["True", "True", "4999950000", "100000.0", *["refused"] * 3, "0"]


def test_small_buffers_are_reused_clean_and_never_show_in_figures(run):
    output = run("""
        tensalloc.install("numpy")
        for size in range(1100):
            arrays = [np.full(size, 255, np.uint8) for _ in range(9)]
            assert len({array.ctypes.data for array in arrays}) == 9
            del arrays
            assert not np.zeros(size, np.uint8).any()
        print(live())
        np.empty(10)
        with tensalloc.profile() as profile:
            np.empty(10), np.empty(10)
        print(profile.to_dict()["devices"]["cpu"]["live_at_peak"])
    """)
    assert output == "0\n[{'name': 'script.py:17', 'bytes': 160}]\n"


def test_a_log_has_every_small_array(python, tmp_path):
    source = "import numpy, tensalloc; tensalloc.install('numpy'); numpy.empty(3); numpy.empty(3)"
    python("-c", source, TENSALLOC_LOG="log")
    events = [line.split("\t")[1:4:2] for line in (tmp_path / "log").read_text().splitlines()]
    assert events[:4] == [["allocate", "24"], ["free", "24"]] * 2


def test_arrays_are_charged_to_the_users_line(run):
    output = run("""\
        import json
        from concurrent.futures import ThreadPoolExecutor
        tensalloc.install("numpy")
        with tensalloc.profile() as profile, tensalloc.scope("all"):
            a = np.empty(100_000)
            b = np.zeros(200_000)
            c = a > a
            d = ThreadPoolExecutor(1).submit(lambda: np.empty(300_000)).result()
            e = ThreadPoolExecutor(1).submit(np.empty, 400_000).result()
            f = np.fromstring("1 " * 1000, sep=" ")
            g = np.empty(500_000)
        print(json.dumps(profile.to_dict()["devices"]["cpu"]))
    """)
    report = json.loads(output)
    assert {row["name"]: row["bytes"] for row in report["live_at_peak"]} == {
        "script.py:11": 800_000,
        "script.py:12": 1_600_000,
        "script.py:13": 100_000,
        "script.py:14": 2_400_000,
        "numpy": 3_200_000,  # no frame on that thread is the user's
        "script.py:16": 8000,
        "script.py:17": 4_000_000,
    }
    assert report["peak_op"] == ["all", "script.py:17"]


@pytest.mark.parametrize(
    ("variables", "first", "expected"),
    [
        ({}, "", "off"),
        ({"NUMPY_MADVISE_HUGEPAGE": "1"}, "", "on"),
        ({"TENSALLOC_HUGE_PAGES": "on"}, "", "on"),
        ({}, "tensalloc.configure(huge_pages='dense')", "dense"),
    ],
)
def test_numpys_switch_for_huge_pages_holds_unless_ours_is_set(python, variables, first, expected):
    lines = "import tensalloc", first, "tensalloc.install('numpy')", "print(tensalloc.configure())"
    result = python("-c", "\n".join(lines), **{"NUMPY_MADVISE_HUGEPAGE": "0", **variables})
    assert f"'huge_pages': '{expected}'" in result.stdout


def test_a_growing_array_is_never_there_twice(run):
    output = run("""
        tensalloc.install("numpy")
        with tensalloc.profile() as profile:
            table = np.zeros((300, 256), "f4")
            for row in range(300, 10_000):
                table.resize((row + 1, 256), refcheck=False)
                table[row] = row
        assert (table[300:, 7] == np.arange(300, 10_000)).all()
        print(profile.to_dict()["devices"]["cpu"]["peak_bytes"] - table.nbytes)
    """)
    assert 0 <= int(output) < 1024
