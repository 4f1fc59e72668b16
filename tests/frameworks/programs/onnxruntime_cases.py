"""Tests that share one process with ONNX Runtime on tensalloc. test_onnxruntime.py runs them."""

import json
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnxruntime.capi import _pybind_state as runtime

import tensalloc

MODEL = os.environ["MODEL"]
RUN = "InferenceSession.run"
SHRINK = "memory.enable_memory_arena_shrinkage"
FILL = "model (int64[1] n) => (float[N] y) { [fill] y = ConstantOfShape(n) }"
DOUBLE_AND_SUM = """
    model (float[N] x) => (float[1] y) {
        [join] twice = Concat <axis = 0> (x, x)
        [sum] y = ReduceSum (twice)
    }
"""
LOOP = """
    model (int64 n, float[1000] x) => (float[1000] y) {
        [loop] y = Loop (n, , x) <
            body = body (int64 i, bool go, float[1000] a) => (bool again, float[1000] c) {
                again = Identity (go)
                [twice] b = Concat <axis = 0> (a, a)
                [halves] c, d = Split <num_outputs = 2> (b)
            }
        >
    }
"""


def images(count):
    return {"images": np.random.default_rng(0).random((count, 3, 64, 64), np.float32)}


def shrinking(arenas="cpu:0"):
    options = onnxruntime.RunOptions()
    options.add_run_config_entry(SHRINK, arenas)
    return options


onnxruntime.disable_telemetry_events()
OLDER_RUN_OPTIONS = shrinking()
OLDER = onnxruntime.InferenceSession(MODEL)
EXPECTED = OLDER.run(None, images(2))[0]
tensalloc.install("onnxruntime")
tensalloc.install("onnxruntime")


@pytest.fixture(scope="module")
def session():
    return onnxruntime.InferenceSession(MODEL)


def ops_in(action, **switches):
    with tensalloc.profile(**switches) as profile:
        action()
    return {row.pop("name"): row for row in profile.to_dict()["devices"]["cpu"]["ops"]}


def nodes_of(ops):
    return {name: row for name, row in ops.items() if ":" in name}


def totals_in(action):
    return {name: row["total_bytes"] for name, row in ops_in(action).items()}


def small_session(text, options=None):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 19]>' + text)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def two_threads():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 2
    return options


def run_with_iobinding(session, x, options):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding, options)
    return binding.copy_outputs_to_cpu()[0]


def run_with_ort_values(session, x, options):
    feed = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)}
    return session.run_with_ort_values(None, feed, options)[0].numpy().copy()


def run_with_ortvaluevector(session, x, options):
    feeds, fetches = runtime.OrtValueVector(), runtime.OrtValueVector()
    feeds.push_back(onnxruntime.OrtValue.ortvalue_from_numpy(x)._get_c_value())
    cpu = runtime.OrtDevice(runtime.OrtDevice.cpu(), runtime.OrtDevice.default_memory(), 0)
    options = options or onnxruntime.RunOptions()
    session.run_with_ortvaluevector(options, ["x"], feeds, ["y"], fetches, [cpu])
    return fetches[0].numpy().copy()


def run_async(session, x, options):
    results = queue.Queue()
    session.run_async(None, {"x": x}, lambda y, _, error: results.put(error or y[0]), None, options)
    return results.get(timeout=60)


every_way_to_run = pytest.mark.parametrize(
    "run",
    [
        lambda session, x, options: session.run(None, {"x": x}, options)[0],
        lambda session, x, options: session.run(None, {"x": x}, run_options=options)[0],
        run_with_iobinding,
        run_with_ort_values,
        run_with_ortvaluevector,
        run_async,
    ],
)


def test_results_are_equal_and_outputs_outlive_their_session():
    session = onnxruntime.InferenceSession(MODEL)
    with tensalloc.profile():
        outputs = [session.run(None, images(2))[0]]
    outputs += [session.run(None, images(2))[0], OLDER.run(None, images(2))[0]]
    del session
    assert all(np.array_equal(output, EXPECTED) for output in outputs)


