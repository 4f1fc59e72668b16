"""What pip installed."""

import importlib.metadata
import re
import sys
from pathlib import Path

import pytest

import tensalloc

PACKAGE = Path(tensalloc.__file__).parent
REPOSITORY = Path(__file__).parents[2]


def test_every_version_is_the_headers(command):
    header = (REPOSITORY / "include/tensalloc/version.h").read_text()
    (version,) = re.findall(r'TA_VERSION "(.+)"', header)
    assert tensalloc.__version__ == importlib.metadata.version("tensalloc") == version
    assert command("--version").stdout == f"tensalloc {version}\n"


def test_wheel_is_for_the_stable_abi_and_carries_the_notices():
    distribution = importlib.metadata.distribution("tensalloc")
    assert "Tag: cp310-abi3-linux" in distribution.read_text("WHEEL")
    assert "jemalloc" in distribution.read_text("licenses/NOTICE")
    assert "Apache License" in distribution.read_text("licenses/LICENSE")


@pytest.mark.parametrize(
    ("source", "installed", "pattern"),
    [
        ("include", "include", "**/*.h"),
        ("bench/traces", "traces", "*.csv"),
        ("python/tensalloc", ".", "**/*.cpp"),
        ("python/tensalloc", ".", "**/*.py"),
        ("python/tensalloc", ".", "*.pyi"),
        ("python/tensalloc", ".", "py.typed"),
    ],
)
def test_ships_exactly_the_files_of_the_repository(source, installed, pattern):
    def names(folder):
        return {path.relative_to(folder) for path in folder.glob(pattern)}

    assert names(PACKAGE / installed) == names(REPOSITORY / source) != set()


def test_public_names():
    public = {name for name in dir(tensalloc) if not name.startswith("_")}
    ours = {"Buffer", "configure", "install", "load", "profile", "scope", "stats", "trim"}
    assert public == {*ours, "load_ipython_extension"}


def test_install_refuses_an_unknown_framework():
    with pytest.raises(ValueError, match=r"unknown framework 'pytorch'.*: torch"):
        tensalloc.install("pytorch")


def test_install_says_that_a_framework_is_missing(python):
    result = python(
        "-c", "import sys, tensalloc as t; sys.modules['torch'] = None; t.install('torch')"
    )
    assert "ModuleNotFoundError: torch is not installed; tensalloc supports: torch" in result.stderr


@pytest.mark.parametrize("name", ["tensorflow", "onnxruntime", "cupy", "jax"])
def test_each_refusal_lists_the_choices(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    choices = "tensalloc supports: torch, tensorflow, numpy, onnxruntime, cupy$"
    with pytest.raises(ValueError if name == "jax" else ModuleNotFoundError, match=choices):
        tensalloc.install(name)


def test_install_does_not_hide_a_frameworks_own_missing_dependency(python, write):
    write("torch.py", "import absent_dependency")
    result = python("-c", "import tensalloc; tensalloc.install('torch')")
    assert result.stderr.endswith("No module named 'absent_dependency'\n")


def test_install_refuses_an_unknown_gpu_mode():
    with pytest.raises(ValueError, match="gpu must be 'watch', 'replace', True or False, not 'on'"):
        tensalloc.install("numpy", gpu="on")
