"""Ctrl-C at any moment leaves no scope or profile open. A timer stands in for the key."""

import sys
import textwrap

import pytest

PRELUDE = """\
import random, signal, tensalloc
from tensalloc import _adapters

signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)

def interrupt(action):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
        while True:
            action()
    except KeyboardInterrupt as error:
        return error  # a notebook keeps it too, and with it the frames

region = tensalloc.scope("region")

def block():
    with region:
        pass

def block_that_raises():
    try:
        with region:
            raise KeyError
    except KeyError:
        pass

def new_scope():
    with tensalloc.scope("region"):
        pass

@region
def function():
    pass

@region
def produce():
    yield

def generator():
    list(produce())
"""


@pytest.fixture
def run(python, write):
    def run(source):
        result = python(write("job.py", PRELUDE + textwrap.dedent(source)))
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize(
    "action", ["block", "block_that_raises", "new_scope", "function", "generator"]
)
def test_no_scope_stays_open(run, action):
    if action == "block_that_raises" and sys.version_info < (3, 11):
        pytest.skip("Python 3.10 runs signal handlers between an exception and any __exit__")
    output = run(f"""
        with tensalloc.profile() as profile:
            errors = [interrupt({action}) for _ in range(1000)]
            tensalloc.Buffer(1000, name="last")
        print(profile.to_dict()["devices"]["cpu"]["peak_op"])
    """)
    assert output == "['last']\n"


def test_no_profile_stays_active(run):
    output = run("""
        def record():
            with tensalloc.profile():
                pass

        errors = []
        for _ in range(1000):
            errors.append(interrupt(record))
            assert not any(_adapters.switches())
        record()
        print("done")
    """)
    assert output == "done\n"
