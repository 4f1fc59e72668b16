"""PyTorch's memory snapshots, made by hand, in and out of the commands."""

import copy
import csv
import gzip
import json
import os
import pickle
import pickletools
import random
import shutil
import sys
from pathlib import Path

import pytest

import tensalloc

KIB = 1024
MIB = KIB * KIB
PACKAGES = "/venv/lib/python3.12/site-packages"
EVALUATE = "autograd::engine::evaluate_function"


def frame(file, line, name="function"):
    return {"filename": file, "line": line, "name": name}


def native(name):
    return frame("??", 0, name)


def op(name):
    return native(f"at::_ops::{name}::call(at::Tensor const&)")


def at_line(line, *inner):
    return [*inner, frame("/src/train.py", line, "<module>")]


MODULE_CALL = frame(f"{PACKAGES}/torch/nn/modules/module.py", 1790, "_call_impl")
ENGINE = native("torch::autograd::Engine::evaluate_function(std::shared_ptr<GraphTask>&)")


class Allocator:
    """Records as PyTorch's does. Each buffer has a segment, which is used again if it fits."""

    def __init__(self, device=0, clock=None):
        self.device, self.clock = device, clock or iter(range(1000, 10**9, 10))
        self.events, self.annotations, self.segments, self.live = [], [], {}, {}
        self.levels = [(0, 0)]  # the live and the reserved bytes after each event

    def note(self, action, address, size, frames=(), **more):
        event = {"action": action, "addr": address, "size": size, "stream": 0}
        self.events.append(event | {"frames": list(frames), "time_us": next(self.clock)} | more)
        live = sum(size for size, _ in self.live.values())
        self.levels.append((live, sum(self.segments.values())))

    def allocate(self, size, frames=(), grow="segment_alloc"):
        idle = (at for at, room in self.segments.items() if at not in self.live and size <= room)
        if (address := next(idle, None)) is None:
            address = len(self.events) << 32
            self.segments[address] = -(-size // 512) * 512
            self.note(grow, address, self.segments[address])
        self.live[address] = size, list(frames)
        self.note("alloc", address, size, frames)
        return address

    def free(self, address, *, is_requested=False):
        size = self.live[address][0]
        if not is_requested:
            self.note("free_requested", address, size)
        del self.live[address]
        self.note("free_completed", address, size, at_line(999))

    def empty_cache(self, shrink="segment_free"):
        for address in self.segments.keys() - self.live.keys():
            self.note(shrink, address, self.segments.pop(address))

    def mark(self, stage, name):
        time = next(self.clock)
        self.annotations.append({"stage": stage, "name": name, "device": 0, "time_us": time})

    def snapshot(self, ring=10**9):
        segments = []
        for address, room in self.segments.items():
            size, frames = self.live.get(address, (0, []))
            state = "active_allocated" if size else "inactive"
            block = {"size": room, "requested_size": size, "state": state, "frames": frames}
            segment = {"device": self.device, "address": address, "total_size": room}
            segments.append(segment | {"blocks": [block]})
        traces = [[] for _ in range(self.device)] + [self.events[-ring:] if ring else []]
        snapshot = {"segments": segments, "device_traces": traces}
        return copy.deepcopy(snapshot | {"external_annotations": self.annotations})

    def peaks(self, ring=10**9):
        return tuple(map(max, zip(*self.levels[-ring - 1 :], strict=True)))


@pytest.fixture
def gpu():
    return Allocator()


@pytest.fixture
def small(gpu):
    """Weights of 4 KiB, and at the peak a product of 3,000 bytes."""
    gpu.allocate(4 * KIB, at_line(3, op("empty_memory_format")))
    gpu.free(gpu.allocate(3000, at_line(7, op("mm"), op("matmul"))))
    return gpu.snapshot()


@pytest.fixture
def save(tmp_path):
    def save(content, name="run.pickle", protocol=4):
        data = content if isinstance(content, bytes) else pickle.dumps(content, protocol)
        (tmp_path / name).write_bytes(data)
        return name

    return save


@pytest.fixture
def report(call, save):
    def report(content, *options):
        name = content if isinstance(content, str) else save(content)
        result = call("report", name, "--json", "report.json", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(Path("report.json").read_text()) | {"text": result.stdout}

    return report


def sizes(rows):
    return {row["name"]: row["bytes"] for row in rows}


def peaks(device):
    return device["peak_bytes"], device["peak_reserved_bytes"]


def unseen(report):
    return " ".join(report["unseen"])


# ---- Figures ----


def test_every_output_has_the_holders_and_leaves_the_rest_unknown(small, report):
    outputs = (
        "--csv",
        "ops.csv",
        "--html",
        "page.html",
        "--perfetto",
        "p.json",
        "--buffers",
        "b.csv",
    )
    found = report(small, "--all", *outputs)
    assert list(found["devices"]) == ["cuda:0"]
    assert (found["process"], found["warnings"]) == (None, [])
    assert not found["verdict"]["nothing_grows"]
    device = found["devices"]["cuda:0"]
    assert peaks(device) == (7096, 7168)
    assert device["peak_op"] == ["aten::matmul", "aten::mm"]
    assert sizes(device["live_at_peak"]) == {"aten::empty": 4096, "aten::matmul": 3000}
    assert sizes(device["live_at_peak_by"]["line"]) == {"train.py:3": 4096, "train.py:7": 3000}
    unknown = "calls", "peak_bytes", "scratch_bytes", "retained_bytes"
    assert {each[key] for each in device["ops"] for key in unknown} == {None}
    assert "scratch and retained are unknown" in found["text"]

    rows = csv.DictReader(Path("ops.csv").read_text().splitlines())
    assert {row["name"]: row["scratch_bytes"] for row in rows} == {
        "aten::empty": "",
        "aten::matmul": "",
        "aten::mm": "",
    }
    assert "aten::matmul" in Path("page.html").read_text()
    events = json.loads(Path("p.json").read_text())["traceEvents"]
    levels = [(int(e["ts"]), e["args"]["live_bytes"]) for e in events if "live_bytes" in str(e)]
    assert levels == [(10, 4096), (30, 7096), (50, 4096)]
    assert Path("b.csv").read_text().split()[1:] == ["1,1,2,3000", "0,0,3,4096"]


@pytest.mark.parametrize("seed", range(4))
def test_the_peaks_of_a_wrapped_ring_are_exact_and_survive_an_export(report, seed):
    chance = random.Random(seed)
    clock = iter(range(10**9))
    gpus = Allocator(0, clock), Allocator(3, clock)
    grow, shrink = (
        ("segment_map", "segment_unmap") if seed % 2 else ("segment_alloc", "segment_free")
    )
    for _ in range(600):
        gpu = chance.choice(gpus)
        if chance.random() < 0.03:
            gpu.empty_cache(shrink)
        elif gpu.live and chance.random() < 0.47:
            gpu.free(chance.choice(list(gpu.live)))
        else:
            gpu.allocate(chance.randrange(1, MIB), at_line(chance.randrange(1, 9), op("mm")), grow)
    ring = chance.randrange(20, 400)
    first, snapshot = (gpu.snapshot(ring) for gpu in gpus)
    snapshot["segments"] += first["segments"]
    snapshot["device_traces"][0] = first["device_traces"][0]

    found = report(snapshot, "--snapshot", "again.pickle")
    again = report("again.pickle")
    for gpu in gpus:
        device, same = (each["devices"][f"cuda:{gpu.device}"] for each in (found, again))
        assert peaks(device) == peaks(same) == gpu.peaks(ring)
        assert (same["live_bytes"], same["reserved_bytes"]) == gpu.levels[-1]
        assert device["live_at_peak_by"]["line"] == same["live_at_peak_by"]["line"]
        assert "train.py:999" not in sizes(device["live_at_peak_by"]["line"])
    for each in found, again:
        assert "before the snapshot's first event" in unseen(each)
        assert "do not add up" not in unseen(each)


def test_a_buffer_counts_until_its_free_is_completed(gpu, report):
    for _ in range(2):
        waiting = gpu.allocate(KIB)
        gpu.note("free_requested", waiting, KIB)
    gpu.free(waiting, is_requested=True)
    snapshot = gpu.snapshot()
    snapshot["segments"][0]["blocks"][0]["state"] = "active_pending_free"
    found = report(snapshot)
    assert (found["devices"]["cuda:0"]["peak_bytes"], found["devices"]["cuda:0"]["live_bytes"]) == (
        2 * KIB,
        KIB,
    )
    assert "add up" not in unseen(found)
    assert "first event" not in unseen(found)


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_either_half_of_a_free_may_be_unrecorded(small, report, skipped):
    small["device_traces"][0] = [e for e in small["device_traces"][0] if e["action"] != skipped]
    found = report(small)
    assert found["devices"]["cuda:0"]["live_bytes"] == 4096
    assert ("when frees were completed" in unseen(found)) == (skipped == "free_completed")


def test_without_a_history_it_gives_the_holders_and_invents_no_peak_op_or_leak(gpu, report):
    for _ in range(40):
        gpu.allocate(8 * MIB, at_line(3, op("zeros")))
    gpu.allocate(MIB)
    found = report(gpu.snapshot(ring=0))
    device = found["devices"]["cuda:0"]
    assert sizes(device["live_at_peak"]) == {"aten::zeros": 320 * MIB, "(before profile)": MIB}
    assert (device["peak_op"], device["peak_labels"]["line"], device["leaks"]) == ([], None, [])
    assert "Not seen: the peak, because the snapshot has no history" in found["text"]
    assert "in no known op" in found["text"]


def test_old_forms_are_read(report, save):
    uses = [{"addr": 512, "real_size": 100, "frames": at_line(3)}]
    blocks = [
        {"size": 512, "state": "active_allocated", "history": uses},
        {"size": 1024, "state": "inactive", "history": uses},
        {"size": 512, "state": "active_awaiting_free"},
    ]
    segments = [{"device": 1, "address": 512, "total_size": 2048, "blocks": blocks}]
    for protocol, content in enumerate([segments, {"segments": segments}] * 3):
        found = report(save(content, protocol=protocol))
        device = found["devices"]["cuda:1"]
        assert peaks(device) == (612, 2048)
        assert sizes(device["live_at_peak"]) == {"train.py:3": 100, "(before profile)": 512}
        assert "count with their rounded ones" in unseen(found)


def test_events_need_no_times_or_frames(small, report):
    for event in small["device_traces"][0]:
        del event["time_us"], event["frames"]
    small["device_traces"][0] += [{"action": "snapshot"}, {"action": "of a later release"}]
    found = report(small)
    assert sizes(found["devices"]["cuda:0"]["live_at_peak"]) == {"(no op)": 7096}
    assert "have no times" in unseen(found)
    assert "no stacks" in unseen(found)


def test_pinned_memory_is_a_device(small, report):
    pinned = {"host_segments": small["segments"], "host_traces": small["device_traces"][0]}
    devices = report({"segments": [], "device_traces": [[]]} | pinned)["devices"]
    assert {name: peaks(device) for name, device in devices.items()} == {"pinned": (7096, 7168)}


def test_running_out_of_memory_has_its_cause(gpu, report):
    buffers = [gpu.allocate(MIB, at_line(3, op("ones"))) for _ in range(8)]
    for address in buffers[::2]:
        gpu.free(address)
    gpu.note("oom", None, 3 * MIB, at_line(9, op("cat")), device_free=KIB)
    del gpu.events[-1]["addr"]
    found = report(gpu.snapshot(), "--snapshot", "again.pickle")
    for each in found, report("again.pickle"):
        device = each["devices"]["cuda:0"]
        assert device["failed_request"] == {"bytes": 3 * MIB, "op": ["aten::cat"]}
        account = device["out_of_memory"]
        assert (account["cause"], account["line"]) == ("fragmentation", "train.py:9")
        assert (account["idle_bytes"], account["free_bytes"]) == (4 * MIB, KIB)
        assert account["capacity_bytes"] is None


# ---- Ops and labels ----

STACKS = {
    "the user's line": (
        [
            op("addmm"),
            op("linear"),
            frame(f"{PACKAGES}/torch/nn/modules/linear.py", 134),
            frame(f"{PACKAGES}/transformers/bert.py", 20),
            frame("/usr/lib/python3.12/contextlib.py", 81),
            frame("/tmp/torchinductor_me/ab/cab.py", 5),
            frame("<eval_with_key>.3", 5),
            frame("/src/x/../models/net.py", 12),
            MODULE_CALL,
            frame("/src/train.py", 40, "<module>"),
        ],
        ("aten::linear", "models/net.py:12", "forward"),
    ),
    "an installed program": (
        [frame(f"{PACKAGES}/torch/_tensor.py", 1), frame(f"{PACKAGES}/server/cache.py", 8)],
        ("server/cache.py:8", "server/cache.py:8", None),
    ),
    "windows": (
        [frame("C:\\Py\\Lib\\site-packages\\torch\\x.py", 1), frame("C:\\me\\run.py", 8)],
        ("run.py:8", "run.py:8", None),
    ),
    "c++ with lines": (
        [frame("/build/Blas.cpp", 70, "at::_ops::add__Tensor::redispatch(int)")],
        ("aten::add_", None, None),
    ),
    "backward": (
        [op("mul_Tensor"), native("torch::autograd::generated::MulBackward0::apply(int)"), ENGINE],
        (f"{EVALUATE}: MulBackward0", None, "backward"),
    ),
    "a sum of gradients": ([op("add_Tensor"), ENGINE], (EVALUATE, None, "backward")),
    "odd text": (
        [frame("/src/\x1b[2J\0\udc80.py", 1)],
        ("\x1b[2J\\x00\\udc80.py:1", "\x1b[2J\\x00\\udc80.py:1", None),
    ),
}


@pytest.mark.parametrize("case", STACKS)
def test_a_stack_gives_the_holder_the_line_and_the_phase(gpu, report, case):
    frames, expected = STACKS[case]
    gpu.allocate(KIB, frames)
    found = report(gpu.snapshot())
    (site,) = found["devices"]["cuda:0"]["sites_at_peak"]
    assert (*site["path"], site["line"], site["phase"]) == expected
    assert "\x1b" not in found["text"]


def train(gpu, steps, optimizers=("Adam",)):
    for _ in range(steps):
        gpu.mark("START", "## forward ##")
        gpu.allocate(MIB, at_line(5, op("relu")))
        gpu.mark("END", "## forward ##")
        for name in optimizers:
            gpu.mark("START", f"Optimizer.step#{name}.step")
            loss = gpu.allocate(100, at_line(6, op("mean"), frame("/src/train.py", 2, "closure")))
            gpu.free(gpu.allocate(KIB, at_line(6, op("sqrt"))))
            gpu.free(loss)
            gpu.mark("END", f"Optimizer.step#{name}.step")


def test_annotations_give_scopes_steps_and_leaks(gpu, report):
    train(gpu, 6)
    found = report(gpu.snapshot())
    device = found["devices"]["cuda:0"]
    assert found["step_count"] == 6
    assert [(site["path"], site["phase"]) for site in device["sites_at_peak"]] == [
        (["## forward ##", "aten::relu"], None),
        (["Optimizer.step#Adam.step"], "optimizer"),
        (["aten::mean"], None),
    ]
    assert [(leak["line"], leak["bytes_per_step"]) for leak in device["leaks"]] == [
        ("train.py:5", MIB)
    ]
    assert report(gpu.snapshot(ring=10))["step_count"] == 2


def test_optimizers_that_take_turns_end_one_step(gpu, report):
    train(gpu, 5, ("Adam", "SGD"))
    assert report(gpu.snapshot())["step_count"] == 5


def test_state_that_replaces_older_state_is_no_leak(gpu, report):
    state = [gpu.allocate(8 * MIB) for _ in range(20)]
    before = len(gpu.events)
    for address in state:
        gpu.free(gpu.allocate(KIB, at_line(5, op("mul"))))
        gpu.allocate(8 * MIB, at_line(6, op("add")))
        gpu.free(address)
    found = report(gpu.snapshot(ring=len(gpu.events) - before))
    assert found["devices"]["cuda:0"]["leaks"] == []
    assert "tracked" in found["verdict"]["not_checked"]
    for _ in range(20):
        gpu.free(gpu.allocate(KIB, at_line(5, op("mul"))))
        gpu.allocate(8 * MIB, at_line(6, op("add")))
    (leak,) = report(gpu.snapshot(ring=len(gpu.events) - before))["devices"]["cuda:0"]["leaks"]
    assert leak["line"] == "train.py:6"


# ---- The other commands ----


def test_several_are_ranks(small, save, report):
    other = Allocator(1)
    other.allocate(MIB, at_line(3, op("matmul")))
    found = report(save(small, "a"), save(other.snapshot(), "b"))
    assert [rank["peak_bytes"] for rank in found["ranks"]] == [{"cuda": MIB}, {"cuda": 7096}]
    assert {each["figure"] for each in found["rank_differences"]} == {"held"}


def test_a_gate_says_what_it_could_not_check(gpu, small, save, call, report):
    report(small)
    gpu.allocate(MIB, at_line(8, op("cat")))
    same = call("diff", "report.json", "run.pickle", "--threshold", "0")
    assert same.returncode == 0
    assert "Not checked on cuda:0: the ops' own peaks" in same.stdout
    assert "No op changed" not in same.stdout
    grown = call("diff", "run.pickle", save(gpu.snapshot(), "new"), "--threshold", "5%")
    assert grown.returncode == 1
    assert "Regression on cuda:0: the reserved peak grew by 1.0 MiB" in grown.stdout
    assert "aten::cat" in grown.stdout


def test_a_gate_refuses_an_unknown_peak(gpu, small, save, call):
    save(small, "whole")
    save(gpu.snapshot(ring=0), "no history")
    del small["device_traces"][0][3]
    small["device_traces"][0] *= 2
    save(small, "gaps")
    assert call("report", "gaps", "--snapshot", "gaps again").returncode == 0
    for name in "no history", "gaps", "gaps again":
        result = call("diff", "whole", name, "--threshold", "500%")
        assert result.returncode == 2
        assert "on a run whose peak is unknown" in result.stderr


def test_bench_replays_the_fullest_gpu(save, command, tmp_path, build_folder, python):
    gpu = Allocator(2)
    gpu.free(gpu.allocate(8 * KIB))
    gpu.allocate(KIB)
    options = "--rounds", "1", "--allocators", "glibc", "--json", "out"
    (tmp_path / "temporary").mkdir()
    result = command("bench", "replay", save(gpu.snapshot()), *options, TMPDIR="temporary")
    assert result.returncode == 0, result.stderr
    case = json.loads((tmp_path / "out").read_text())["cases"][0]
    assert (case["buffers"], case["peak_live_bytes"]) == (2, 8 * KIB)
    assert case["name"].startswith("replay/run.pickle")
    assert os.listdir(tmp_path / "temporary") == []
    alone = python(
        "-c", f"import os; os.execl('{build_folder}/tensalloc-bench', 'b', 'replay', 'run.pickle')"
    )
    assert "`tensalloc bench replay`, of the Python package" in alone.stderr


def test_a_pipe_is_read(small, report):
    reader, writer = os.pipe()
    os.write(writer, pickle.dumps(small))
    os.close(writer)
    assert report(f"/dev/fd/{reader}")["devices"]["cuda:0"]["peak_bytes"] == 7096
    os.close(reader)


def test_only_our_own_snapshots_are_overwritten(small, save, call):
    names = save(small, "a"), save(small, "b")
    for option in "--snapshot", "--json":
        assert "'a' is a pickle, and is not overwritten" in call("report", option, *names).stderr
    assert [call("report", "a", "--snapshot", "out").returncode for _ in range(2)] == [0, 0]


# ---- Refusals ----


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("made",)


def with_event(**changes):
    event = {"action": "alloc", "addr": 512, "size": 1} | changes
    return {"segments": [], "device_traces": [[event]]}


def multiplied(depth):
    value = []
    for _ in range(depth):
        value = [value, value]
    return value


EVENTS = with_event()["device_traces"][0] * 1000
IDLE = {"address": 0, "total_size": 0, "blocks": [{"size": 0, "state": "inactive"}] * 1000}
WHOLE = pickle.dumps(with_event())


def unless_harmless(version, cause, cause_since):
    """Newer Pythons read some of the bad pickles cheaply, and the fault then lies further on."""
    return cause if sys.version_info < version else cause_since


REFUSED = {
    "code": (RunsCode(), "refers to posix.mkdir"),
    "code inside": (with_event(frames=RunsCode()), "refers to posix.mkdir"),
    "code by inst": (b"\x80\x02(S'made'\niposix\nmkdir\n.", "refers to posix.mkdir"),
    "an extension": (b"\x80\x02\x82\x01.", "damaged"),
    "a persistent id": (b"\x80\x02K\x01Q.", "damaged"),
    "foreign": ({"weights": [1.0]}, "a pickled dict with no `segments`"),
    "a list": ([], "a pickled list with no `segments`"),
    "cut": (WHOLE[:-9], "cut short"),
    "cut at a dot": (WHOLE[:-9] + b".", "cut short"),
    "two": (WHOLE * 2, "more follows the end"),
    "gzip": (gzip.compress(WHOLE), "compressed"),
    "zip": (b"PK\3\4", "torch.save"),
    "nested lists": (b"\x80\x02" + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "no `segments`"),
    "a nested key": (b"\x80\x02})" + b"\x85" * 10**6 + b"Ns.", "nests too deeply"),
    "a doubling key": (
        b"\x80\x02})" + b"2\x86" * 80 + b"Ns.",
        unless_harmless((3, 14), "more than 3 s of CPU time", "no `segments`"),
    ),
    "a huge memo": (
        b"\x80\x02}r\xff\xff\xff\x3f.",
        unless_harmless((3, 15), "MiB of memory", "no `segments`"),
    ),
    "a huge length": (
        b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",
        unless_harmless((3, 15), "MiB of memory", "cut short"),
    ),
    "doubling lists": ({"segments": multiplied(99)}, "`segments[0]` should be a dict"),
    "a doubling size": (with_event(size=multiplied(99)), "[0][0].size` should be a number"),
    "doubling frames": (with_event(frames=multiplied(99)), "`frames[]` should be a dict"),
    "shared events": ({"segments": [], "device_traces": [EVENTS] * 200}, "multiplies itself"),
    "shared blocks": ({"segments": [IDLE] * 1000}, "multiplies itself"),
    "a negative size": (with_event(size=-1), "a number of bytes, and is -1"),
    "an endless size": (with_event(size=1 << 10**5), "far out of range"),
    "no address": (with_event(addr=None), "addr` should be an integer of 64 bits, and is missing"),
    "no action": (with_event(action=7), "action` should be text"),
    "a time as text": (with_event(time_us="noon"), "time_us` should be an integer"),
    "a far device": ({"segments": [IDLE | {"device": 256}]}, "a device from 0 to 255"),
    "an odd device of ours": (
        {"segments": [], "tensalloc": {"devices": [{"device": 0, "kind": 2**40}]}},
        "kind` should be an integer of 31 bits",
    ),
    "too many bytes": (
        {"segments": [], "device_traces": [with_event(size=2**62)["device_traces"][0]] * 2},
        "more than 2^62",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(save, call, tmp_path, case):
    content, cause = REFUSED[case]
    result = call("report", save(content))
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("tensalloc: run.pickle: ")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert os.listdir(tmp_path) == ["run.pickle"]


def test_every_command_refuses_alike(save, command, tmp_path):
    name = save(RunsCode())
    for arguments in ("diff", name, name), ("bench", "replay", name):
        result = command(*arguments)
        assert (result.returncode, "refers to posix.mkdir" in result.stderr) == (2, True)
    os.truncate(tmp_path / name, 2**32 + 1)
    assert "4 GiB at most" in command("report", name).stderr


def test_no_module_beside_the_file_is_imported(small, report, write):
    write("pickle.py", "raise SystemExit(9)")
    assert report(small)["devices"]["cuda:0"]["peak_bytes"] == 7096


def test_one_long_stack_may_be_shared_by_all_events(gpu, report):
    stack = at_line(3, *[op("mm")] * 10**5)
    for _ in range(2000):
        gpu.free(gpu.allocate(KIB))
    snapshot = gpu.snapshot()
    for event in snapshot["device_traces"][0]:
        event["frames"] = stack
    assert report(snapshot)["devices"]["cuda:0"]["peak_op"] == ["aten::mm"]


# ---- Writing ----

# All that PyTorch's viewer, which has an unpickler of its own, is known to take.
VIEWER_OPCODES = {
    *("PROTO", "STOP", "MARK", "EMPTY_DICT", "SETITEMS", "EMPTY_LIST", "APPEND", "TUPLE2"),
    *("NEWTRUE", "NEWFALSE", "BININT", "BININT1", "LONG1", "BINUNICODE"),
    *("BINGET", "LONG_BINGET", "LONG_BINPUT"),
}


def test_a_host_trace_comes_back_the_same(buffers, tmp_path, report):
    older = [buffers.allocate(size) for size in (100, 200)]
    name = "</script>'\"\\é\n\x1b"
    with tensalloc.profile(trace=tmp_path / "run.trace"):
        buffers.free(older[0])
        buffers.allocate(7)
        with tensalloc.scope("outer"), tensalloc.scope(name):
            buffers.free(buffers.allocate(5000))
            buffers.allocate(30)
    ours = report("run.trace", "--snapshot", "out.pickle")["devices"]["cpu"]
    data = Path("out.pickle").read_bytes()
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= VIEWER_OPCODES

    printable = name.replace("\n", "\\x0a").replace("\x1b", "\\x1b")
    events = pickle.loads(data)["device_traces"][0]
    (largest,) = (e for e in events if (e["action"], e["size"]) == ("alloc", 5000))
    assert [each["name"] for each in largest["frames"]] == [printable, "outer"]
    devices = report("out.pickle")["devices"]
    assert list(devices) == ["cpu"]
    assert peaks(devices["cpu"]) == peaks(ours) == (ours["live_bytes"] - 30 + 5000, None)
    assert [(site["path"], site["bytes"]) for site in devices["cpu"]["sites_at_peak"]] == [
        ([each.replace(name, printable) for each in site["path"]], site["bytes"])
        for site in ours["sites_at_peak"]
    ]


@pytest.mark.parametrize("name", ["version-1.trace", "version-2.trace"])
def test_stored_traces_keep_every_devices_peak_and_labels(report, tmp_path, name):
    shutil.copy(Path(__file__).parents[1] / "stored" / name, tmp_path)
    before = report(name, "--snapshot", "out.pickle")["devices"]
    after = report("out.pickle")["devices"]
    assert list(after) == [name for name, device in before.items() if device["peak_bytes"]]
    for name, device in after.items():
        assert peaks(device) == peaks(before[name])
        for label in "module", "line", "phase", "forward_op":
            assert device["live_at_peak_by"][label] == before[name]["live_at_peak_by"][label]


def test_a_cut_trace_is_no_surer_as_a_snapshot(record, report, tmp_path):
    record("run.trace", {"op": KIB})
    os.truncate(tmp_path / "run.trace", (tmp_path / "run.trace").stat().st_size - 3)
    assert report("run.trace", "--snapshot", "out.pickle")["warnings"]
    assert "a trace that lacked events" in unseen(report("out.pickle"))
