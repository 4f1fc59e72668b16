"""tensalloc.Buffer with NumPy as the other party, and TENSALLOC_LOG."""

import ctypes
import sys
import weakref

import numpy as np
import pytest

import tensalloc
from tensalloc import Buffer


def test_numpy_shares_a_buffer_and_frees_it_last():
    with tensalloc.profile() as profile:
        before = tensalloc.stats()["live_bytes"]
        buffer = Buffer((1000, 250), "int32", name="table")
        assert (buffer.shape, buffer.dtype, buffer.device) == ((1000, 250), "int32", "cpu")
        assert buffer.nbytes == 1_000_000
        array = np.from_dlpack(buffer)
        assert (array.ctypes.data, array.shape) == (buffer.address, buffer.shape)
        unused = buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))
        array[:] = 7
        del buffer, array
        assert tensalloc.stats()["live_bytes"] >= before + 1_000_000
        del unused
        assert tensalloc.stats()["live_bytes"] == before
    assert {"name": "table", "bytes": 1_000_000} in profile.to_dict()["devices"]["cpu"][
        "live_at_peak"
    ]


@pytest.mark.parametrize("export", [lambda array: array, lambda array: array.__dlpack__()])
def test_a_buffer_keeps_an_array_alive_until_its_last_consumer_goes(export):
    array = np.arange(12.0).reshape(3, 4)[1:]
    alive = weakref.ref(array)
    buffer = Buffer.from_dlpack(export(array))
    assert (buffer.address, buffer.shape, buffer.dtype) == (array.ctypes.data, (2, 4), "float64")
    again = np.from_dlpack(buffer)
    del array, buffer
    assert alive() is not None
    assert again[0].tolist() == [4, 5, 6, 7]
    del again
    assert alive() is None


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 64])
def test_odd_shapes_make_the_round_trip(shape):
    assert Buffer.from_dlpack(np.from_dlpack(Buffer(shape))).shape == shape


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_only_a_copy_has_the_copied_flag(copy, flags):
    capsule = Buffer(4).__dlpack__(max_version=(1, 0), copy=copy)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(tensor + 24).value == flags


def test_read_only_stays_so_and_a_copy_is_a_copy():
    array = np.arange(4)
    array.flags.writeable = False
    buffer = Buffer.from_dlpack(array)
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()
    copy = np.from_dlpack(buffer, copy=True)
    copy += 1
    assert (array.tolist(), copy.tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_a_refused_array_is_let_go():
    array = np.ones((2, 3)).T
    references = sys.getrefcount(array)
    with pytest.raises(BufferError, match="not contiguous"):
        Buffer.from_dlpack(array)
    assert sys.getrefcount(array) == references


def test_a_rocm_tensor_is_not_taken_for_a_cuda_one():
    array = np.ones(4)
    references = sys.getrefcount(array)
    capsule = array.__dlpack__()
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + 8).value = 10  # its device type, after the data pointer
    with pytest.raises(BufferError, match="device type 10"):
        Buffer.from_dlpack(capsule)
    assert sys.getrefcount(array) == references


def use_a_capsule_twice():
    capsule = Buffer(1).__dlpack__()
    Buffer.from_dlpack(capsule)
    Buffer.from_dlpack(capsule)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: Buffer((2, -1)), ValueError, "axis 1 has the negative extent -1"),
        (lambda: Buffer((2**40, 2**40)), ValueError, "overflow"),
        (lambda: Buffer(2**70), ValueError, "overflow"),
        (lambda: Buffer(2**50), MemoryError, "4.0 PiB"),
        (lambda: Buffer((1,) * 65), ValueError, "rank 65"),
        (lambda: Buffer((1.5,)), TypeError, "shape must be"),
        (lambda: Buffer(1, "float"), ValueError, "dtype must be one of bool, int8"),
        (lambda: Buffer(1, device="gpu"), ValueError, "device must be"),
        (lambda: Buffer(1).__dlpack__(dl_device=(2, 0)), BufferError, "cannot move"),
        (lambda: Buffer.from_dlpack([1]), TypeError, "list.* has no __dlpack__"),
        (use_a_capsule_twice, ValueError, "has been used"),
    ],
)
def test_bad_input_is_named(action, error, words):
    with pytest.raises(error, match=words):
        action()


ON_A_DEVICE = """
import tensalloc

class Producer:
    streams = []
    def __dlpack__(self, stream=None):  # as before DLPack 1.0
        self.streams.append(stream)
        return buffer.__dlpack__(stream=-1)

with tensalloc.profile() as profile:
    buffer = tensalloc.Buffer(1000, device="cuda:1", name="weights")
print(profile.to_dict()["devices"]["cuda:1"]["live_at_peak"], buffer.__dlpack_device__())
again = tensalloc.Buffer.from_dlpack(Producer())
again.__dlpack__(stream=2)
print(again.device, again.address == buffer.address, Producer.streams)
del buffer, again
print(tensalloc._native.device_live_bytes(1))
"""


def test_device_memory_is_shared_and_its_producer_hears_of_each_stream(python, double):
    result = python("-c", ON_A_DEVICE, **double)
    assert result.stdout.splitlines() == [
        "[{'name': 'weights', 'bytes': 4000}] (2, 1)",
        "cuda:1 True [None, 2]",
        "0",
    ], result.stderr


LOGGED = """
import tensalloc
tensalloc.Buffer(5, name="early")
with tensalloc.profile() as profile:
    profile.step()
    tensalloc.Buffer(10, name="late")
"""


def test_the_log_is_switched_on_from_the_environment(python, write):
    log = write("log.tsv", "older\n")
    assert python("-c", LOGGED, TENSALLOC_LOG=str(log)).stderr == ""
    older, *rows = [line.split("\t") for line in log.read_text().splitlines()]
    assert older == ["older"]
    assert [row[1:4] + row[5:] for row in rows] == [
        ["allocate", "0", "20", "host", "early"],
        ["free", "0", "20", "host", ""],
        ["allocate", "2", "40", "host", "late"],
        ["free", "2", "40", "host", ""],
    ]


def test_a_log_that_cannot_be_written_is_reported(python):
    result = python("-c", LOGGED, TENSALLOC_LOG="absent/log")
    assert "ValueError: TENSALLOC_LOG: cannot write 'absent/log': No such file" in result.stderr
    result = python("-c", LOGGED, TENSALLOC_LOG="/dev/full")
    assert result.returncode == 0
    assert result.stderr == "tensalloc: TENSALLOC_LOG lacks lines that could not be written\n"
