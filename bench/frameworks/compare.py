"""Compares allocators on PyTorch workloads: step time, page faults and peak RSS."""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from subjects import Json, Subject, find_allocators, subject_for
from tensalloc._command.outputs import json_text, save_text
from tensalloc._command.report_file import ReportFile

REPORT_VERSION = 1

# Each names a function of workloads.py, which is not imported here because PyTorch is slow to load.
WORKLOADS = {
    "cnn-inference": "MobileNetV2 on 6 images of 224 px",
    "transformer-training": "an AdamW step of a 4-layer language model on 2 x 96 tokens",
    "variable-length": "a 2-layer encoder on 2 batches of 1 to 12 texts of 8 to 256 tokens",
    "decoding": "32 tokens for each of 4 prompts, with a growing key-value cache",
    "tiny-ops": "an LSTM cell of width 32, forward and backward through 400 inputs",
}


@dataclass
class Cell:
    """One workload on one allocator. Sample i of every cell is from round i."""

    status: str
    detail: str | None
    samples: dict[str, list[float]] = field(default_factory=dict)

    def record(self, answer: Json) -> None:
        self.status, self.detail = answer["status"], answer.get("detail")
        if self.status != "ok":
            self.samples.clear()
        for metric, value in answer.get("metrics", {}).items():
            self.samples.setdefault(metric, []).append(value)


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def probe(subjects: list[Subject]) -> Json:
    """Proves each subject under PyTorch. This also warms the file cache and builds the adapter."""
    framework: Json = {"torch": None, "threads": None}
    for subject in subjects:
        if subject.about["status"] == "ok":
            show_progress(f"checking {printable(subject.name)}")
            answer = subject.run()
            subject.about |= {key: answer.get(key) for key in ("status", "detail", "proof")}
            framework |= {key: answer[key] for key in framework if key in answer}
    show_progress("")
    return framework


def measure(workload: str, subjects: list[Subject], rounds: int) -> dict[str, Cell]:
    cells = {each.name: Cell(each.about["status"], each.about["detail"]) for each in subjects}
    for round_index in range(rounds):
        leader = round_index % len(subjects)
        for subject in subjects[leader:] + subjects[:leader]:
            if cells[subject.name].status == "ok":
                show_progress(f"{workload}, round {round_index + 1}: {printable(subject.name)}")
                cells[subject.name].record(subject.run(workload))
    show_progress("")
    return cells


def figure(samples: list[float], peers: list[list[float]]) -> Json:
    """Ratios pair each round with the best peer's same round, which cancels the machine's drift."""
    best = min(peers, key=statistics.median, default=None)
    ratios = [a / b for a, b in zip(samples, best, strict=True)] if best and all(best) else []
    return {
        "median": statistics.median(samples),
        "ratio": statistics.median(ratios) if ratios else None,
        "samples": samples,
        "ratios": ratios,
    }


def results_of(cells: dict[str, Cell], subjects: list[Subject]) -> Json:
    peers = [cells[each.name].samples for each in subjects if each.about["peer"]]
    return {
        name: {
            "status": cell.status,
            "detail": cell.detail,
            "metrics": {
                metric: figure(samples, [peer[metric] for peer in peers if peer])
                for metric, samples in cell.samples.items()
            },
        }
        for name, cell in cells.items()
    }


def comparison(value: Json) -> str:
    if value["ratio"] is None:
        return ""
    if min(value["ratios"]) == max(value["ratios"]):
        return f"{value['ratio']:.2f}x"
    return f"{value['ratio']:.2f}x ({min(value['ratios']):.2f} to {max(value['ratios']):.2f})"


def print_results(workload: str, description: str, results: Json) -> None:
    width = max(map(len, results))
    print(f"\n{workload}: {description}")
    print(f"  {'':{width}}  {'a step':>10} {'':21} {'faults':>8}  {'peak RSS':>9}")
    for name, result in results.items():
        if result["status"] == "ok":
            step, faults, rss = (
                result["metrics"][key] for key in ("step_ns", "step_faults", "rss_bytes")
            )
            row = (
                f"{step['median'] / 1e6:7.1f} ms {comparison(step):21} {faults['median']:8.0f}  "
                f"{rss['median'] / 2**20:5.0f} MiB {comparison(rss)}"
            )
        else:
            row = f"{result['status']}: {result['detail']}"
        print(printable(f"  {name:{width}}  {row}".rstrip()), flush=True)


def print_introduction(report: Json) -> None:
    print(f"PyTorch {report['torch']}, {report['machine']['cpu']}, threads: {report['threads']}")
    for name, value in report["environment"].items():
        print(printable(f"{name}={value}"))
    for about in report["allocators"]:
        outcome = f"{about['library']}, proved by {about['proof']}"
        if about["status"] != "ok":
            outcome = f"{about['status']}: {about['detail']}"
        print(printable(f"  {about['name']:16}{outcome}"))


def report_file(path: str) -> ReportFile:
    """The type of --json."""
    try:
        return ReportFile(path)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {path!r}: {error.strerror}") from None


def save_report(file: ReportFile | None, report: Json) -> None:
    if file and not save_text(file, lambda: json_text(report)):
        sys.exit(2)  # it has said why


def make_parser(description: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--filter", default="", metavar="TEXT", help="only workloads named so")
    parser.add_argument(
        "--rounds", type=int, default=rounds, metavar="N", help=f"default: {rounds}"
    )
    parser.add_argument(
        "--json", type=report_file, metavar="OUT", help="also write the results as JSON"
    )
    return parser


def add_allocator_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allocators", type=lambda text: text.split(","), metavar="A,B", help="only these"
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="add a malloc library, or say where a known one is",
    )


def parse_arguments(parser: argparse.ArgumentParser, workloads: Json) -> argparse.Namespace:
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    if not any(arguments.filter in name for name in workloads):
        parser.error(f"--filter {arguments.filter!r} matches none of: {', '.join(workloads)}")
    return arguments


def compare(arguments: argparse.Namespace, folder: Path) -> Json:
    found = find_allocators(arguments.allocators, arguments.peer, folder)
    subjects = [subject_for(about, folder) for about in found["allocators"]]
    report = {
        "version": REPORT_VERSION,
        "machine": found["machine"],
        "environment": found["environment"],
        **probe(subjects),
        "allocators": [subject.about for subject in subjects],
        "cases": [],
    }
    print_introduction(report)
    rounds = arguments.rounds
    print(f"\nMedians over the rounds ({rounds}), then the ratio to the best peer and its range.")
    for workload in WORKLOADS:
        if arguments.filter in workload:
            results = results_of(measure(workload, subjects, rounds), subjects)
            print_results(workload, WORKLOADS[workload], results)
            report["cases"].append({"name": workload, "results": results})
    return report


def exit_status(report: Json) -> int:
    statuses = {cell["status"] for case in report["cases"] for cell in case["results"].values()}
    return 0 if statuses - {"missing"} == {"ok"} else 1


def main() -> int:
    parser = make_parser(__doc__)
    add_allocator_options(parser)
    arguments = parse_arguments(parser, WORKLOADS)
    with tempfile.TemporaryDirectory(prefix="tensalloc-") as folder:
        report = compare(arguments, Path(folder))
    save_report(arguments.json, report)
    return exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
