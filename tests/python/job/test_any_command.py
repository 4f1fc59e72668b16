"""A command under `tensalloc profile` or `run` gets and gives what it would without."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

MIB = 2**20

NATIVE = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    int main(int count, char **arguments) {
        char *buffer = malloc(40 << 20);
        memset(buffer, count, 40 << 20);
        printf("%s %d\\n", arguments[count - 1], buffer[12345]);
        free(buffer);
        return 3;
    }
"""

DESCRIBE_ITSELF = """
    import os, signal, sys
    print(sys.argv, sys.path, sys.stdin.read(), sorted(globals()), __name__, sys.flags)
    print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), os.listdir("/proc/self/fd")[:3])
    print("to standard error", file=sys.stderr)
"""


@pytest.mark.parametrize("target", ["app/main.py", "app", "-m app.main", "-- app/main.py"])
def test_python_code_sees_the_same_world(python, command, write, target):
    write("app/main.py", DESCRIBE_ITSELF)
    write("app/__main__.py", DESCRIBE_ITSELF)
    arguments = *target.split(), "--", "--json", "x", "-m", "", "a b"
    expected, actual = python(*arguments), command("profile", *arguments)
    assert (actual.returncode, actual.stdout) == (0, expected.stdout)
    assert actual.stderr.startswith(expected.stderr)


@pytest.mark.parametrize("options", ["-X dev -m", "-Om", "-W error -m"])
def test_the_interpreters_options_are_passed_on(python, write, options):
    write("script.py", "import sys; print(sys.flags, sys.warnoptions)")
    expected = python(*options.split(), "script")
    assert python(*options.split(), "tensalloc", "profile", "script.py").stdout == expected.stdout


def test_a_native_program_is_charged_for_its_buffers(profiled, compile_c):
    result, report = profiled(str(compile_c(NATIVE)), "a b", status=3)
    assert result.stdout == "a b 2\n"
    cpu = report["devices"]["cpu"]
    assert cpu["peak_bytes"] == 40 * MIB
    assert [row["name"] for row in cpu["live_at_peak_by"]["source"]] == ["malloc"]
    assert [row["name"] for row in cpu["live_at_peak"]] == ["program"]


def test_a_shell_line(profiled, compile_c):
    compile_c(NATIVE)
    result, report = profiled("./program $((1 + 2)) | tr 3 x; cat; exit 5", status=5)
    assert result.stdout == "x 2\nstandard input"
    worst = report["job"]["processes"][0]
    assert (worst["command"], worst["peak_bytes"]) == ("./program 3", 40 * MIB)
    assert result.stderr.count("This report explains") == 1  # the shell and `tr` are too small


@pytest.mark.parametrize("tool", ["run", "profile"])
def test_a_console_script_is_found_in_the_path(command, write, tmp_path, tool):
    source = f"#!{sys.executable}\nimport numpy\nkept = numpy.ones(1 << 20)\nprint('ran')"
    write("bin/train", source).chmod(0o755)
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    result = command(tool, "--json", "report.json", "train", PATH=path)
    assert (result.returncode, result.stdout) == (0, "ran\n")
    report = json.loads((tmp_path / "report.json").read_text())
    assert 8 * MIB <= report["devices"]["cpu"]["peak_bytes"] < 9 * MIB


def test_run_serves_no_malloc_and_follows_no_child_unless_asked(command, write, tmp_path):
    write("child.py", "import numpy; kept = bytearray(30 << 20), numpy.ones(20 << 17)")

    def peak(*options):
        command("run", "--json", "out.json", *options, f"{sys.executable} child.py; true")
        devices = json.loads((tmp_path / "out.json").read_text())["devices"]
        return devices.get("cpu", {"peak_bytes": 0})["peak_bytes"] // (10 * MIB)

    assert [peak(), peak("--children"), peak("--children", "--malloc")] == [0, 2, 5]


def test_no_profile_leaves_no_supervisor(command, write):
    write("script.py", "import os, tensalloc; print(os.getppid(), tensalloc.stats()['live_bytes'])")
    write("big.py", "kept = bytearray(30 << 20); import script")
    result = command("profile", "--no-profile", "big.py")
    parent, live = map(int, result.stdout.split())
    assert (parent, live // (10 * MIB), result.stderr) == (os.getpid(), 3, "")


@pytest.mark.parametrize("name", ["SEGV", "KILL", "INT", "PIPE"])
def test_death_by_a_signal_is_passed_on(profiled, name):
    profiled("sh", "-c", f"ulimit -c 0; kill -{name} $$", status=-signal.Signals[f"SIG{name}"])


def test_a_native_program_inherits_no_setting_of_pythons(tmp_path):
    line = "grep '^Sig[BI]' /proc/self/status; echo $LC_CTYPE; ls /proc/self/fd"
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}

    def output(*prefix):
        arguments = *prefix, "env", "-u", "LD_PRELOAD", "sh", "-c", line
        return subprocess.run(arguments, env=bare, capture_output=True, check=True).stdout

    assert output(sys.executable, "-m", "tensalloc", "profile") == output()


