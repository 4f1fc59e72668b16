"""Has lines in IPython's cells named as its tracebacks name them, and not by temporary files."""

import functools
import sys
from typing import Any

from tensalloc import _native


def name_cells() -> None:
    """Name the cells that have run and those that will. Outside IPython it does nothing."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell(), "compile", None) if get_shell else None
    if hasattr(compiler, "_filename_map"):
        _follow(compiler)


@functools.cache
def _follow(compiler: Any) -> None:
    def name(file: str) -> str:
        _native.name_file(file, f"In[{compiler._filename_map[file]}]")
        return file

    for file in list(compiler._filename_map):
        name(file)
    # No event comes between the choice of a cell's file name and the start of its code.
    cache = compiler.cache
    compiler.cache = functools.wraps(cache)(lambda *args, **kwargs: name(cache(*args, **kwargs)))
