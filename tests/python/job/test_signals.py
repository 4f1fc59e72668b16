"""A job that is stopped still reports, and its own handlers keep working."""

import json
import os
import signal
import time

import pytest

MIB = 2**20

WAITS = """
    import os, select, sys, numpy
    kept = numpy.ones(50 << 17)
    print(os.getpid(), flush=True)
    # Python runs no handler for a signal that comes just before a read that blocks.
    while not select.select([0], [], [], 0.1)[0]: pass
    sys.stdin.readline()
    more = numpy.ones(50 << 17)
"""

COUNTS_SIGNALS = """
    import signal, sys
    number = signal.Signals[sys.argv[1]]
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})
    signal.signal(number, print)
    print("ready", flush=True)
    while signal.sigtimedwait({number}, 60):
        print("one", flush=True)
        if not signal.sigtimedwait({number}, 0.5):
            break
        print("again", flush=True)
"""

either_command = pytest.mark.parametrize("tool", ["run", "profile"])
either_way = pytest.mark.parametrize("send", [os.kill, os.killpg])


def tens_of_mib(path):
    return json.loads(path.read_text())["devices"]["cpu"]["peak_bytes"] // (10 * MIB)


@either_command
@either_way
def test_sigterm_ends_the_job_and_leaves_its_report(start, write, tmp_path, tool, send):
    write("script.py", WAITS)
    job = start(tool, "--json", "report.json", "script.py")
    send(job.pid, signal.SIGTERM)
    assert job.wait(60) == -signal.SIGTERM
    assert tens_of_mib(tmp_path / "report.json") == 5
    assert "cpu: peak 5" in (tmp_path / "errors").read_text()


@either_command
@either_way
def test_sigusr1_reports_and_the_job_goes_on(start, write, wait_until, tmp_path, tool, send):
    write("script.py", WAITS)
    job = start(tool, "--json", "report.json", "script.py")
    send(job.pid, signal.SIGUSR1)
    wait_until(lambda: "The report so far" in (tmp_path / "errors").read_text())
    assert tens_of_mib(tmp_path / "report.json") == 5
    print(file=job.stdin, flush=True)
    assert job.wait(60) == 0
    assert tens_of_mib(tmp_path / "report.json") == 10


def test_sigusr1_may_go_to_the_script_itself(start, write, wait_until, tmp_path):
    write("script.py", WAITS)
    job = start("profile", "script.py")
    os.kill(int(job.first_line), signal.SIGUSR1)
    wait_until(lambda: "The report so far" in (tmp_path / "errors").read_text())
    print(file=job.stdin, flush=True)
    assert job.wait(60) == 0


@either_command
def test_a_programs_own_sigusr1_is_no_request(command, write, tool):
    write(
        "script.py",
        """
        import os, signal, time
        if (child := os.fork()) == 0:
            time.sleep(600)
        os.kill(child, signal.SIGUSR1)
        print(os.wait()[1], flush=True)
        signal.raise_signal(signal.SIGUSR1)
        """,
    )
    result = command(tool, "script.py")
    assert (result.stdout, result.returncode) == (f"{signal.SIGUSR1:d}\n", -signal.SIGUSR1)


@either_command
@pytest.mark.parametrize("send", ["os.kill(os.getpid(), 15)", "signal.raise_signal(15)"])
def test_a_script_gets_no_further_than_its_own_sigterm(command, write, tool, send):
    write("script.py", f"import os, signal, numpy; numpy.ones(1); {send}; os._exit(0)")
    result = command(tool, "script.py")
    assert (result.returncode, result.stderr.count("cpu: peak")) == (-signal.SIGTERM, 1)


@either_command
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_the_scripts_handler_runs(start, write, tmp_path, tool, name):
    handler = f"""
    import signal, sys
    assert signal.getsignal(signal.{name}) is signal.SIG_DFL
    signal.signal(signal.{name}, lambda *_: sys.exit(7))"""
    write("script.py", handler + WAITS)
    job = start(tool, "--json", "report.json", "script.py")
    job.send_signal(signal.Signals[name])
    assert job.wait(60) == 7
    assert tens_of_mib(tmp_path / "report.json") == 5


@either_way
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGRTMIN"])
def test_the_command_gets_each_signal_once(start, write, send, name):
    write("script.py", COUNTS_SIGNALS)
    job = start("profile", "script.py", name)
    send(job.pid, signal.Signals[name])
    assert job.stdout.read() == "one\n"
    assert job.wait(60) == 0


def test_a_job_can_be_stopped_and_continued(start, write):
    write("script.py", WAITS)
    job = start("profile", "script.py")
    for _ in range(5):
        os.killpg(job.pid, signal.SIGSTOP)
        time.sleep(0.2)
        os.killpg(job.pid, signal.SIGCONT)
        time.sleep(0.05)
    print(file=job.stdin, flush=True)
    assert job.wait(60) == 0


def test_a_job_that_outlasts_sigterm_reports_before_sigkill(start, write, wait_until, tmp_path):
    write("script.py", "    import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + WAITS)
    job = start("profile", "--json", "report.json", "script.py")
    job.terminate()
    wait_until((tmp_path / "report.json").exists)
    assert (tens_of_mib(tmp_path / "report.json"), job.poll()) == (5, None)


def test_sigterm_ends_a_script_that_never_gives_up_the_gil(start, write):
    write("script.py", "import ctypes; ctypes.PyDLL(None).system(b'echo ready; read line')")
    job = start("run", "script.py")
    job.terminate()
    assert job.wait(60) == -signal.SIGTERM


def test_a_forked_child_of_run_dies_of_sigterm_without_a_report(command, write):
    write(
        "script.py",
        """
        import multiprocessing, time, numpy
        numpy.ones(1)
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        child.start()
        child.terminate()
        child.join()
        print(child.exitcode)
        """,
    )
    result = command("run", "script.py")
    assert (result.stdout, result.stderr.count("cpu: peak")) == ("-15\n", 1)


def test_sigkill_takes_the_command_too_and_leaves_the_trace(start, write, wait_until, command):
    script = write("script.py", WAITS)
    job = start("profile", "--trace", "job.trace", "script.py")
    wait_until((script.parent / "job.trace.job/measurements.json").exists)
    job.kill()
    assert job.stdout.read() == ""  # it ends when no process has the pipe any more
    assert "cpu: peak 5" in command("report", "job.trace").stdout


def test_what_the_command_sends_to_its_parent_does_not_come_back(python, write):
    write("script.py", "import os\nfor n in 10, 12: os.kill(os.getppid(), n)\ninput()")
    write(
        "starter.py",
        """
        import signal, subprocess, sys
        signal.signal(signal.SIGUSR2, lambda *_: print(file=job.stdin, flush=True))
        command = [sys.executable, "-m", "tensalloc", "profile", "script.py"]
        job = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
        print(job.wait())
        """,
    )
    result = python("starter.py")
    assert (result.stdout, result.stderr.count("The report so far")) == ("0\n", 1)