def test_each_node_retains_the_output_size_that_the_runtime_reports(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_mem_reuse = False  # so that every node allocates its output
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "theirs")
    session = onnxruntime.InferenceSession(MODEL, options)
    ops = ops_in(lambda: session.run(None, images(2)))
    events = json.loads(Path(session.end_profiling()).read_text())
    theirs = {
        f"{event['name'].removesuffix('_kernel_time')}:{details['op_name']}": details["output_size"]
        for event in events
        if "op_name" in (details := event["args"])
    } | {"/Flatten:Flatten": "0"}  # a view
    nodes = nodes_of(ops)
    assert {name: str(row["retained_bytes"]) for name, row in nodes.items()} == theirs
    assert len(nodes) > 20
    assert sum(row["total_bytes"] for row in nodes.values()) == ops[RUN]["total_bytes"]


def test_runs_of_other_shapes_on_other_threads_have_their_own_figures(session):
    one = nodes_of(ops_in(lambda: session.run(None, images(1))))
    with ThreadPoolExecutor(2) as pool:
        many = ops_in(lambda: list(pool.map(lambda n: session.run(None, images(n)), [2, 3, 4])))
    assert one.keys() == nodes_of(many).keys() != set()
    for name, row in one.items():
        assert many[name]["calls"] == 3
        assert many[name]["retained_bytes"] == 4 * row["retained_bytes"]


def test_each_run_is_charged_for_the_branch_that_it_takes():
    session = small_session("""
        model (bool which, float[1000] x) => (float[N] y) {
            [choose] y = If (which) <
                then_branch = left () => (float[N] a) { [short] a = Concat <axis = 0> (x, x) },
                else_branch = right () => (float[N] c) {
                    [wide] b = Concat <axis = 0> (x, x, x)
                    [wider] c = Concat <axis = 0> (b, b)
                }
            >
        }
    """)

    def totals(which):
        feed = {"which": np.array(which), "x": np.ones(1000, np.float32)}
        return totals_in(lambda: session.run(None, feed))

    # If allocates its branch's output itself, when the shape is known.
    assert totals(True) == {RUN: 8000, "choose:If": 8000, "short:Concat": 0}
    assert totals(False) == {
        RUN: 36000,
        "choose:If": 36000,
        "wide:Concat": 12000,
        "wider:Concat": 0,
    }


def test_each_pass_of_a_loop_is_a_call():
    session = small_session(LOOP)
    for passes in 3, 7:
        feed = {"n": np.array(passes), "x": np.ones(1000, np.float32)}
        row = ops_in(lambda feed=feed: session.run(None, feed))["twice:Concat"]
        assert (row["calls"], row["total_bytes"]) == (passes, passes * 8000)


@every_way_to_run
def test_every_way_to_run_has_figures_by_node(run):
    session, x = small_session(DOUBLE_AND_SUM, two_threads()), np.ones(1000, np.float32)
    assert totals_in(lambda: run(session, x, None))["join:Concat"] == 8000


def test_nodes_that_run_in_parallel_keep_their_own_bytes():
    options = two_threads()
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    text = """
        model (float[N] x) => (float[A] a, float[B] b) {
            [two] a = Concat <axis = 0> (x, x)
            [three] b = Concat <axis = 0> (x, x, x)
        }
    """
    session, feed = small_session(text, options), {"x": np.ones(1000, np.float32)}
    totals = totals_in(lambda: [session.run(None, feed) for _ in range(50)])
    assert (totals["two:Concat"], totals["three:Concat"]) == (50 * 8000, 50 * 12000)


def test_an_unnamed_node_goes_by_its_output_and_a_long_name_is_cut():
    nodes = f"y = Neg(x) [{'n' * 3000}] z = Abs(x)"
    session = small_session(f"model (float[N] x) => (float[N] y, float[N] z) {{ {nodes} }}")
    feed = {"x": np.ones(10, np.float32)}
    assert ops_in(lambda: session.run(None, feed)).keys() == {RUN, "y:Neg", "n" * 511 + ":Abs"}


def test_without_modules_a_run_is_one_row(session):
    assert nodes_of(ops_in(lambda: session.run(None, images(1))))
    assert list(ops_in(lambda: session.run(None, images(1)), modules=False)) == [RUN]


def test_profiles_can_begin_and_end_while_another_thread_runs(session):
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: [session.run(None, images(2))[0] for _ in range(20)])
        while not work.done():
            with tensalloc.profile():
                time.sleep(0.001)
    assert all(np.array_equal(output, EXPECTED) for output in work.result())


