"""The files that a command is asked to write, checked before it does any work."""

import argparse
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensalloc import _html
from tensalloc._command.report_file import ReportFile
from tensalloc._notice import notice
from tensalloc._ranks import is_stream


def check_outputs(
    parser: argparse.ArgumentParser, paths: Mapping[str, str | None], inputs: Mapping[str, str]
) -> dict[str, ReportFile]:
    """Return the file for each option that was given, or end with the parser's error.

    `inputs` maps each path that must not be overwritten to its description in the error.
    """
    taken = dict(inputs)
    files = {}
    for option, path in paths.items():
        if path is None:
            continue
        for other, role in taken.items():
            if same_file(path, other) and not _can_share(path, other == paths.get("trace")):
                parser.error(f"--{option}: {path!r} is {role}")
        # In `run --trace train.py config.py`, the name of the trace was forgotten.
        if path.endswith(".py") and os.path.isfile(path):
            parser.error(f"--{option}: {path!r} is Python source, and is not overwritten")
        try:
            files[option] = ReportFile(path)
        except OSError as error:
            parser.error(f"--{option}: cannot write {path!r}: {error.strerror}")
        taken[path] = f"the file of --{option} too"
    if "html" in files:
        try:
            _html.plotly_script()
        except ModuleNotFoundError as error:
            parser.error(f"--html: {error}")
    return files


def _can_share(path: str, with_trace: bool) -> bool:
    """Say whether two outputs may both go to `path`.

    Reports can follow each other in any stream. A trace and a report can share only a device, such
    as /dev/null.
    """
    return Path(path).is_char_device() if with_trace else is_stream(path)


def same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:  # one is yet to be made
        return os.path.realpath(first) == os.path.realpath(second)


def json_text(report: Mapping[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"


def save(file: ReportFile, fill: Callable[[BinaryIO], object]) -> bool:
    """On failure, print the reason and return False, so that other reports are still written."""
    try:
        with file.replacing() as stream:
            fill(stream)
    except (OSError, ValueError, MemoryError) as error:
        notice(f"cannot write {file.path!r}: {getattr(error, 'strerror', None) or error}")
        return False
    return True


def save_text(file: ReportFile, make: Callable[[], str]) -> bool:
    return save(file, lambda stream: stream.write(make().encode()))
