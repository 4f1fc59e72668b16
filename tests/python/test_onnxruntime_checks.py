"""What ONNX Runtime's adapter does with a runtime whose private classes are not as it expects.

No released runtime is like that, so these tests build an imitation.
"""

import json
import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="nodes need x86-64")

# The calls are those of _adapters/onnxruntime.py, and of the runtime as it loads custom ops.
JOB = """
    import ctypes, json, sys, tensalloc
    from tensalloc import _native

    runtime = ctypes.CDLL(sys.argv[1])
    thrower = ctypes.CDLL("libstdc++.so.6")._ZSt21__throw_runtime_errorPKc
    _native.onnxruntime_prepare(ctypes.cast(thrower, ctypes.c_void_p).value)
    ctypes.CDLL(_native.__file__).RegisterCustomOps(None, runtime.api_base)

    with tensalloc.profile() as profile:
        at_start = _native.onnxruntime_set_profiling(True, True)
        size = ctypes.c_size_t(4096)
        result = _native.onnxruntime_call_in_scope("run", True, runtime.run, (size,), {})
        at_end = _native.onnxruntime_set_profiling(False, False)
    totals = {op["name"]: op["total_bytes"] for op in profile.to_dict()["devices"]["cpu"]["ops"]}
    print(json.dumps([result, totals, at_start or at_end]))
"""
NOT_FOUND = "the kernels of this build were not found"
UNKNOWN_LAYOUT = "the kernels of this build have an unknown layout"


@pytest.fixture
def profile_runtime(python, write, tmp_path):
    """Builds the imitation with these flags. Gives its result, each op's bytes and the problem."""

    def profile_runtime(*flags):
        source, library = Path(__file__).with_name("imitation_runtime.cpp"), tmp_path / "runtime.so"
        usual = "-std=c++17", "-shared", "-fPIC", "-Wl,-z,relro"
        subprocess.run(["c++", *usual, *flags, source, "-o", library], check=True)
        result = python(write("job.py", JOB), library)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return profile_runtime


def test_a_runtime_that_is_as_expected_has_figures_by_node(profile_runtime):
    assert profile_runtime() == [4096, {"run": 4096, "fill:Fill": 4096}, None]


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ('-DVERSION="1.14.1"', "they need version 1.15 or later"),
        ("-DOpKernel=Renamed", NOT_FOUND),
        ("-fno-rtti", NOT_FOUND),
        ("-Wl,-z,norelro", NOT_FOUND),
        ("-DMETHOD_BEFORE_COMPUTE={}", NOT_FOUND),
        ("-DMETHOD_BEFORE_COMPUTE==0", NOT_FOUND),
        ("-DKERNEL_INFO=nullptr", UNKNOWN_LAYOUT),
        ("-DKERNEL_INFO=(void *)8", UNKNOWN_LAYOUT),
        ("-DKERNEL_INFO=&other_object", UNKNOWN_LAYOUT),
    ],
)
def test_any_other_runs_as_usual_in_one_row_and_the_reason_is_given(profile_runtime, flag, problem):
    assert profile_runtime(flag) == [4096, {"run": 4096}, problem]
