"""Tensor buffers, which frameworks share through DLPack."""

import operator
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

from tensalloc._native import BufferHandle

# In the order of ta_dtype, which starts at 1.
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2"),
)
_HOST, _PINNED, _DEVICE = range(3)  # ta_memory_kind
_DLPACK_DEVICE_TYPES = {_HOST: 1, _DEVICE: 2, _PINNED: 3}
_DLPACK_VERSION = 1, 1
_LEGACY_STREAM, _NO_STREAM = 1, -1


class _Info(NamedTuple):
    address: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: int
    kind: int
    device: int


class Buffer:
    """Uninitialised, dense, row-major memory that any framework can take without a copy.

    Pass it to a framework's `from_dlpack`. The memory is freed when the last holder lets go.

    dtype: a name such as "float32" or "bfloat16".
    device: "cpu", or "cuda:0" and so on.
    name: what holds the memory in a profile.
    """

    __slots__ = ("__weakref__", "_handle", "_info", "_producer")

    def __init__(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex],
        dtype: str = "float32",
        *,
        device: str = "cpu",
        name: str = "tensalloc.Buffer",
    ) -> None:
        if not isinstance(dtype, str) or dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
        if not isinstance(name, str):
            raise TypeError(f"name must be text, not {name!r}")
        text = name.replace("\0", r"\x00").encode(errors="backslashreplace")
        self._hold(
            BufferHandle(_read_device(device), text, _DTYPES.index(dtype) + 1, _read_shape(shape))
        )

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> "Buffer":
        """Share the memory of a contiguous tensor, or of a DLPack capsule.

        Raises BufferError for other strides, or a dtype or device that a Buffer cannot have.
        """
        is_capsule = not hasattr(tensor, "__dlpack__")
        buffer = cls.__new__(cls)
        buffer._hold(BufferHandle.from_capsule(tensor if is_capsule else _export(tensor)))
        if buffer._info.kind == _DEVICE and not is_capsule:
            is_imported = isinstance(tensor, Buffer)
            buffer._producer = tensor._producer if is_imported else tensor
        return buffer

    def _hold(self, handle: BufferHandle) -> None:
        self._handle = handle
        self._info = _Info(*handle.describe())
        # The tensor that device memory was imported from. Only it knows which stream writes there.
        self._producer: Any = None

    @property
    def address(self) -> int:
        return self._info.address

    @property
    def nbytes(self) -> int:
        return self._info.nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        return self._info.shape

    @property
    def dtype(self) -> str:
        return _DTYPES[self._info.dtype - 1]

    @property
    def device(self) -> str:
        """Named as in reports: "cpu", "pinned" or "cuda:0"."""
        return ("cpu", "pinned", f"cuda:{self._info.device}")[self._info.kind]

    def __repr__(self) -> str:
        return f"tensalloc.Buffer({self.shape}, {self.dtype!r}, device={self.device!r})"

    def __dlpack_device__(self) -> tuple[int, int]:
        kind = self._info.kind
        return _DLPACK_DEVICE_TYPES[kind], self._info.device if kind == _DEVICE else 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"a buffer on {self.device} cannot move to DLPack device {dl_device}")
        handle = self._handle.copy() if copy else self._handle
        if self._info.kind == _DEVICE and stream != _NO_STREAM:
            if self._producer is not None:
                _export(self._producer, stream=stream)  # makes the stream wait for its work
            handle.record_stream(_LEGACY_STREAM if stream is None else stream)
        return handle.to_capsule(max_version is not None and max_version[0] >= 1, bool(copy))


def _export(tensor: Any, **options: object) -> object:
    try:
        return tensor.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:  # a producer from before DLPack 1.0
        return tensor.__dlpack__(**options)


def _read_shape(shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise TypeError(f"shape must be an integer or a sequence of them, not {shape!r}") from None
    if any(abs(extent) >= 2**63 for extent in extents):
        raise ValueError(f"size overflow: the shape {extents} does not fit 64 bits")
    return extents


def _read_device(device: object) -> int:
    found = re.fullmatch(r"cpu|cuda:([0-9]{1,9})", device) if isinstance(device, str) else None
    if not found:
        raise ValueError(f'device must be "cpu", or "cuda:0" and so on, not {device!r}')
    return int(found[1] or -1)
