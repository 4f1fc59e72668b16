"""The pool's page moves under UCX's real registration cache."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("moves", ["on", "off"])
def test_no_send_carries_the_pages_that_a_buffer_had_before(build_folder, tmp_path, moves):
    program = tmp_path / "registration_cache"
    source = Path(__file__).with_name("registration_cache.c")
    library = [build_folder / "libtensalloc.so", f"-Wl,-rpath,{build_folder}"]
    flags = ["-D_GNU_SOURCE", f"-I{ROOT}/include", *library, "-lucs", "-lucm"]
    subprocess.run(["cc", source, *flags, "-o", program], check=True)
    environment = os.environ | {"TENSALLOC_PAGE_MOVES": moves}
    output = subprocess.check_output([program], env=environment, text=True, timeout=120)
    sends, registrations, stale = map(int, output.split())
    assert registrations < sends / 2  # so the cache was at work
    assert stale == 0
