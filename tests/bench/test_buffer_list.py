"""Reading buffer lists: as people save them, and with mistakes."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

PLAIN = "id,lower,upper,size\na,0,2,4096\nb,1,3,8192\n"
HEADER = "id,lower,upper,size\n"
TRACES = Path(__file__).resolve().parents[2] / "bench" / "traces"


@pytest.fixture
def read(report):
    """Gives the number of buffers in a file, and their peak."""

    def read(path):
        (case,) = report("replay", path, "--filter", "/calls", "--allocators", "tensalloc")["cases"]
        return case["buffers"], case["peak_live_bytes"]

    return read


SAVED_AS = {
    "plain": PLAIN,
    "bom": b"\xef\xbb\xbflower,upper,size\n0,2,4096\n1,3,8192\n",
    "utf-16": PLAIN.replace("a,", "é,").encode("utf-16"),
    "utf-16-be": b"\xfe\xff" + PLAIN.encode("utf-16-be"),
    "latin-1": PLAIN.replace("a,", "é,").encode("latin-1"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no-last-newline": PLAIN.rstrip(),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": '"id","lower","upper","size"\n"a, ""x""\ny","0","2","4096"\nb,1,3,8192\n',
    "order-and-case": "Size,UPPER,Lower\n4096,2,0\n8192,3,1\n",
    "extra-columns": ",lower,upper,size,offset\n0,0,2,4096,\n1,1,3,8192,64\n",
    "blank-rows": HEADER + "\na,0,2,4096\n,,,\n# a remark\nb,1,3,8192,,\n\n",
    "title": 'The size of "my, model\n\n' + PLAIN,
    "thousands": HEADER + 'a,0,2,"4,096"\nb,1,3,8 192\n',
    "floats": HEADER + "a,0.0,2.0,4096.0\nb,1.0,3.0,8192.00\n",
    "unsorted": HEADER + "b,1,3,8192\na,-5,2,4096\n",
    "a-tensor-named-sum": PLAIN.replace("b,", "sum,"),
    "empty-tensor": PLAIN + "c,0,1,0\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_reads_the_same(read, trace, form):
    assert read(trace(SAVED_AS[form])) == (2, 12288)


def test_frees_come_first_at_equal_times(read, trace):
    assert read(trace(HEADER + "b,1,2,8192\na,0,1,4096\n")) == (2, 8192)


@pytest.mark.parametrize("path", sorted(TRACES.glob("*.csv")), ids=lambda path: path.stem)
def test_the_recorded_traces_have_the_peak_that_a_sweep_finds(read, path):
    rows = [list(map(int, line.split(","))) for line in path.read_text().splitlines()[1:]]
    changes = [(lower, size) for _, lower, _, size in rows]
    changes += [(upper, -size) for _, _, upper, size in rows]
    live = peak = 0
    for _, change in sorted(changes):
        live += change
        peak = max(peak, live)
    assert read(path) == (len(rows), peak)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": no header naming the columns lower, upper and size"),
        ("1,0,2,4096\n", ": no header naming"),
        (b"\x1f\x8b\x08\x00", ": not a text file"),
        (HEADER, ": no buffers"),
        ("title\nid,lower,size\n", ":2: the header has no column 'upper'"),
        ("size,lower,upper,size\n", ":1: two columns are named 'size'"),
        (PLAIN + "c,0,1\n", ":4: no value for size"),
        (PLAIN + "c,,1,64\n", ":4: no value for lower"),
        (PLAIN + "c,0,1,big\n", ":4: size 'big' is not a whole number"),
        (PLAIN + "c,0,1.5,64\n", ":4: upper '1.5' is not a whole number"),
        (PLAIN + "c,0,1,4.7E+07\n", ":4: size '4.7E+07' is not a whole number"),
        (PLAIN + "c,0,1,4.000\n", ":4: size '4.000' could hold thousands or a fraction"),
        ("lower;upper;size\n0;1;4,096\n", ":2: size '4,096' could hold thousands"),
        (PLAIN + "c,0,1,4,096\n", ":4: 5 fields, but the header has 4"),
        (PLAIN + "c,0,1,-64\n", ":4: size -64 is negative"),
        (PLAIN + "Total,1,5,12288\n", ":4: this row is the total of those above"),
        (PLAIN + "c,5,5,64\n", ":4: upper 5 is not after lower 5"),
        (PLAIN + f"c,0,1,{2**40}\n", f":4: size {2**40} is not below the limit of 1 TiB"),
        (PLAIN + f"c,0,{2**63},1\n", f":4: upper '{2**63}' does not fit"),
        (PLAIN + '"c,0,1,64\n', ":4: a quote is never closed"),
        (PLAIN + 'c,0,1,"6"4\n', ":4: text follows a closing quote"),
        (HEADER + '"a\r\nb",0,1,64\r\n\r\nc,0,1,x\r\n', ":5: size 'x'"),
        (HEADER + f"a,0,1,{2**39}\n" * 2048, ": its peak of"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(bench, trace, content, message):
    path = trace(content)
    result = bench("replay", path, status=2)
    assert f"{path}{message}" in result.stderr
    assert result.stdout == ""


def refusal_in_256_mib(program, path):
    result = subprocess.run(
        [program, "replay", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    return result.stderr


def test_a_peak_must_fit_the_limit_on_address_space(program, trace):
    message = refusal_in_256_mib(program, trace(HEADER + f"a,0,1,{2**30}\n"))
    assert "its peak of 1.0 GiB cannot fit in the 256.0 MiB" in message


def test_input_past_a_limit_is_refused_in_little_memory(program, trace):
    assert "not a text file" in refusal_in_256_mib(program, "/dev/zero")
    path = trace()
    os.truncate(path, 2**30 + 1)
    assert "larger than the limit of 1 GiB" in refusal_in_256_mib(program, path)
    os.truncate(path, 2**30)
    assert "not a text file" in refusal_in_256_mib(program, path)
    path = trace(b"lower,upper,size\n" + b"0,1,1\n" * (2**24 + 1))
    assert "more buffers than the limit of 16777216" in refusal_in_256_mib(program, path)
    path = trace(PLAIN + "c,0,1,1" + ",x" * 10**6)
    assert "more columns than the limit of 1,024" in refusal_in_256_mib(program, path)


def test_a_profiles_trace_is_replayed_too(read, bench, trace):
    stored = Path(__file__).parents[1] / "stored"
    cpu = json.loads((stored / "version-1.json").read_text())["devices"]["cpu"]
    assert read(stored / "version-1.trace")[1] == cpu["peak_bytes"]
    whole = (stored / "version-1.trace").read_bytes()
    assert "is cut short" in bench("replay", "--list", trace(whole[:-100])).stderr
    newer = whole[:12] + b"\3" + whole[13:]
    assert "upgrade tensalloc" in bench("replay", trace(newer), status=2).stderr
