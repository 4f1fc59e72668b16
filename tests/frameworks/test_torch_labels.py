"""Where in the program PyTorch's buffers come from, its steps, and what leaks."""

import json
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "labelled_runs.py"
LINE = {
    text.partition("# @")[2]: f"{PROGRAM.name}:{number}"
    for number, text in enumerate(PROGRAM.read_text().splitlines(), 1)
}
NODE = "autograd::engine::evaluate_function: "
ACTIVATION = 10 * 64 * 4
GRADIENTS = (64 * 64 + 64) * 4


@pytest.fixture(scope="module")
def reports(python, tmp_path_factory):
    """The program also checks that each profile's trace gives the same report."""
    return json.loads(python(PROGRAM, tmp_path_factory.mktemp("labels") / "run.trace").stdout)


def sites(report):
    keys = "module", "line", "phase", "forward_op"
    return {
        (site["path"][-1], *map(site.get, keys)): site["bytes"]
        for site in report["devices"]["cpu"]["sites_at_peak"]
    }


def test_forward_ops_have_their_module_and_line(reports):
    found = sites(reports["phases"])
    for block in "Net.blocks.0", "Net.blocks.1":
        assert found["aten::tanh", block, LINE["tanh"], "forward", None] == ACTIVATION
    assert found["aten::sum", None, LINE["loss"], "forward", None] == 4
    assert found["aten::empty", None, LINE["peak"], None, None] == 4 << 22


@pytest.mark.parametrize("run", ["phases", "backward_on_another_thread"])
def test_gradients_have_the_place_of_their_forward_op(reports, run):
    for module in "Net.blocks.0.linear", "Net.blocks.1.linear":
        site = f"{NODE}AddmmBackward0", module, LINE["linear"], "backward", "aten::linear"
        assert sites(reports[run])[site] == GRADIENTS


def test_optimizer_state_has_its_phase(reports):
    site = "Optimizer.step#Adam.step", None, LINE["step"], "optimizer", None
    assert sites(reports["phases"])[site] == 4 * GRADIENTS + 4 * 4  # two moments, and counters


@pytest.mark.parametrize(("off", "on"), [("line", "module"), ("module", "line")])
def test_a_switch_turns_off_its_label_alone(reports, off, on):
    full, reduced = (reports[run]["devices"]["cpu"] for run in ("phases", f"without_{off}s"))
    assert reduced["live_at_peak_by"][off] == [{"name": "(none)", "bytes": full["peak_bytes"]}]
    for label in on, "phase", "forward_op":
        assert reduced["live_at_peak_by"][label] == full["live_at_peak_by"][label]


def test_a_custom_function_is_a_forward_op(reports):
    found = sites(reports["custom_function"])
    assert found["Doubling", None, LINE["inside_function"], "forward", None] == 4000
    assert found[f"{NODE}DoublingBackward", None, LINE["apply"], "backward", "Doubling"] == 4000


def test_a_node_too_old_to_be_remembered_has_the_line_of_backward(reports):
    site = f"{NODE}ExpBackward0", None, LINE["backward"], "backward", None
    assert sites(reports["forgotten_forward_op"])[site] == 4000


def test_a_checkpoints_second_run_has_its_own_module(reports):
    places = {site[1:4] for site in sites(reports["checkpointed"])}
    assert ("Net.blocks.1", LINE["tanh"], "backward") in places
    assert ("Net.blocks.1.linear", LINE["linear"], "backward") in places


def test_a_compiled_function_has_one_line_for_all_its_work(reports):
    places = {site[2:] for site in sites(reports["compiled"])}
    assert (LINE["compiled"], "forward", None) in places
    assert (LINE["compiled"], "backward", "CompiledFunction") in places


@pytest.mark.parametrize(
    ("run", "count"),
    [
        ("sound_training", 12),
        ("marked_by_hand_too", 5),
        ("two_optimizers", 5),
        ("derived_optimizer", 5),
        ("compiled", 3),
    ],
)
def test_each_iteration_is_one_step(reports, run, count):
    assert reports[run]["step_count"] == count


def test_optimizer_state_is_no_leak(reports):
    assert reports["sound_training"]["devices"]["cpu"]["leaks"] == []


@pytest.mark.parametrize(
    ("run", "op", "line", "growth"),
    [
        ("kept_losses", "aten::cross_entropy_loss", "entropy", 4),
        ("growing_cache", "aten::cat", "cache", 32 * 64 * 4),
    ],
)
def test_a_planted_leak_is_named_first(reports, run, op, line, growth):
    leak = reports[run]["devices"]["cpu"]["leaks"][0]
    assert (leak["name"], leak["line"], leak["bytes_per_step"]) == (op, LINE[line], growth)


def test_an_op_that_holds_a_lock_does_not_wait_for_the_gil(run_profiled, script):
    """multinomial allocates under the generator's lock, which get_rng_state takes with the GIL."""
    path = script("""
        import faulthandler, threading, torch

        class Sampler(torch.nn.Module):
            def forward(self):
                return torch.multinomial(weights, 8, True, out=samples)

        def read_state():
            while not done.is_set():
                torch.get_rng_state()

        weights, samples = torch.rand(4, 1000), torch.empty(4, 8, dtype=torch.long)
        done = threading.Event()
        threading.Thread(target=read_state).start()
        faulthandler.dump_traceback_later(120, exit=True)
        for number in range(100):
            exec(compile("torch.multinomial(weights, 8, True, out=samples)", f"{number}", "exec"))
            Sampler()()
        done.set()
        print("done")
    """)
    assert run_profiled(path)[0].stdout == "done\n"


def test_a_replaced_module_call_loses_the_modules_and_says_so(python, script):
    path = script("""
        import torch, tensalloc
        call = torch.nn.Module.__call__
        torch.nn.Module.__call__ = lambda *args: call(*args)
        tensalloc.install("torch")
        x = torch.frombuffer(bytearray(4000), dtype=torch.float32)
        with tensalloc.profile() as profile:
            torch.nn.ReLU()(x)
        (site,) = profile.to_dict()["devices"]["cpu"]["sites_at_peak"]
        print(site["bytes"], site.get("module"))
    """)
    result = python(path)
    assert result.stdout == "4000 None\n"
    assert "cannot hook torch.nn.Module.__call__" in result.stderr
