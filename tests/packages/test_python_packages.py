"""The wheel, the sdist and the repository, each installed in an environment with nothing else."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = """
import numpy
kept = numpy.ones(1_000_000)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libhwloc" in line})
"""


@pytest.fixture
def install_and_run(run, check_front, quick, tmp_path):
    """Gives the path of the hwloc that the script's process had loaded."""

    def install_and_run(requirement, **variables):
        run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
        run(*pip, "install", "--no-compile", requirement, "numpy", **quick, **variables)
        (tmp_path / "script.py").write_text(SCRIPT)
        command = tmp_path / "env/bin/tensalloc"
        outputs = ["--json", "out.json", "--html", "out.html"]
        output = run(command, "run", *outputs, "script.py", cwd=tmp_path)
        cpu = json.loads((tmp_path / "out.json").read_text())["devices"]["cpu"]
        assert 8_000_000 <= cpu["peak_bytes"] < 8_100_000
        assert "cpu: peak 7.6 MiB" in output
        assert "plotly" in (tmp_path / "out.html").read_text()
        assert "replay/gpt2_train" in run(command, "bench", "--list")
        (front,) = tmp_path.glob("env/lib/python*/site-packages/tensalloc/libtensalloc-malloc.so")
        check_front(front)
        return next((line for line in output.splitlines() if "libhwloc" in line), None)

    return install_and_run


def test_the_wheel_needs_no_compiler_and_brings_its_own_hwloc(install_and_run, wheel):
    assert "/tensalloc.libs/libhwloc-" in install_and_run(wheel, CC="false")
    names = zipfile.ZipFile(wheel).namelist()
    assert any(name.endswith(".dist-info/licenses/libhwloc") for name in names)


def test_without_micromamba_the_wheel_is_for_this_machine(
    install_and_run, run, source, quick, tmp_path
):
    """Each wheel is built from the sdist. This one also shows that clang gives no warning."""
    folder = Path(shutil.which("micromamba")).parent
    (tmp_path / "bin").mkdir()
    for program in set(folder.iterdir()) - {folder / "micromamba"}:
        (tmp_path / "bin" / program.name).symlink_to(program)
    path = [tmp_path / "bin" if Path(each) == folder else each for each in os.get_exec_path()]
    variables = {"PATH": ":".join(map(str, path)), "CC": "clang", "WERROR": 1, **quick}
    output = run("make", "wheel", f"DIST={tmp_path}", cwd=source, **variables)
    assert "With micromamba installed, `make wheel` builds one for glibc 2.28" in output
    (wheel,) = tmp_path.glob("*-cp310-abi3-manylinux*.whl")
    assert "/tensalloc.libs/libhwloc-" in install_and_run(wheel, CC="false")
    assert any(name.endswith("/licenses/libhwloc") for name in zipfile.ZipFile(wheel).namelist())


def test_the_repository_builds_even_without_hwloc(install_and_run, source):
    assert install_and_run(f"git+file://{source}", HWLOC="no", WERROR=1) is None
