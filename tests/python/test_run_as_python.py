"""`tensalloc run` and `python` run the same program, and must not differ."""

import py_compile
import signal
import zipfile

import pytest

from tensalloc._adapters import FRAMEWORKS

NO_FRAMEWORK = f"tensalloc: the script imported no supported framework ({', '.join(FRAMEWORKS)})\n"

DESCRIBE_ITSELF = """
    import sys
    print(sys.argv, sys.path, sys.stdin.read(), sorted(globals()))
    print(__name__, __file__, __package__, __doc__, __spec__ and __spec__.name)
    print(type(__loader__), type(__builtins__), vars(sys.modules["__main__"]) is globals())
"""


@pytest.fixture
def run_both(python):
    def run_both(*arguments):
        expected = python(*arguments)
        actual = python("-m", "tensalloc", "run", *arguments)
        assert actual.stdout == expected.stdout
        assert actual.stderr == expected.stderr + NO_FRAMEWORK
        assert actual.returncode == expected.returncode
        return actual

    return run_both


@pytest.mark.parametrize(
    "target",
    [
        "app/main.py",
        "./app/main.py",
        "-- app/main.py",
        "link.py",
        "main.pyc",
        "app",
        "app.zip",
        "-m app.main",
        "-m app",
    ],
)
def test_the_script_sees_the_same_world(run_both, write, tmp_path, target):
    script = write("app/main.py", DESCRIBE_ITSELF)
    write("app/__main__.py", DESCRIBE_ITSELF)
    (tmp_path / "link.py").symlink_to(script)
    py_compile.compile(script, tmp_path / "main.pyc")
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(script, "__main__.py")

    result = run_both(*target.split(), "--", "--json", "x", "-m", "--help", "", "a b")
    assert result.returncode == 0


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a reason')", 1),
        ("def f():\n    1 / 0\nf()", 1),
        ("try:\n    1 / 0\nexcept Exception as e:\n    raise KeyError from e", 1),
        ("def broken(:", 1),
        ("import sys\nsys.excepthook = lambda k, e, t: print(t.tb_lineno)\n1 / 0", 1),
        ("import signal\nsignal.raise_signal(signal.SIGINT)", -signal.SIGINT),
        ("import io, sys\nsys.stdout.close()\nsys.stderr = io.StringIO()", 0),
    ],
)
@pytest.mark.parametrize("target", ["script.py", "-m script"])
def test_it_ends_the_same_way(run_both, write, source, status, target):
    write("script.py", source + "\n")
    assert run_both(*target.split()).returncode == status


def test_a_missing_module(python, command):
    expected, actual = python("-m", "absent"), command("run", "-m", "absent")
    assert actual.returncode == expected.returncode == 1
    assert actual.stderr.startswith(expected.stderr)


def test_the_frames_that_prepare_the_script_are_not_under_it(command, write):
    """TensorFlow pays for each of them in every eager op."""
    write(
        "script.py",
        """
        import inspect
        print(*(frame.function for frame in inspect.stack() if "_command" in frame.filename))
        """,
    )
    assert command("run", "script.py").stdout == "_call_as_python main\n"


def test_modules_that_only_reports_and_other_commands_need_are_not_loaded(command, python, write):
    """Together they would add 8 MiB to every job."""
    write("script.py", "import sys; print(*sys.modules)")
    loaded = set(command("run", "script.py").stdout.split())
    added = loaded - set(python("script.py").stdout.split())
    assert "tensalloc" in added
    assert not added & {"decimal", "email", "hashlib", "html", "json", "shutil", "subprocess"}


def test_the_source_encoding_is_honoured(run_both, tmp_path):
    (tmp_path / "script.py").write_bytes(b"# coding: latin-1\nprint(ord('\xe9'))\n")
    assert run_both("script.py").stdout == "233\n"


def test_threads_and_exit_handlers_come_before_the_report(run_both, write):
    write(
        "script.py",
        """
        import atexit, sys, threading
        def outlive_main():
            threading.main_thread().join()
            print("thread", sys.modules["__main__"].__name__, file=sys.stderr)
        threading.Thread(target=outlive_main).start()
        atexit.register(lambda: print("handler", file=sys.stderr))
        """,
    )
    assert run_both("script.py").stderr.startswith("thread __main__\nhandler\n")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("target", ["script.py", "-m script"])
def test_multiprocessing_finds_the_scripts_functions(run_both, write, method, target):
    write(
        "script.py",
        """
        import multiprocessing, sys
        def square(x):
            return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(square, [2, 3]))
        """,
    )
    assert run_both(*target.split(), method).stdout == "[4, 9]\n"


def test_the_report_stays_out_of_a_file_that_took_the_place_of_standard_error(
    python, write, tmp_path
):
    source = """
        import os, numpy
        os.close(2)
        data = open("data", "w")
        print(data.fileno(), file=data, flush=True)
        kept = numpy.ones(10)
    """
    python("-m", "tensalloc", "run", "--guard", write("script.py", source))
    assert (tmp_path / "data").read_text() == "2\n"
