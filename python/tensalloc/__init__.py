"""An allocator for tensor buffers that says which op needs how much memory.

Put a framework on it with `install`, then record with `profile` and name regions with `scope`.
`load` reads a trace back. `stats`, `trim` and `configure` look after the allocator itself. A
`Buffer` is memory of your own that any framework can take without a copy.

PYTEST_DONT_REWRITE: pytest would otherwise rewrite this package, as one that has a plugin.
"""

from tensalloc import _native
from tensalloc._adapters import install
from tensalloc._buffer import Buffer
from tensalloc._host import configure, stats, trim
from tensalloc._profile import load, profile
from tensalloc._scope import scope

__all__ = [
    "Buffer",
    "__version__",
    "configure",
    "install",
    "load",
    "profile",
    "scope",
    "stats",
    "trim",
]

__version__: str = _native.version


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext tensalloc`."""
    from tensalloc import _magic

    _magic.load(shell)
