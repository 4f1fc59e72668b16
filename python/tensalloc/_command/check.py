"""`tensalloc check`: what this installation can do and, with --gpu, proof on the hardware."""

import argparse
import collections
import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal, NamedTuple

from tensalloc import __version__, _adapters, _native, _shim, configure
from tensalloc._check import EXIT_NOT_RUN

_PROGRAM = str(Path(__file__).parent.parent / "tensalloc-check")
_TIME_LIMIT_SECONDS = 290
_HUGE_PAGE_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
_LARGEST_HUGE_PAGE = 32 << 20  # the pool does not use larger ones

_DRIVER_CHECKS = {
    "conformance": "sizes, alignments, refusals and counts of each allocator",
    "streams": "no reuse before delayed work on any stream is over",
    "threads": "one allocator shared by four threads",
    "pinned": "no reuse of host memory before its copy is over",
    "capture": "a graph that allocates",
    "exhaustion": "a full device, then recovery and a trim",
    "peers": "a buffer read from another device",
}

# Each is a module of tensalloc._check, whose name starts with its framework's.
_FRAMEWORK_CHECKS = {
    "torch_training": "the same losses as on PyTorch's allocator, and figures by op",
    "torch_features": "statistics, exhaustion, record_stream, a graph, cuDNN's search",
    "cupy_arrays": "arrays on two streams, a profile, exhaustion",
}


class _Outcome(NamedTuple):
    verdict: Literal["passed", "FAILED", "not run"]
    detail: str


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="tensalloc check", description="Say what this installation can do.", allow_abbrev=False
    )
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="prove the GPU allocators here, in under five minutes; fills the first device briefly",
    )
    options = parser.parse_args(arguments)
    try:
        _native.get_options()  # refuses a bad TENSALLOC_* variable
    except ValueError as error:
        parser.error(str(error))

    deadline = time.monotonic() + _TIME_LIMIT_SECONDS
    devices = _run([_PROGRAM, "devices"], deadline)
    if options.gpu and devices.verdict != "passed":
        raise SystemExit(f"tensalloc: {devices.detail}")
    _describe(devices)
    if options.gpu:
        _prove(deadline)


def _describe(devices: _Outcome) -> None:
    rows = [("tensalloc", f"{__version__}, on Python {platform.python_version()}")]
    rows += [("NUMA", line) for line in _numa_lines()]
    rows.append(("pages", _describe_pages(_HUGE_PAGE_SETTINGS)))
    if devices.verdict == "passed":
        rows += [("GPU", line) for line in devices.detail.splitlines()]
    else:
        rows.append(("GPU", devices.detail))
    rows += [(name, _version_of(name) or "not installed") for name in _adapters.FRAMEWORKS]
    try:
        rows.append(("C++", " ".join(_shim.find_compiler("torch"))))
    except RuntimeError as error:
        rows.append(("C++", f"none: {error}"))
    for name, text in rows:
        print(f"{name:10} {text}", flush=True)


def _numa_lines() -> list[str]:
    lines = []
    try:
        lines += _native.describe_numa().splitlines()
        _native.try_numa()
    except RuntimeError as error:
        return [*lines, str(error)]
    return [*lines, "memory can be bound to nodes"]


def _describe_pages(settings: Path) -> str:
    small = f"{os.sysconf('SC_PAGE_SIZE') >> 10} KiB"
    try:
        mode = (settings / "enabled").read_text().partition("[")[2].partition("]")[0]
        size = int((settings / "hpage_pmd_size").read_text())
    except (OSError, ValueError):
        return f"{small}; the kernel has no transparent huge pages"
    option = configure()["huge_pages"]
    if mode == "never":
        use = "not used"
    elif size > _LARGEST_HUGE_PAGE:
        use = "too large to use"
    elif "THP_enabled:\t0" in Path("/proc/self/status").read_text(errors="replace"):
        use = "disabled for this process"
    else:
        use = f"tensalloc's is '{option}'"
    return f"{small}; huge pages of {size / 2**20:g} MiB, the kernel's setting is '{mode}', {use}"


def _version_of(framework: str) -> str | None:
    """Return None if it is not installed. It is not imported, which is slow and can crash."""
    spec = importlib.util.find_spec(framework)
    if spec is None or spec.origin is None:  # without an origin, just a folder of that name
        return None
    # CuPy's distributions are named for their CUDA, as cupy-cuda13x is.
    for distribution in importlib.metadata.distributions():
        name = str(distribution.name)
        if name == framework or name.startswith(f"{framework}-cuda"):
            return distribution.version
    return "installed"


def _prove(deadline: float) -> None:
    print()
    counts: collections.Counter[str] = collections.Counter()
    for name, claim in (_DRIVER_CHECKS | _FRAMEWORK_CHECKS).items():
        verdict, detail = _run_check(name, deadline)
        counts[verdict] += 1
        print(f"{verdict:9}{name:16}{claim if verdict == 'passed' else detail}", flush=True)
    print(f"\n{counts['passed']} passed, {counts['FAILED']} failed, {counts['not run']} not run")
    if counts["FAILED"]:
        raise SystemExit(1)


def _run_check(name: str, deadline: float) -> _Outcome:
    if name in _DRIVER_CHECKS:
        return _run([_PROGRAM, name], deadline)
    framework = name.partition("_")[0]
    if _version_of(framework) is None:
        return _Outcome("not run", f"{framework} is not installed")
    return _run([sys.executable, "-m", f"tensalloc._check.{name}"], deadline)


def _run(command: list[str], deadline: float) -> _Outcome:
    """Each check has its own process, since some CUDA errors last until the process ends."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that its own children can be ended with it
        )
    except OSError as error:
        return _Outcome("FAILED", f"cannot run {command[0]}: {error.strerror}")
    try:
        output = process.communicate(timeout=max(deadline - time.monotonic(), 0))[0].strip()
    except subprocess.TimeoutExpired:
        return _Outcome("FAILED", f"no result within the {_TIME_LIMIT_SECONDS} s for all checks")
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    status = process.returncode
    if status == 0:
        return _Outcome("passed", output)
    last_line = output.rpartition("\n")[2]
    if status < 0:
        return _Outcome("FAILED", f"{signal.strsignal(-status)}. {last_line}".strip())
    verdict: Literal["not run", "FAILED"] = "not run" if status == EXIT_NOT_RUN else "FAILED"
    return _Outcome(verdict, last_line or f"exit status {status}")
