"""Acts on a module as soon as the script has imported it, and never imports it unasked."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def call_after_import(name: str, callback: Callable[[str], None]) -> None:
    """Call `callback(name)` once the module has been run, before its import returns."""
    if name in sys.modules:
        callback(name)
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """Lets the other finders find the module, and wraps the loader that they give.

    It is never removed from sys.meta_path. The script may search for the module without importing
    it, and removing an entry can make another thread's search skip the next finder.
    """

    def __init__(self, name: str, callback: Callable[[str], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # Without a loader it is a namespace package: just a folder with that name.
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self._callback)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a spec's loader until the module is run."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[str], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(self._spec.name)
