"""`%%tensalloc`, and the names of cells, in a real kernel and in a real terminal."""

import json
import re
import sys
from types import SimpleNamespace

import pexpect
import pytest
from jupyter_client.manager import KernelManager

SECONDS = 120


class Notebook:
    def __init__(self, folder):
        self.manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "kernel.json"))
        self.manager.start_kernel(cwd=folder)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(SECONDS)

    def run(self, code, on_output=lambda: None):
        cell = SimpleNamespace(printed="", value=None, shown=[], errors=[])

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                cell.printed += content["text"]
                on_output()
            elif kind == "execute_result":
                cell.value = content["data"]["text/plain"]
            elif kind == "display_data":
                cell.shown.append(content["data"])
            elif kind == "error":
                cell.errors.append(content["ename"])

        reply = self.client.execute_interactive(
            code, output_hook=take, timeout=SECONDS, stop_on_error=False
        )["content"]
        cell.status, cell.name = reply["status"], f"In[{reply['execution_count']}]"
        return cell

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts a kernel that neither reads nor writes the user's settings."""
    notebooks = []

    def start():
        folder = tmp_path_factory.mktemp("notebook")
        with pytest.MonkeyPatch.context() as patch:
            for name in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR":
                patch.setenv(name, str(folder))
            notebooks.append(Notebook(folder))
        return notebooks[-1]

    yield start
    for notebook in notebooks:
        notebook.close()


@pytest.fixture(scope="module")
def notebook(start):
    notebook = start()
    notebook.definer = notebook.run("def make():\n    return numpy.ones(1 << 20)").name
    assert notebook.run("%load_ext tensalloc").status == "ok"
    notebook.run("import asyncio, json, numpy, tensalloc")
    return notebook


def table_of(cell):
    (shown,) = cell.shown
    return shown["text/plain"]


def test_the_cell_keeps_its_value_and_variables_and_shows_the_page(notebook):
    cell = notebook.run("%%tensalloc\n\nfirst = make()\nsecond = numpy.ones(2 << 20)\nfirst.size")
    assert (cell.status, cell.value, cell.printed) == ("ok", "1048576", "")
    (shown,) = cell.shown
    assert shown["text/html"].startswith("<iframe")
    for line in f"{notebook.definer}:2", f"{cell.name}:4":
        assert line in shown["text/plain"]
    assert "ipykernel_" not in shown["text/plain"]
    after = notebook.run("del first, second; _")
    assert (after.value, after.shown) == ("1048576", [])


@pytest.mark.parametrize(
    ("body", "value", "errors"),
    [
        ("5;", None, []),
        ("await asyncio.sleep(0, 'woken')", "'woken'", []),
        ("1 / 0", None, ["ZeroDivisionError"]),
        ("await asyncio.sleep(0); 1 / 0", None, ["ZeroDivisionError"]),
        ("names = %who_ls module\n'numpy' in names", "True", []),
    ],
)
def test_the_cell_behaves_as_without_the_magic(notebook, body, value, errors):
    cell = notebook.run(f"%%tensalloc --table\nnumpy.ones(1 << 20)\n{body}")
    assert (cell.value, cell.errors, cell.status) == (value, errors, "error" if errors else "ok")
    assert f"{cell.name}:2" in table_of(cell)
    assert list(cell.shown[0]) == ["text/plain"]


def test_a_cell_that_it_runs_does_not_end_the_profile(notebook):
    body = "get_ipython().run_cell('pass'); get_ipython().run_cell(' ')\nnumpy.ones(1 << 20);"
    cell = notebook.run(f"%%tensalloc --table\n{body}")
    assert f"{cell.name}:3" in table_of(cell)


def test_a_silent_cell_leaves_no_profile_running(notebook):
    notebook.client.execute_interactive("%%tensalloc\nran = 1", silent=True, timeout=SECONDS)
    cell = notebook.run("ran, tensalloc._adapters.is_profiling()")
    assert (cell.value, cell.shown) == ("(1, False)", [])


def test_an_interrupted_cell_has_its_report(notebook):
    body = "import time\nmake()\nprint('waiting', flush=True)\nwhile True: time.sleep(0.01)"
    interrupts = [notebook.manager.interrupt_kernel]
    cell = notebook.run(f"%%tensalloc --table\n{body}", lambda: interrupts and interrupts.pop()())
    assert cell.errors == ["KeyboardInterrupt"]
    assert f"{notebook.definer}:2" in table_of(cell)


@pytest.mark.parametrize(
    "code",
    [
        "%%tensalloc --table\n%%time\nmake();",
        "%%time\n%%tensalloc --table\nmake();",
        "line = '--by line'\nget_ipython().run_cell_magic('tensalloc', line, 'make();')",
    ],
)
def test_with_other_magics_and_as_a_call(notebook, code):
    cell = notebook.run(code)
    assert cell.status == "ok"
    assert f"{notebook.definer}:2" in table_of(cell)


def test_a_mistake_stops_the_cell_before_it_runs(notebook):
    option = notebook.run("%%tensalloc --pag\nprint('ran')")
    assert (option.status, option.shown) == ("error", [])
    assert "UsageError: unrecognized arguments: --pag" in option.printed
    assert "ran\n" not in option.printed
    syntax = notebook.run("%%tensalloc\nprint('ran')\n1 +")
    assert (syntax.errors, syntax.shown, syntax.printed) == (["SyntaxError"], [], "")


def test_the_cell_may_have_its_own_profile_and_the_extension_be_reloaded(notebook):
    notebook.run("%reload_ext tensalloc")
    cell = notebook.run(
        "%%tensalloc --table\nwith tensalloc.profile() as p:\n  numpy.ones(1 << 20)\n"
        "p.to_dict()['devices']['cpu']['ops'][0]['name']"
    )
    assert cell.value == repr(f"{cell.name}:3")
    assert f"{cell.name}:3" in table_of(cell)


def test_a_plain_profile_names_cells_and_says_if_install_was_forgotten(start):
    notebook = start()
    notebook.run("import json, numpy, tensalloc\ndef make():\n    return numpy.empty(1000)")
    cell = notebook.run("with tensalloc.profile() as p: make()\nprint(p.table())")
    assert 'tensalloc.install("numpy")' in cell.printed
    notebook.run("tensalloc.install('numpy'); p = tensalloc.profile().__enter__()")
    notebook.run("kept = make()\nmore = numpy.empty(2000)")
    cell = notebook.run("p.__exit__(); json.dumps(p.to_dict()['devices']['cpu']['live_at_peak'])")
    assert json.loads(cell.value.strip("'")) == [
        {"name": "In[4]:2", "bytes": 16000},
        {"name": "In[1]:3", "bytes": 8000},
    ]


def test_a_terminal_shows_the_table(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    monkeypatch.setenv("TERM", "xterm")
    arguments = ["-m", "IPython", "--colors=nocolor", "--no-banner", "--no-confirm-exit"]
    with pexpect.spawn(sys.executable, arguments, timeout=SECONDS, encoding="utf-8") as terminal:
        terminal.expect_exact("In [1]")
        terminal.send(
            "import numpy; ip = get_ipython(); ip.run_line_magic('load_ext', 'tensalloc')\r"
        )
        terminal.expect_exact("In [2]")
        terminal.send("%%tensalloc\rkept = numpy.ones(1 << 20)\r6 * 7000\r\r\r")
        terminal.expect_exact("42000")
        terminal.expect_exact("In [3]")
        shown = terminal.before
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert re.search(r"In\[2\]:2 .*8\.0+ MiB", shown), shown
    assert "iframe" not in shown
