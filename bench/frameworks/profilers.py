"""What profiling costs a PyTorch step: tensalloc beside torch.profiler and memray."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from compare import report_file, save_report, show_progress
from subjects import Json

REPORT_VERSION = 1

# What each is, and the seconds for which tensalloc repeats its rounds. The others, whose costs are
# larger and so easier to see, get half.
WORKLOADS = {
    "resnet18": ("an AdamW step of ResNet-18 on 16 images of 224 px", 40),
    "gpt2": ("an AdamW step of a 4-layer GPT-2 on 4 x 128 tokens", 40),
    "tiny-ops": ("an LSTM cell of width 32, forward and backward through 400 inputs", 8),
    "tiny-arithmetic": ("6,000 elementwise ops on 16 floats, each of which allocates", 8),
}
MEMORY = "memory"

FOR_TINY_OPS = "tensalloc-no-labels", "callback-only"

# A profiler runs on the allocator that its users would have, and is paired with no profiler on
# that same allocator. So tensalloc gets no credit here for being the faster one.
PROFILERS: dict[str, tuple[str, ...]] = {
    "tensalloc": ("tensalloc", "tensalloc-trace", *FOR_TINY_OPS),
    "stock": ("torch.profiler", "memray", "memray-native"),
}


def measure(*arguments: object) -> Json:
    program = Path(__file__).with_name("measure_profilers.py")
    command = [sys.executable, str(program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    answer: Json = json.loads(result.stdout.splitlines()[-1])
    return answer


def compare_times(workload: str, scale: float) -> Json:
    description, seconds = WORKLOADS[workload]
    print(f"\n{workload}: {description}")
    results = {}
    for allocator, profilers in PROFILERS.items():
        show_progress(f"{workload}, on the {allocator} allocator")
        if not workload.startswith("tiny"):  # few rounds fit, and these are lost in the noise
            profilers = tuple(name for name in profilers if name not in FOR_TINY_OPS)
        share = scale if allocator == "tensalloc" else scale / 2
        samples = measure("time", allocator, workload, seconds * share, "none", *profilers)
        show_progress("")
        plain = samples.pop("none")
        print(f"  {allocator} allocator, {len(plain)} rounds: ", end="")
        print(f"{statistics.median(plain) / 1e6:.1f} ms a step with no profiler")
        for name, times in samples.items():
            ratios = [with_it / without for with_it, without in zip(times, plain, strict=True)]
            low, ratio, high = statistics.quantiles(ratios, method="inclusive")
            print(f"    {name:22}{ratio:5.2f}x  ({low:.2f} to {high:.2f})", flush=True)
            results[name] = {"ratio": ratio, "step_ns": times, "unprofiled_step_ns": plain}
    return results


def compare_memory(scale: float) -> Json:
    counts = 100, max(200, round(10_000 * scale))
    print(f"\n{MEMORY}: RSS after {counts[0]:,} and {counts[1]:,} steps of a small MLP")
    results = {}
    for allocator, name in (
        ("tensalloc", "none"),
        ("tensalloc", "tensalloc"),
        ("tensalloc", "tensalloc-trace"),
        ("stock", "torch.profiler"),
        ("stock", "memray"),
    ):
        results[name] = measure("memory", allocator, name, *counts)
        early, late = (results[name][str(count)] / 2**20 for count in counts)
        print(f"    {name:22}{early:7.1f} MiB {late:7.1f} MiB {late - early:+8.1f} MiB", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", metavar="TEXT", help="only cases named so")
    parser.add_argument(
        "--scale", type=float, default=1, metavar="X", help="run X times as long; default: 1"
    )
    parser.add_argument(
        "--json", type=report_file, metavar="OUT", help="also write the results as JSON"
    )
    options = parser.parse_args()
    names = [name for name in (*WORKLOADS, MEMORY) if options.filter in name]
    if not names:
        parser.error(
            f"--filter {options.filter!r} matches none of: {', '.join(WORKLOADS)}, {MEMORY}"
        )
    if not 0 < options.scale <= 1000:
        parser.error(f"--scale must be above 0 and at most 1000, not {options.scale}")

    print("A ratio is a step's time over that of an unprofiled step in the same round: the median,")
    print("then the quartiles. Starting and stopping a profiler, and its report, are not timed.")
    cases = {
        name: compare_memory(options.scale)
        if name == MEMORY
        else compare_times(name, options.scale)
        for name in names
    }
    save_report(options.json, {"version": REPORT_VERSION, "cases": cases})


if __name__ == "__main__":
    main()