def test_the_users_sitecustomize_still_runs(profiled, write, tmp_path):
    write("site/sitecustomize.py", "greeting = 'hello'")
    write("script.py", "import sitecustomize; print(sitecustomize.greeting)")
    path = f"{tmp_path / 'site'}:{os.environ.get('PYTHONPATH', '')}"
    assert profiled("script.py", PYTHONPATH=path)[0].stdout == "hello\n"


@pytest.mark.parametrize(("chosen", "used"), [({}, "system"), ({"ARROW": "mimalloc"}, "mimalloc")])
def test_arrows_pool_is_chosen_unless_the_user_has(profiled, chosen, used):
    variables = {f"{name}_DEFAULT_MEMORY_POOL": value for name, value in chosen.items()}
    assert profiled("printenv", "ARROW_DEFAULT_MEMORY_POOL", **variables)[0].stdout == f"{used}\n"


def test_a_static_program_runs_with_one_line_of_warning(profiled, compile_c):
    program = str(compile_c(NATIVE, "-static"))
    result, report = profiled(program, "x", status=3)
    assert result.stdout == "x 2\n"
    notices = [line for line in result.stderr.splitlines() if line.startswith("tensalloc:")]
    assert notices == [f"tensalloc: cannot follow {program!r}: it is statically linked"]
    assert not report["verdict"]["nothing_grows"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_setuid_program_runs_with_one_line_of_warning(profiled, tmp_path):
    program = shutil.copy(shutil.which("echo"), tmp_path)
    os.chown(program, 65534, -1)
    os.chmod(program, 0o4755)
    result, _ = profiled(program, "ran")
    assert result.stdout == "ran\n"
    assert result.stderr.startswith(f"tensalloc: cannot follow {program!r}: it is setuid\n")
    assert "ld.so" not in result.stderr


def test_a_program_built_with_address_sanitizer_runs(profiled, compile_c):
    result, _ = profiled(str(compile_c(NATIVE, "-fsanitize=address")), "x", status=3)
    assert result.stdout == "x 2\n"


@pytest.mark.parametrize("name", ["absent", "absent.py", "my absent.py", "./absent"])
def test_a_name_that_is_nothing_is_refused(command, name):
    result = command("profile", name)
    assert result.returncode == 2
    assert f"cannot open {name!r}: no such file or command" in result.stderr


def test_a_program_that_cannot_start_has_a_shells_status(command, write):
    write("broken", "#!/absent/interpreter\n").chmod(0o755)
    result = command("profile", "./broken")
    assert result.returncode == 127
    assert "cannot run './broken'" in result.stderr


def test_the_command_can_run_inside_a_job(profiled, write, tmp_path):
    write("script.py", "import numpy; kept = numpy.ones(1 << 20); print('ran')")
    for inner in "run", "profile":
        result, _ = profiled(
            f"{sys.executable} -m tensalloc {inner} --json {inner} script.py; true"
        )
        assert result.stdout == "ran\n"
        cpu = json.loads((tmp_path / inner).read_text())["devices"]["cpu"]
        assert 8 << 20 <= cpu["peak_bytes"] < 10 << 20


def test_a_process_may_begin_a_profile_of_its_own(profiled, write):
    write(
        "script.py",
        """
        import numpy, tensalloc
        with tensalloc.profile() as own:
            numpy.ones(1 << 20)
        print(own.to_dict()["devices"]["cpu"]["peak_bytes"] >> 23)
        """,
    )
    result, report = profiled("script.py")
    assert result.stdout == "1\n"
    assert report["unseen"][0].endswith("once it began a profile of its own")
    assert not report["verdict"]["nothing_grows"]


def test_nothing_is_left_behind(profiled, tmp_path):
    (tmp_path / "temporary").mkdir()
    profiled(sys.executable, "-c", "bytearray(1 << 20)", TMPDIR=str(tmp_path / "temporary"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["report.json", "temporary"]


def test_a_list_that_grows_with_each_batch_is_a_leak(profiled, write):
    write(
        "script.py",
        """
        import numpy
        predictions = []
        for _ in range(300):
            batch = numpy.zeros(20_000, int)
            predictions.extend(batch.tolist())
        """,
    )
    result, report = profiled("script.py")
    [leak] = report["devices"]["cpu"]["leaks"]
    assert leak["line"] == "script.py:6"
    assert leak["bytes_per_step"] == pytest.approx(160_000, rel=0.25)
    assert "may also be data that was still loading" in result.stderr


def test_a_trace_that_is_kept_has_its_times(profiled, command, write, tmp_path):
    write("script.py", "import numpy, time; numpy.ones(9); time.sleep(0.5); numpy.ones(9)")
    profiled("--trace", "job.trace", "script.py")
    assert command("report", "--perfetto", "events.json", "job.trace").returncode == 0
    events = json.loads((tmp_path / "events.json").read_text())["traceEvents"]
    assert max(event.get("ts", 0) for event in events) > 500_000
