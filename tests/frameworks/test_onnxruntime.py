import json
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

import tensalloc

EXPORT = Path(__file__).parents[2] / "bench/frameworks/export_onnx.py"


@pytest.fixture(scope="module")
def model(python, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "resnet18.onnx"
    python(EXPORT, path)
    return path


@pytest.fixture(scope="module")
def minilm():
    try:
        return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")


@pytest.fixture(scope="module")
def header(build_folder):
    folder = build_folder / "env/onnxruntime-include"
    if not folder.exists():
        pytest.skip("no onnxruntime_c_api.h: see scripts/onnxruntime-headers.sh")
    return f"-isystem{folder}"


def test_from_python_with_no_compiler(run_cases, model):
    assert "34 passed" in run_cases("onnxruntime_cases.py", MODEL=str(model), CXX="absent").stderr


def test_our_definitions_match_the_header(compile_c, header):
    assert compile_c("tests/frameworks/programs/onnxruntime_layout.c", "-c", header).exists()


def test_c_and_python_give_the_same_result_and_figures(
    compile_c, header, site_packages, model, run_profiled, script, tmp_path
):
    (library,) = site_packages.glob("onnxruntime/capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)  # the wheel lacks its soname
    program = compile_c("examples/onnxruntime_c_api.c", header, library, "-Wl,-rpath,$ORIGIN")
    output = subprocess.check_output(
        [program, model, "c.json"], cwd=tmp_path, env={"ORT_DISABLE_TELEMETRY": "1"}, text=True
    )
    from_c = json.loads((tmp_path / "c.json").read_text())["devices"]["cpu"]

    path = script("""
        import sys, numpy, onnxruntime
        images = numpy.ones((1, 3, 224, 224), numpy.float32)
        (scores,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"images": images})
        print(f"first score: {scores[0, 0]:.9g}")
    """)
    result, from_python = run_profiled(path, model)
    assert output.startswith(result.stdout)

    def figures(rows):
        return {
            row["name"].partition(":")[0]: (row["total_bytes"], row["peak_bytes"])
            for row in rows
            if row["total_bytes"] and not row["name"].startswith(("InferenceSession", "script.py"))
        }

    assert figures(from_c["ops"]) == figures(from_python["ops"])
    assert max(figures(from_c["ops"]).values())[0] >= 64 * 112 * 112 * 4  # the first convolution


def test_random_draws_are_those_of_plain_python(python, run_profiled, script):
    path = script("""
        import numpy, onnx.parser, onnxruntime
        model = onnx.parser.parse_model('''
            <ir_version: 9, opset_import: ["" : 19]>
            model (float[64] x) => (float[64] y) <float rate = {0.5}, bool on = {1}> {
                y = Dropout(x, rate, on)
            }
        ''')
        onnxruntime.set_seed(1)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        for _ in range(3):
            print(session.run(None, {"x": numpy.ones(64, numpy.float32)}))
    """)
    result, report = run_profiled(path)
    assert result.stdout == python(path).stdout
    assert [row["calls"] for row in report["ops"] if row["name"] == "y:Dropout"] == [3]


def test_a_single_run_has_the_same_nodes_in_its_trace(run_profiled, script, model, tmp_path):
    path = script("""
        import sys, numpy, onnxruntime
        images = numpy.ones((1, 3, 224, 224), numpy.float32)
        onnxruntime.InferenceSession(sys.argv[1]).run(None, {"images": images})
    """)
    _, report = run_profiled("--trace", tmp_path / "trace", path, model)
    assert tensalloc.load(tmp_path / "trace").to_dict()["devices"]["cpu"]["ops"] == report["ops"]
    assert sum(row["name"].endswith("Conv") for row in report["ops"]) > 10


# MiniLM's peak comes in a run. ResNet's comes in loading, if the heap that it frees is returned.
@pytest.mark.parametrize(("name", "batches"), [("minilm", (1, 32, 16)), ("model", (1, 4, 2))])
def test_peak_rss_is_that_of_plain_python(python, script, request, name, batches):
    path = script("""
        import sys, numpy, onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(sys.argv[1], options)
        for batch in map(int, sys.argv[2:]):
            images, tokens = numpy.ones((batch, 3, 224, 224), "f4"), numpy.ones((batch, 128), "i8")
            names = [each.name for each in session.get_inputs()]
            session.run(None, {name: images if name == "images" else tokens for name in names})
        print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """)

    def peak(*launcher):
        return int(python(*launcher, path, request.getfixturevalue(name), *batches).stdout)

    peak("-m", "tensalloc", "run")  # the first run compiles Python's modules, which takes memory
    unprofiled = peak("-m", "tensalloc", "run", "--no-profile")
    assert peak("-m", "tensalloc", "run") <= 1.1 * unprofiled
    assert unprofiled <= 1.05 * peak()


def test_the_scripts_own_shared_arena_serves_only_the_sessions_that_ask(run_profiled, script):
    path = script("""
        import numpy, onnx.parser, onnxruntime as ort
        model = onnx.parser.parse_model('''
            <ir_version: 9, opset_import: ["" : 19]>
            model (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }
        ''').SerializeToString()
        kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        info = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
        ort.create_and_register_allocator(info, ort.OrtArenaCfg({"max_mem": 1 << 20}))
        print(ort.InferenceSession(model).run(None, {"n": numpy.array([1 << 20])})[0].size)
    """)
    result, _ = run_profiled(path)
    assert result.stdout == f"{1 << 20}\n"
    assert "its own ONNX Runtime arena" in result.stderr


def test_where_vtables_cannot_be_written_a_run_is_one_row_and_says_so(compile_c, python, script):
    library = compile_c("tests/frameworks/programs/refuse_mprotect.c", "-shared", "-fPIC")
    path = script("""
        import ctypes, numpy, onnx.parser, onnxruntime, tensalloc
        model = onnx.parser.parse_model('''
            <ir_version: 9, opset_import: ["" : 19]>
            model (float[N] x) => (float[N] y) { y = Neg(x) }
        ''')
        tensalloc.install("onnxruntime")
        session = onnxruntime.InferenceSession(model.SerializeToString())
        ctypes.CDLL(None).refuse_next_mprotect()
        with tensalloc.profile() as profile:
            print(session.run(None, {"x": numpy.ones(1024, numpy.float32)})[0].sum())
        for row in profile.to_dict()["devices"]["cpu"]["ops"]:
            print(row["name"], row["total_bytes"])
    """)
    result = python(path, LD_PRELOAD=str(library))
    assert result.stdout == "-1024.0\nInferenceSession.run 4096\n"
    assert "ONNX Runtime has no figures by node: the system forbids" in result.stderr