def test_the_users_options_keep_their_memory_pattern():
    def has_nodes_when_repeated(session):  # a pattern would take over in the second run
        feed = {"x": np.ones(1000, np.float32)}
        session.run(None, feed)
        return "join:Concat" in totals_in(lambda: session.run(None, feed))

    options = onnxruntime.SessionOptions()
    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(lambda _: small_session(DOUBLE_AND_SUM, options), range(16)))
    sessions[0].set_providers(["CPUExecutionProvider"])  # which makes the session again
    with pytest.raises(runtime.InvalidProtobuf):
        onnxruntime.InferenceSession(b"no model", options)
    assert options.enable_mem_pattern
    assert all(session.get_session_options().enable_mem_pattern for session in sessions)
    assert all(map(has_nodes_when_repeated, sessions))


@every_way_to_run
def test_shrinking_the_arena_is_a_trim(run, capfd):
    session, x = small_session(DOUBLE_AND_SUM, two_threads()), np.ones(4 << 20, np.float32)
    options = shrinking()
    assert run(session, x, None) == 2 * x.size
    assert tensalloc.stats()["idle_bytes"] >= x.nbytes
    assert run(session, x, options) == 2 * x.size
    assert tensalloc.stats()["idle_bytes"] < x.nbytes // 2
    assert options.get_run_config_entry(SHRINK) == "cpu:0"
    assert capfd.readouterr().err == ""


def test_options_from_before_the_install_can_shrink():
    session, x = small_session(DOUBLE_AND_SUM), np.ones(4 << 20, np.float32)
    for _ in range(2):
        assert session.run(None, {"x": x}, OLDER_RUN_OPTIONS)[0] == 2 * x.size
        assert tensalloc.stats()["idle_bytes"] < x.nbytes // 2


@pytest.mark.parametrize("arenas", ["", "cpu", "cpu:0;", "cpu:1", "cpu:0;gpu:0", " cpu:0", ";cpu"])
def test_a_list_of_arenas_is_refused_only_if_the_runtime_would_refuse_it(session, arenas):
    def outcome(session):
        try:
            return session.run(None, images(1), shrinking(arenas))[0].tolist()
        except runtime.InvalidArgument as error:
            return str(error)

    assert outcome(session) == outcome(OLDER)


def test_a_run_that_shrinks_keeps_its_adapter(tmp_path):
    text = "model (float[2] x, float[2] w = {0, 0}) => (float[2] y) { y = Add(x, w) }"
    weights, file = np.ones(2, np.float32), onnxruntime.AdapterFormat()
    file.set_parameters({"w": onnxruntime.OrtValue.ortvalue_from_numpy(weights)})
    file.export_adapter(str(tmp_path / "adapter"))
    adapter, options = onnxruntime.LoraAdapter(), shrinking()
    adapter.Load(str(tmp_path / "adapter"))
    options.add_active_adapter(adapter)
    assert small_session(text).run(None, {"x": weights}, options)[0].tolist() == [2, 2]


def test_a_run_that_shrinks_can_be_terminated():
    session, options = small_session(LOOP), shrinking()
    feed = {"n": np.array(1 << 24), "x": np.ones(1000, np.float32)}
    with ThreadPoolExecutor(1) as pool:
        with tensalloc.profile() as profile:
            work = pool.submit(session.run, None, feed, options)
            while "twice:Concat" not in profile.to_csv() and not work.done():
                time.sleep(0.001)
        options.terminate = True
        assert "terminate flag" in str(work.exception())
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, feed, options)


def test_a_session_can_opt_out():
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "0")
    session = onnxruntime.InferenceSession(MODEL, options)
    assert ops_in(lambda: session.run(None, images(1)))[RUN]["total_bytes"] == 0


def test_bad_inputs_and_exhaustion_raise_and_leave_no_scope_open():
    failing, other = small_session(FILL), small_session(FILL.replace("[fill]", "[next]"))

    def fail_and_run():
        with pytest.raises(ValueError, match="Required inputs"):
            failing.run(None, {})
        with pytest.raises(Exception, match=r"tensalloc: out of memory: .* 4.0 PiB"):
            failing.run(None, {"n": np.array([1 << 50])})
        other.run(None, {"n": np.array([100])})

    totals = totals_in(fail_and_run)
    assert (totals["next:ConstantOfShape"], totals.get("fill:ConstantOfShape", 0)) == (400, 0)
