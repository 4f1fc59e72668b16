"""Names the libraries in this process whose memory the active profile cannot see."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator

from tensalloc import _native
from tensalloc._notice import notice

# By import name.
_OWN_ALLOCATOR = {"polars": "Polars", "duckdb": "DuckDB", "mxnet": "MXNet", "paddle": "Paddle"}
_ON_MALLOC = {
    "jax": "JAX",
    "numba": "Numba",
    "pyarrow": "Arrow",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "faiss": "Faiss",
}
_OWN_GPU_ALLOCATOR = {"tensorflow": "TensorFlow", "jax": "JAX", "onnxruntime": "ONNX Runtime"}
_NVIDIA_DEVICE = "/dev/nvidiactl"

_standing: dict[str, None] = {}  # a set, in order
_failed_installs: dict[str, str] = {}  # the reasons, by framework


def note(what: str) -> None:
    """Tell the active profile, if there is one, and all later ones."""
    if what not in _standing:
        _standing[what] = None
        _native.note_unseen(what)


def note_failed_install(framework: str, reason: str) -> None:
    """Have reports give the reason, instead of asking for the install."""
    _failed_installs[framework] = reason.rstrip(".")


def install_call(framework: str) -> str:
    return f'tensalloc.install("{framework}")'


def imported(names: Iterable[str]) -> Iterator[str]:
    """Leave out a module that is still being imported, since a hook may be about to install it."""
    for name in names:
        module = sys.modules.get(name)
        if module and not getattr(getattr(module, "__spec__", None), "_initializing", False):
            yield name


def withdraw(prefix: str) -> None:
    """Keep from later profiles the notes that begin so."""
    for what in [what for what in tuple(_standing) if what.startswith(prefix)]:
        _standing.pop(what, None)


@functools.cache
def say_if_limited() -> None:
    """For an adapter that begins to watch a GPU, where it cannot refuse a request."""
    limit, _, _ = _native.get_layers()
    if limit <= sys.maxsize:
        notice(
            "the limit does not apply to GPU memory that is watched; `--gpu replace` enforces it"
        )


def note_libraries(without_adapter: Iterable[str] = ()) -> None:
    """`without_adapter` has frameworks that have been left on their own allocators."""
    for what in _libraries(without_adapter):
        _native.note_unseen(what)


def _libraries(without_adapter: Iterable[str]) -> Iterator[str]:
    yield from tuple(_standing)
    for module, name in _OWN_GPU_ALLOCATOR.items():
        if module in sys.modules and os.path.exists(_NVIDIA_DEVICE):
            yield f"any GPU memory that {name} uses"
    for module, name in _OWN_ALLOCATOR.items():
        if module in sys.modules:
            yield f"{name}, which has an allocator of its own"
    if _native.malloc_is_served():
        if "pyarrow" in sys.modules and os.environ.get("ARROW_DEFAULT_MEMORY_POOL") != "system":
            yield "Arrow, since ARROW_DEFAULT_MEMORY_POOL is not `system`"
        return
    for module, name in _ON_MALLOC.items():
        if module in sys.modules:
            yield f"{name}, which `tensalloc profile` would see"
    for module in imported(without_adapter):
        if module in _failed_installs:
            yield f"{module}, in which tensalloc could not be installed: {_failed_installs[module]}"
        else:
            call = install_call(module)
            yield f"{module}, in which tensalloc is not installed: call {call} first"
