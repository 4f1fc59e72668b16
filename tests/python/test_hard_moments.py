"""Labels are found without the GIL, and at any moment. Each test has a process and a time limit."""

import subprocess
import textwrap
from pathlib import Path

import pytest

PRELUDE = """\
import ctypes, sys, threading
from tensalloc import _native
with_gil, without_gil = ctypes.PyDLL(sys.argv[1]), ctypes.CDLL(sys.argv[1])
find_line = ctypes.c_void_p(_native.user_line_address())
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("moments") / "hard_moments.so"
    source = Path(__file__).with_name("hard_moments.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    return path


@pytest.fixture
def run(python, write, library):
    def run(source, **variables):
        result = python(write("job.py", PRELUDE + textwrap.dedent(source)), library, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run


def test_a_new_line_and_a_new_module_are_named_while_another_thread_holds_the_gil(run):
    assert run("""\
        class Module:
            def __init__(self, **children): self._modules = children
            def __call__(self, function, *arguments): return function(*arguments)

        ask = without_gil.ask_while_gil_is_held
        ask.restype = ctypes.c_char_p
        with_gil.hold_gil_until_answered.restype = ctypes.c_bool
        find_module = ctypes.c_void_p(_native.watch_modules(Module.__call__))
        layer = Module()

        for finder in find_line, find_module:
            thread = threading.Thread(
                target=lambda: print(Module(layer=layer)(layer, ask, finder).decode())
            )
            thread.start()
            while not with_gil.hold_gil_until_answered():
                pass
            thread.join()
    """) == ["job.py:7", "Module.layer"]


def test_a_line_is_found_inside_pythons_own_allocations_without_making_one(run):
    answers, *faults = run('''\
        SOURCE = """
        class Thing:
            def __init__(self, *values, **named):
                self.get = lambda: values  # the cell is made before the frame is complete
            def __del__(self):
                [self.get()]
        def produce(count):
            try:
                yield from (Thing(number, key=count) for number in range(count))
            finally:
                {count: count}
        async def wait():
            return list(produce(20))
        try:
            wait().send(None)
        except StopIteration:
            next(produce(3))
        """
        start = b"job.py:"
        with_gil.ask_in_every_allocation(find_line, start)
        for number in range(100):
            exec(compile("\\n" * number + SOURCE, "job.py", "exec"), {})
        with_gil.stop_asking()
        for name in "answers", "wrong_answers", "nested_allocations":
            print(ctypes.c_long.in_dll(with_gil, name).value)
    ''')
    assert int(answers) > 10_000
    assert faults == ["0", "0"]


# Most of these threads are off the CPU at any moment, each stopped somewhere inside a search.
DAEMON_THREADS = """\
class Module:
    def __call__(self, finder):
        start.wait()
        without_gil.ask_forever(finder)

find_module = ctypes.c_void_p(_native.watch_modules(Module.__call__))
start = threading.Barrier(17)
for finder in [find_line, find_module] * 8:
    threading.Thread(target=Module(), args=[finder], daemon=True).start()
start.wait()
while ctypes.c_int.in_dll(with_gil, "askers").value < 16:
    pass
"""


def test_daemon_threads_do_not_read_what_finalising_frees(run):
    for _ in range(5):
        # Python's debug allocator overwrites what is freed, so that a late read crashes.
        assert run(DAEMON_THREADS + "print('done')", PYTHONMALLOC="debug") == ["done"]


def test_a_forked_child_does_not_wait_at_exit_for_its_parents_threads(run):
    fork = "import os\nif os.fork(): print(os.wait()[1])"
    assert run(DAEMON_THREADS + fork) == ["0"]


def test_the_last_exit_handler_has_its_line_and_other_threads_have_none_by_then(python, write):
    source = """\
        import atexit, queue, threading
        requests, answers = queue.Queue(), queue.Queue()

        @atexit.register  # before tensalloc's handler, so it runs after that one
        def last():
            requests.put(_native.user_line)
            print(_native.user_line(), answers.get())

        from tensalloc import _native
        threading.Thread(target=lambda: answers.put(requests.get()()), daemon=True).start()
    """
    assert python(write("job.py", source)).stdout == "job.py:7 None\n"
