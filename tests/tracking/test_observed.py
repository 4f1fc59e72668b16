"""Observed buffers, in programs that are built against the library as a user's would be."""

import json
import re
import subprocess
from pathlib import Path

import tensalloc

ROOT = Path(__file__).parents[2]


def build_and_run(source, build_folder, folder, *arguments):
    flags = "-std=c11", "-fno-builtin", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"
    library = f"-L{build_folder}", "-ltensalloc", f"-Wl,-rpath,{build_folder}"
    command = ["cc", *flags, "-xc", "-", *library, "-o", folder / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    return subprocess.check_output([folder / "program", *arguments], text=True, timeout=120)


def test_a_malloc_that_reports_the_profilers_own_requests_does_not_hang(build_folder, tmp_path):
    source = (ROOT / "tests/tracking/programs/reporting_malloc.c").read_text()
    report = json.loads(build_and_run(source, build_folder, tmp_path, tmp_path / "run.trace"))
    cpu = report["devices"]["cpu"]
    assert cpu["live_at_peak"] == [{"name": "work", "bytes": 3000 * 1030}]
    assert {"name": "tensor", "bytes": 3000 * 30} in cpu["live_at_peak_by"]["source"]
    assert {"name": "input", "bytes": 3000 * 1000} in cpu["live_at_peak_by"]["role"]
    assert tensalloc.load(tmp_path / "run.trace").to_dict() == report


def test_the_manuals_example_prints_what_the_manual_shows(build_folder, tmp_path):
    page = (ROOT / "docs/observed.md").read_text()
    (source,) = re.findall("```c\n(.*?)```", page, re.S)
    (shown,) = re.findall("```text\n(.*?)```", page, re.S)
    assert build_and_run(source, build_folder, tmp_path).startswith(shown)
