"""`tensalloc bench`: replaces this process with the packaged tensalloc-bench."""

import os
import signal
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def main(arguments: list[str]) -> None:
    program = str(_PACKAGE / "tensalloc-bench")
    os.environ.setdefault("TENSALLOC_BENCH_TRACES", str(_PACKAGE / "traces"))
    # Python ignores these two, and an ignored signal stays ignored across exec.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        raise SystemExit(f"tensalloc: cannot run {program}: {error.strerror}") from None
