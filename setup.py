"""Has the Makefile build the package's binaries. The rest is in pyproject.toml."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, OptionError

ROOT = Path(__file__).resolve().parent
# pip must never install with apt, and a make that started pip must not pass its options down.
ENVIRONMENT = {**os.environ, "TENSALLOC_INSTALL": "no", "MAKEFLAGS": "", "MAKELEVEL": ""}


def read_version() -> str:
    header = (ROOT / "include/tensalloc/version.h").read_text()
    (version,) = re.findall(r'#define TA_VERSION "(.+)"', header)
    return str(version)


def find_cuda_headers() -> Path:
    for entry in sys.path:
        folder = Path(entry, "nvidia/cuda_runtime/include")
        if (folder / "cuda.h").exists():
            return folder.resolve()
    raise CompileError("building tensalloc needs cuda.h: pip install nvidia-cuda-runtime-cu12")


def has_hwloc() -> bool:
    check = [str(ROOT / "scripts/need-packages.sh"), "hwloc"]
    return subprocess.run(check, env=ENVIRONMENT, capture_output=True, check=False).returncode == 0


def tell_user(message: str) -> None:
    """pip hides the output of a build that succeeds, so this also goes to the terminal."""
    print(message, file=sys.stderr)
    if not sys.stderr.isatty():
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(f"\n{message}", file=terminal)


def make_variables(build: Path) -> dict[str, str]:
    chosen = {}
    for word in shlex.split(os.environ.get("TENSALLOC_MAKE_ARGS", "")):
        name, equals, value = word.partition("=")
        if not equals:
            raise OptionError(f"TENSALLOC_MAKE_ARGS has '{word}': it takes only NAME=VALUE")
        chosen[name] = value
    variables = {"PYTHON": sys.executable, "BUILD": str(build), **chosen}
    if "CUDA_INCLUDE" not in chosen:
        variables["CUDA_INCLUDE"] = str(find_cuda_headers())
    if "HWLOC" not in {*chosen, *os.environ} and not has_hwloc():
        tell_user(
            "tensalloc: hwloc.h is missing, so this build has no NUMA placement (HWLOC=no). "
            "To have it, install hwloc (on Debian: libhwloc-dev) and then tensalloc again."
        )
        variables["HWLOC"] = "no"
    return variables


class BuildWithMake(build_ext):  # type: ignore[misc]  # setuptools ships no types
    def run(self) -> None:
        if self.editable_mode or self.inplace:
            raise OptionError("tensalloc has no editable install: use `pip install .`")
        if shutil.which("make") is None:
            raise CompileError("building tensalloc needs GNU make (on Debian: build-essential)")

        package = Path(self.build_lib, "tensalloc").resolve()
        variables = make_variables(Path(self.build_temp).resolve()) | {"DESTINATION": str(package)}
        command = ["make", f"-j{len(os.sched_getaffinity(0))}", "package-files"]
        command += [f"{name}={value}" for name, value in variables.items()]
        if subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, check=False).returncode != 0:
            raise CompileError("`make package-files` failed; the cause is above")

        (package / "traces").mkdir()
        for trace in ROOT.glob("bench/traces/*.csv"):
            shutil.copy(trace, package / "traces")


if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        "tensalloc does not run in a free-threaded Python. Install it in one that has the GIL: "
        "from there, `tensalloc profile -- THIS_PYTHON SCRIPT` still counts large mallocs."
    )

# setuptools packs whatever it finds in its build folder, so that folder starts empty.
with tempfile.TemporaryDirectory(prefix="tensalloc-build-") as build_folder:
    setup(
        version=read_version(),
        ext_modules=[Extension("tensalloc._native", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithMake},
        options={
            "build": {"build_base": build_folder},
            "bdist_wheel": {"py_limited_api": "cp310"},
        },
    )
