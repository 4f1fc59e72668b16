import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader

import pytest

from tensalloc._import_hook import call_after_import


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Hooks the module `framework`, and lists its public names at each call."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    calls = []
    call_after_import(
        "framework", lambda name: calls.append([n for n in dir(sys.modules[name]) if n[0] != "_"])
    )
    yield calls
    for name in "framework", "framework.part":
        sys.modules.pop(name, None)


def test_called_once_the_module_is_whole(calls, write):
    write("framework/__init__.py", "import framework.part\nlast = 1")
    write("framework/part.py", "")
    importlib.import_module("framework.part")
    importlib.import_module("framework")
    assert calls == [["framework", "last", "part"]]


def test_the_module_keeps_its_real_loader(calls, write):
    write("framework/__init__.py", "loader = __loader__")
    module = importlib.import_module("framework")
    assert type(module.loader) is type(module.__spec__.loader) is SourceFileLoader


def test_a_search_does_not_use_up_the_hook(calls, write):
    write("framework.py", "whole = 1")
    assert importlib.util.find_spec("framework").loader.get_source("framework") == "whole = 1"
    assert calls == []
    importlib.import_module("framework")
    assert calls == [["whole"]]


def test_not_called_for_a_missing_or_failing_module(calls, write):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("framework")
    write("framework.py", "1 / 0")
    importlib.invalidate_caches()
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("framework")
    assert calls == []


def test_not_called_for_a_mere_folder(calls, tmp_path):
    (tmp_path / "framework").mkdir()
    importlib.import_module("framework")
    assert calls == []


def test_called_at_once_for_a_module_that_is_there():
    calls = []
    call_after_import("sys", calls.append)
    assert calls == ["sys"]
