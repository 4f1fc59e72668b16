"""Compares tensalloc with the default allocators of NumPy, TensorFlow and ONNX Runtime."""

import subprocess
import sys
import tempfile
from pathlib import Path

import compare
from subjects import HERE, Json, Subject, survey

# Each names a function of measure_default.py, and starts with its framework.
WORKLOADS = {
    "numpy-stencil": "10 smoothing passes over each of 4 grids, from 256 to 2,048 a side",
    "numpy-tiny-ops": "50,000 leapfrog steps of a particle, on arrays of 3",
    "tensorflow-training": "a tf.function that trains a 3-layer CNN on 32 images of 64 px",
    "tensorflow-tiny-ops": "1,000 eager steps of a recurrent cell of width 32",
    "onnxruntime-inference": "ResNet-18 on batches of 1, 4 and 2 images of 224 px",
}

VARIABLES = {
    "TF_NUM_INTRAOP_THREADS": "1",  # for the reason that subjects.py gives
    "TF_NUM_INTEROP_THREADS": "1",
    "NO_GCE_CHECK": "true",  # these two keep the frameworks off the network
    "ORT_DISABLE_TELEMETRY": "1",
}


def subjects_for(folder: Path) -> list[Subject]:
    # Compiling a framework's modules would take most of the time, and some of the memory.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def subject(name: str, *launcher: str) -> Subject:
        about = {"name": name, "peer": not launcher, "status": "ok", "detail": None}
        script = ["measure_default.py", name, str(folder)]
        return Subject(about, [*launcher], VARIABLES | bytecode, script)

    on_tensalloc = "-m", "tensalloc", "run", "--no-profile", "--no-gpu"
    return [subject("tensalloc", *on_tensalloc), subject("default")]


def export_model(workloads: list[str], folder: Path) -> None:
    if any(name.startswith("onnxruntime") for name in workloads):
        export = [sys.executable, "-Wignore", str(HERE / "export_onnx.py")]
        subprocess.run([*export, str(folder / "resnet18.onnx")], check=True)


def main() -> int:
    arguments = compare.parse_arguments(compare.make_parser(__doc__), WORKLOADS)
    chosen = [name for name in WORKLOADS if arguments.filter in name]
    with tempfile.TemporaryDirectory(prefix="tensalloc-") as name:
        folder = Path(name)
        machine = survey(["--allocators=tensalloc"], folder)["machine"]
        export_model(chosen, folder)
        subjects = subjects_for(folder)
        report: Json = {"version": compare.REPORT_VERSION, "machine": machine, "cases": []}
        print(f"{machine['cpu']}, one thread. Medians over the rounds ({arguments.rounds}),")
        print("then the ratio to the framework's default and its range.")
        for workload in chosen:
            subjects[0].run(workload)  # fills the caches, and builds the adapter
            cells = compare.measure(workload, subjects, arguments.rounds)
            results = compare.results_of(cells, subjects)
            compare.print_results(workload, WORKLOADS[workload], results)
            report["cases"].append({"name": workload, "results": results})
    compare.save_report(arguments.json, report)
    return compare.exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
