"""Compares GPU allocators on PyTorch and CuPy workloads: step time and reserved memory."""

import sys
import tempfile
from pathlib import Path

import compare
from subjects import Json, Subject, survey

WORKLOADS = compare.WORKLOADS | {
    "cupy-stencil": "10 smoothing passes over each of 5 grids, from 64 to 2,048 a side",
}

ON_TENSALLOC = ["-m", "tensalloc", "run", "--no-profile"]

# Name, then the framework that it serves and what that framework calls it.
PEERS = {
    "torch-native": ("torch", "native"),
    "torch-async": ("torch", "cudaMallocAsync"),
    "cupy-pool": ("cupy", "pool"),
}


def subjects_for(workload: str, device: Json) -> list[Subject]:
    """`device` is tensalloc's entry in a survey. If it found no GPU, nor will the others."""
    state = {"status": device["status"], "detail": device["detail"]}
    about = {"name": "tensalloc", "peer": False, **state}
    subjects = [Subject(about, ON_TENSALLOC, {}, ["measure_gpu.py", "tensalloc"])]
    for name, (framework, backend) in PEERS.items():
        if (framework == "cupy") == workload.startswith("cupy"):
            about = {"name": name, "peer": True, **state}
            setting = f"backend:{backend}"
            # PyTorch has renamed the variable, and reads either.
            names = (
                ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF") if framework == "torch" else ()
            )
            variables = dict.fromkeys(names, setting)
            subjects.append(Subject(about, [], variables, ["measure_gpu.py", backend]))
    return subjects


def print_results(workload: str, results: Json) -> None:
    print(f"\n{workload}: {WORKLOADS[workload]}")
    print(f"  {'':12}  {'a step':>11} {'':21} {'reserved':>9}")
    for name, result in results.items():
        if result["status"] == "ok":
            step, reserved = (result["metrics"][key] for key in ("step_ns", "reserved_bytes"))
            row = (
                f"{step['median'] / 1e6:8.2f} ms {compare.comparison(step):21} "
                f"{reserved['median'] / 2**20:5.0f} MiB {compare.comparison(reserved)}"
            )
        else:
            row = f"{result['status']}: {result['detail']}"
        print(compare.printable(f"  {name:12}  {row}".rstrip()), flush=True)


def main() -> int:
    arguments = compare.parse_arguments(compare.make_parser(__doc__), WORKLOADS)
    with tempfile.TemporaryDirectory(prefix="tensalloc-") as folder:
        found = survey(["--gpu", "--allocators=tensalloc"], Path(folder), "gpu/pairs/1KiB/time")
    (device,) = found["allocators"]
    (probe,) = found["cases"]
    if probe["results"]["tensalloc"]["status"] == "skipped":  # a model of the driver
        device |= {key: probe["results"]["tensalloc"][key] for key in ("status", "detail")}
    print(compare.printable(device["detail"] or f"tensalloc: proved by {device['proof']}"))

    cases = []
    for workload in WORKLOADS:
        if arguments.filter in workload:
            subjects = subjects_for(workload, device)
            cells = compare.measure(workload, subjects, arguments.rounds)
            results = compare.results_of(cells, subjects)
            print_results(workload, results)
            cases.append({"name": workload, "results": results})
    report = {"version": compare.REPORT_VERSION, "machine": found["machine"], "cases": cases}
    compare.save_report(arguments.json, report | {"allocators": [device]})
    return compare.exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
