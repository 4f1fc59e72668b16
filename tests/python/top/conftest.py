import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

# Runs each line of its input, and then answers with an empty one.
OBEYING = """
import ctypes, os, pathlib, sys, tensalloc
from tensalloc import _native
library = ctypes.CDLL(str(pathlib.Path(tensalloc.__file__).with_name("libtensalloc.so.0")))
library.ta_alloc.restype = ctypes.c_void_p
allocator = ctypes.c_void_p(_native.allocator_address())
def allocate(name, size):
    with tensalloc.scope(name):
        return library.ta_alloc(allocator, ctypes.c_size_t(size), None)
def free(address):
    library.ta_free(allocator, ctypes.c_void_p(address))
def leak(name, size, steps):
    for _ in range(steps):
        allocate(name, size)
        profile.step()
def churn(count):
    for _ in range(count):
        free(allocate("churn", 64))
def start_worker(size):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        allocate("worker", size)
        os.write(writing, b"!")
        import signal; signal.pause()
    os.read(reading, 1)
    return pid
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Writer:
    """A process that writes a trace, and does what it is told."""

    def __init__(self, arguments, folder, variables):
        self.process = subprocess.Popen(
            [sys.executable, *arguments, "obeying.py"],
            cwd=folder,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def do(self, line):
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"
        return self

    def kill(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()


@pytest.fixture
def launch(tmp_path):
    """Starts a Writer. The arguments are Python's, before the script."""
    (tmp_path / "obeying.py").write_text(OBEYING)
    with contextlib.ExitStack() as stack:

        def launch(*arguments, **variables):
            writer = Writer(arguments, tmp_path, variables)
            stack.callback(writer.kill)
            return writer.do("pass")

        yield launch


@pytest.fixture
def service(launch):
    """Starts a Writer whose `profile` writes run.trace."""

    def service(options="", **variables):
        begin = f"profile = tensalloc.profile(trace='run.trace', {options}).__enter__()"
        return launch(**variables).do(begin)

    return service


@pytest.fixture
def eventually():
    """Returns the first result of a function that is true."""

    def eventually(function, describe=lambda: ""):
        deadline = time.monotonic() + 60
        while not (result := function()):
            assert time.monotonic() < deadline, describe()
            time.sleep(0.01)
        return result

    return eventually
