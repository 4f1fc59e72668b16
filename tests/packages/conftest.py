import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, with no trace of the checkout in its environment."""
    hidden = ("PYTHONPATH", "MAKEFLAGS", "MAKELEVEL", "TENSALLOC_BUILD", "LD_LIBRARY_PATH")
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}

    def run(*command, cwd=None, **variables):
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=inherited | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run


@pytest.fixture(scope="session")
def check_front(run, root, tmp_path_factory):
    """Checks that a front serves a C program, from the library that lies beside it."""
    program = tmp_path_factory.mktemp("front") / "family"
    source = root / "tests/malloc/programs/family.c"
    run("cc", "-D_GNU_SOURCE", "-fno-builtin", f"-I{root}/include", source, "-ldl", "-o", program)

    def check_front(front):
        assert run(program, "threshold", LD_PRELOAD=front, SERVED=1) == ""
        assert f"{front.parent}/libtensalloc.so.0" in run(
            "cat", "/proc/self/maps", LD_PRELOAD=front
        )

    return check_front


@pytest.fixture(scope="session")
def quick():
    """These builds are about what gets packed, so they are spared the optimiser."""
    return {"CFLAGS": "-O0"}


@pytest.fixture(scope="session")
def source(run, root, tmp_path_factory):
    """A repository with the checkout's files as they are now, and nothing built."""
    copy = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root)
    for name in listed.split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy / name)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-qm.", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def dist(run, source, quick):
    run("make", "wheel", cwd=source, **quick)
    return source / "dist"


@pytest.fixture(scope="session")
def wheel(dist):
    (wheel,) = dist.glob("*.whl")
    return wheel
