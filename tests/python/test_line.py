"""The user's source line, which adapters put on their scopes."""

import argparse
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tensalloc import _native

# ctypes lets go of the GIL for the call, as a framework does for an op.
line_without_gil = ctypes.CFUNCTYPE(ctypes.c_char_p)(_native.user_line_address())


def function_in(path, blank_lines=0):
    return eval(compile("\n" * blank_lines + "lambda ask: ask()", path, "eval"))


def line_here():
    return f"test_line.py:{sys._getframe(1).f_lineno}"


def test_each_place_has_its_line_every_time():
    for _ in range(3):
        assert line_without_gil().decode().endswith(line_here())
        assert _native.user_line().endswith(line_here())


@pytest.mark.parametrize(
    "path", ["/env/site-packages/a/b.py", "/usr/lib/dist-packages/a.py", ctypes.__file__]
)
def test_a_librarys_work_belongs_to_the_line_that_called_it(path):
    library = function_in(path)
    for _ in range(2):
        assert library(_native.user_line).endswith(line_here())
        assert library(_native.user_line).endswith(line_here())


def test_the_longest_mark_decides_whose_a_file_is():
    function = function_in("/marked/site-packages/own/main.py")
    _native.mark_files("/marked/site-packages/own/", True)
    _native.mark_files("/marked/", False)
    assert function(_native.user_line) == "main.py:1"


def test_names_are_relative_to_the_scripts_folder(monkeypatch):
    monkeypatch.syspath_prepend("/project")
    assert function_in("/project/models/net.py")(_native.user_line) == "models/net.py:1"
    assert function_in("/project2/models/net.py")(_native.user_line) == "net.py:1"
    assert function_in("/project/\udcff.py")(_native.user_line) == "\\udcff.py:1"


def test_code_at_a_dead_codes_address_has_its_own_line():
    lines = [function_in("cell", count)(_native.user_line) for count in range(50)]
    assert lines == [f"cell:{count + 1}" for count in range(50)]


def test_a_thread_that_runs_none_of_the_users_code_has_no_line():
    with ThreadPoolExecutor(1) as pool:
        assert [pool.submit(line_without_gil).result() for _ in range(2)] == [None, None]


def test_a_place_is_renamed_when_the_scripts_folder_changes(monkeypatch):
    function = function_in("/project/models/net.py")
    lines = []
    for folder in "/project", "/project/models":
        monkeypatch.setattr(sys, "path", [folder])
        _native.note_script_folder()
        lines.append(function(line_without_gil))
    assert lines == [b"models/net.py:1", b"net.py:1"]


@pytest.mark.parametrize("name", ["é.py", "注意.py", "🧠.py"])
def test_a_name_may_have_characters_of_any_width(name):
    assert function_in(f"/{name}/{name}")(line_without_gil).decode() == f"{name}:1"


def test_code_that_differs_only_in_its_table_or_its_file_has_its_own_line():
    for count in range(300):
        names = {}
        exec(compile("def f(ask):" + "\n" * (count + 1) + " return ask()", "cell", "exec"), names)
        assert names["f"](line_without_gil).decode() == f"cell:{count + 2}"
        assert function_in(f"cell{count}")(line_without_gil).decode() == f"cell{count}:1"


def test_the_code_of_a_file_names_class_is_never_run():
    class Name(str):
        def __hash__(self):
            raise AssertionError

    function = function_in("cell")
    function.__code__ = function.__code__.replace(co_filename=Name("odd.py"))
    assert function(line_without_gil) == b"odd.py:1"


def test_lines_equal_the_interpreters_throughout_a_real_program():
    source = Path(argparse.__file__).read_text()
    source += "\nparser = ArgumentParser(); parser.add_argument('-x'); parser.format_help()"
    code = compile(source, "sample.py", "exec")
    pairs = set()

    def compare(frame, event, function):
        if event == "c_call" and frame.f_code.co_filename == "sample.py":
            pairs.add((ask_from_library(line_without_gil).decode(), f"sample.py:{frame.f_lineno}"))

    compare.__code__ = compare.__code__.replace(co_filename="/env/site-packages/tool.py")
    ask_from_library = function_in("/env/site-packages/tool.py")
    sys.setprofile(compare)
    try:
        exec(code, {"__name__": "sample"})
    finally:
        sys.setprofile(None)
    assert len(pairs) > 50
    assert [(ours, theirs) for ours, theirs in pairs if ours != theirs] == []


def test_a_layout_that_is_wrong_gives_no_line_and_says_so(python):
    other_version = 0x030D00F0 if sys.version_info < (3, 11) else 0x030A00F0
    result = python(
        "-c",
        f"import sys; sys.hexversion = {other_version}; import tensalloc\n"
        "with tensalloc.profile(): print(tensalloc._native.user_line())",
    )
    assert (result.returncode, result.stdout) == (0, "None\n")
    assert "cannot read this Python's frames" in result.stderr


LAYOUTS = 10, 11, 12, 13, 14  # the minor versions in stack.c's table


@pytest.mark.parametrize("minor", LAYOUTS)
def test_each_other_versions_layout_is_refused_and_only_the_labels_are_lost(python, write, minor):
    """The layout is chosen by sys.hexversion, so this is a Python whose layout has changed."""
    if minor == max(first for first in LAYOUTS if first <= sys.version_info.minor):
        pytest.skip("this layout is the right one")
    source = f"""
        import sys, numpy
        sys.hexversion = 0x03{minor:02x}00F0
        import tensalloc

        tensalloc.install("numpy")
        with tensalloc.profile() as profile:
            arrays = numpy.empty(1000, "u1"), numpy.empty(3000, "u1")
        print(profile.to_dict()["devices"]["cpu"]["live_at_peak"])
        print(tensalloc._native.watch_modules(lambda module: None))
    """
    result = python(write("job.py", source))
    assert result.stdout == "[{'name': 'numpy', 'bytes': 4000}]\nNone\n"
    assert result.stderr.count("tensalloc: ") == 1
    assert "no line or PyTorch module will be named, and NumPy's arrays" in result.stderr
