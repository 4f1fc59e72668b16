"""Usage: run.py BUILD SUITE...

Runs the cross-built C suites and the malloc front's tests under qemu-user, once for each page size
in $PAGE_SIZES. skipped.txt names the tests that the emulator cannot run.
"""

import os
import resource
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).resolve().parent
HANDLERS = Path("/proc/sys/fs/binfmt_misc")
# The head of an ELF file for aarch64, and the bits of it that must match.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


def make_programs_runnable():
    """Criterion starts each test with exec, so the kernel must know of the emulator.

    It is told so in a namespace of our own, which needs no root and changes nothing outside.
    """
    if "IN_NAMESPACE" not in os.environ:
        command = ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"IN_NAMESPACE": "1"})
    if subprocess.run(["mount", "-t", "binfmt_misc", "none", HANDLERS]).returncode != 0:
        sys.exit(
            "tensalloc: test-aarch64 needs binfmt_misc in a user namespace: Linux 6.7 or later"
        )
    emulator = shutil.which("qemu-aarch64-static")
    (HANDLERS / "register").write_text(f":aarch64:M::{MAGIC}:{MASK}:{emulator}:")


def read_skipped(page_size, known):
    """Gives the reason for each test that cannot run with this page size."""
    skipped = {}
    for paragraph in (HERE / "skipped.txt").read_text().split("\n\n"):
        lines = paragraph.splitlines()
        reason = " ".join(line[2:] for line in lines if line.startswith("# "))
        for pattern in (line for line in lines if not line.startswith("#")):
            names = [pattern] if "::" in pattern else [n for n in known if fnmatch(n, pattern)]
            if not names:
                sys.exit(f"skipped.txt names {pattern}, which is no test")
            if page_size > 4096 or not reason.startswith("With larger pages"):
                skipped |= dict.fromkeys(names, reason)
    return skipped


def list_tests(program):
    suite = None
    for line in subprocess.check_output([program, "--list"], text=True).splitlines():
        if ": " in line:
            suite = line.split(":")[0]
        else:
            yield f"{suite}/{line.split()[1]}"


def run_suite(program, tests, skipped):
    left_out = [name for name in tests if name in skipped]
    choice = ["--filter", f"!({'|'.join(left_out)})"] if left_out else []
    variables = os.environ | {"LD_PRELOAD": str(program.with_name("large_pages.so"))}
    return subprocess.run([program, "--timeout", "900", *choice], env=variables).returncode == 0


def run_front_tests(build, skipped):
    """They compile their programs with whatever `cc` and `c++` are."""
    compilers = build / "compilers"
    compilers.mkdir(exist_ok=True)
    for name, real in ("cc", "gcc"), ("c++", "g++"):
        # They set LD_PRELOAD themselves, so here large_pages.so is linked.
        library = f'-Wl,--no-as-needed "{build}/large_pages.so"'
        (compilers / name).write_text(f'#!/bin/sh\nexec aarch64-linux-gnu-{real} "$@" {library}')
        (compilers / name).chmod(0o755)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    command += [f"--deselect={name}" for name in skipped if "::" in name]
    command += ["tests/malloc/test_calls.py", "tests/malloc/test_moments.py"]
    variables = {"PATH": f"{compilers}:{os.environ['PATH']}", "TENSALLOC_BUILD": str(build)}
    return subprocess.run(command, env=os.environ | variables).returncode == 0


def main(build, *suites):
    make_programs_runnable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    build = Path(build).resolve()
    os.environ["TENSALLOC_EMULATED"] = "1"
    os.environ["QEMU_LD_PREFIX"] = str(build / "sysroot")
    flags = "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC", "-o", build / "large_pages.so"
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, HERE / "large_pages.c"], check=True)
    # Otherwise a child of a busy process can hang on a lock inside the emulator's GLib.
    os.environ["G_SLICE"] = "always-malloc"
    tests = {suite: list(list_tests(build / f"tensalloc-{suite}")) for suite in suites}
    known = [name for names in tests.values() for name in names]

    failed = []
    for page_size in map(int, os.environ.get("PAGE_SIZES", "4096 65536").split()):
        os.environ["QEMU_PAGESIZE"] = str(page_size)
        seen = subprocess.check_output([build / "sysroot/usr/bin/getconf", "PAGESIZE"])
        if int(seen) != page_size:
            sys.exit(f"this qemu-user cannot emulate pages of {page_size} bytes: set PAGE_SIZES")
        skipped = read_skipped(page_size, known)
        print(f"==== pages of {page_size} bytes: {len(skipped)} tests are skipped", flush=True)
        for name, reason in skipped.items():
            print(f"[SKIP] {name}: {reason}", flush=True)
        for suite in suites:
            if not run_suite(build / f"tensalloc-{suite}", tests[suite], skipped):
                failed.append(f"{suite} with pages of {page_size} bytes")
        if not run_front_tests(build, skipped):
            failed.append(f"the malloc front with pages of {page_size} bytes")
    sys.exit(f"failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
