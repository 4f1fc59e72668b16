"""Compares allocators on PyTorch workloads, switching between them from step to step.

All run in one process, so a slow moment of the machine falls on them alike.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import compare
from subjects import THP_PEER, Json, Subject, find_allocators

OURS = "tensalloc"

VARIABLES = {
    # jemalloc's thread-local storage does not fit in what glibc keeps for libraries loaded late.
    "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=65536",
    # If tcmalloc moved the program break, glibc could no longer trim its own heap.
    "TCMALLOC_SKIP_SBRK": "true",
}


def run(allocators: list[Json], *work: str) -> Json:
    usable = [about for about in allocators if about["status"] == "ok"]
    return Subject({}, [], VARIABLES, ["measure_switching.py", json.dumps(usable)]).run(*work)


def figure(samples: list[float], ours: list[float]) -> Json:
    """Each ratio is to tensalloc's figure in the same round."""
    ratios = [a / b for a, b in zip(samples, ours, strict=True)] if ours and all(ours) else []
    quartiles = statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    return {
        "median": statistics.median(samples),
        "ratio_to_tensalloc": quartiles[1] if quartiles else None,
        "quartiles": quartiles[::2] or None,
        "samples": samples,
    }


def results_of(allocators: list[Json], answer: Json) -> Json:
    samples = answer.get("samples", {})
    results = {}
    for about in allocators:
        name = about["name"]
        outcome = (
            about if about["status"] != "ok" else answer.get("allocators", {}).get(name, answer)
        )
        metrics = {
            metric: figure(values, samples.get(OURS, {}).get(metric, []))
            for metric, values in samples.get(name, {}).items()
        }
        results[name] = {key: outcome[key] for key in ("status", "detail")} | {"metrics": metrics}
    return results


def print_results(workload: str, results: Json) -> None:
    width = max(map(len, results))
    print(f"\n{workload}: {compare.WORKLOADS[workload]}")
    print(f"  {'':{width}}  {'a step':>10} {'':24} {'faults':>8}")
    for name, result in results.items():
        row = f"{result['status']}: {result['detail']}"
        if result["status"] == "ok":
            step, faults = result["metrics"]["step_ns"], result["metrics"]["step_faults"]
            ratio = ""
            if name != OURS and step["quartiles"]:
                low, high = step["quartiles"]
                ratio = f"{step['ratio_to_tensalloc']:.3f}x ({low:.3f} to {high:.3f})"
            row = f"{step['median'] / 1e6:7.1f} ms {ratio:24} {faults['median']:8.0f}"
        print(compare.printable(f"  {name:{width}}  {row}"), flush=True)


def compare_all(arguments: argparse.Namespace, folder: Path) -> Json:
    found = find_allocators(arguments.allocators, arguments.peer, folder)
    allocators = [about for about in found["allocators"] if about["name"] != THP_PEER]
    compare.show_progress("checking the allocators")
    probe = run(allocators)
    compare.show_progress("")
    if probe["status"] != "ok":
        sys.exit(f"compare_switching.py: {probe['detail']}")
    allocators = [about | probe["allocators"].get(about["name"], {}) for about in allocators]
    report = {
        "version": compare.REPORT_VERSION,
        **{key: found[key] for key in ("machine", "environment")},
        **{key: probe[key] for key in ("torch", "threads")},
        "allocators": allocators,
        "cases": [],
    }
    compare.print_introduction(report)
    print(f"\nMedians over the rounds ({arguments.rounds}). A ratio is a step's time over")
    print("tensalloc's in the same round: the median, then the quartiles.")
    for workload in compare.WORKLOADS:
        if arguments.filter in workload:
            compare.show_progress(workload)
            results = results_of(allocators, run(allocators, workload, str(arguments.rounds)))
            compare.show_progress("")
            print_results(workload, results)
            report["cases"].append({"name": workload, "results": results})
    return report


def main() -> int:
    parser = compare.make_parser(__doc__, rounds=30)
    compare.add_allocator_options(parser)
    arguments = compare.parse_arguments(parser, compare.WORKLOADS)
    if THP_PEER in (arguments.allocators or ()):
        parser.error(f"{THP_PEER} is a setting of the whole process, and cannot be switched")
    with tempfile.TemporaryDirectory(prefix="tensalloc-") as folder:
        report = compare_all(arguments, Path(folder))
    compare.save_report(arguments.json, report)
    return compare.exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
