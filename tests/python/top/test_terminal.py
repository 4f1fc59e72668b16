"""`tensalloc top` on a pseudo-terminal, whose screen a terminal emulator keeps."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import sys
import termios
from struct import pack

import pyte
import pytest
from rich.console import Console

from tensalloc._command.top import chart
from tensalloc._command.top.view import View
from tensalloc._command.top.watch import Watch

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"
GPU = "_native.observe_reserved(0, 8 << 20); kept = _native.observe_buffer(0, 3 << 20)"


class Terminal:
    def __init__(self, command, folder, variables, eventually):
        self._eventually = eventually
        self.output = b""
        self.screen = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self.screen)
        self._outside, self._inside = os.openpty()
        self.resize(80, 24)
        self.modes_before = self.modes()
        ignored = "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR"
        kept = {name: value for name, value in os.environ.items() if name not in ignored}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=folder,
            env=kept | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._inside),
        )

    def modes(self):
        return termios.tcgetattr(self._inside)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._outside, termios.TIOCSWINSZ, pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._outside, keys)

    def text(self):
        while select.select([self._outside], [], [], 0)[0]:
            data = os.read(self._outside, 65536)
            self.output += data
            self._stream.feed(data)
        return "\n".join(self.screen.display)

    def expect(self, pattern):
        return self._eventually(lambda: re.search(pattern, self.text()), self.text)

    def wait(self):
        self._eventually(lambda: self.text() and self.process.poll() is not None, self.text)
        self._eventually(lambda: self.text() and self.is_as_it_was(), self.text)
        return self.process.returncode

    def is_as_it_was(self):
        has_left = self.output.count(ENTER) == self.output.count(LEAVE)
        return has_left and self.modes() == self.modes_before and not self.screen.cursor.hidden

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._outside)
        os.close(self._inside)


@pytest.fixture
def terminal(tmp_path, eventually):
    with contextlib.ExitStack() as stack:
        yield lambda *command, **variables: stack.enter_context(
            contextlib.closing(Terminal(command, tmp_path, variables, eventually))
        )


TOP = sys.executable, "-m", "tensalloc", "top", "run.trace", "--interval", "0.1"


def test_it_shows_a_service_from_before_its_start_to_after_its_death(terminal, service, tmp_path):
    top = terminal(*TOP, "--metrics", "job.prom")
    top.expect("waiting(.|\n)*run.trace does not exist yet")
    writer = service().do("leak('cache', 2**20, 10)")
    top.expect(r"^running(.|\n)*cpu live 10.0+ MiB(.|\n)*█(.|\n)*RSS \d")
    top.expect(r"held now, by op.*\ncache +10.0+ MiB")
    top.expect(r"keeps growing.*\n10.0+ MiB, \+1.0+ MiB a step: cache")
    assert "tensalloc_live_bytes" in (tmp_path / "job.prom").read_text()
    assert any(cell.fg != "default" for cell in top.screen.buffer[0].values())

    writer.kill()
    top.expect("^gone(.|\n)*it was killed(.|\n)*last held")
    assert "running" not in top.text()
    top.type(b"q")
    assert top.wait() == 0
    assert ENTER in top.output


@pytest.mark.parametrize("way", ["Ctrl-C", "SIGTERM"])
def test_it_leaves_the_terminal_as_it_was(terminal, way):
    top = terminal(*TOP)
    top.expect("q quit")
    assert not top.is_as_it_was()
    top.type(b"\x03") if way == "Ctrl-C" else top.process.terminate()
    assert top.wait() == 0
    assert b"Traceback" not in top.output


def test_ctrl_z_gives_the_terminal_back_until_fg(terminal, eventually):
    shell = 'set -m; "$@"; echo stopped; read; fg'
    top = terminal("bash", "-c", shell, "bash", *TOP)
    top.expect("q quit")
    top.type(b"\x1a")
    top.expect("stopped")
    assert top.is_as_it_was()
    top.type(b"\n")
    eventually(lambda: top.text() and top.output.count(ENTER) == 2, top.text)
    top.type(b"q")
    assert top.wait() == 0


def test_keys_choose_the_process_and_the_device_and_a_resize_redraws(terminal, service):
    service(RANK="1").do("allocate('of one', 2**20)")
    service(RANK="2").do(f"allocate('of two', 2**20); {GPU}")
    top = terminal(*TOP, "--interval", "3600")
    top.expect(r"^2 running(.|\n)*> run.rank2(.|\n)*cuda:0 live 3.0+ MiB(.|\n)*reserved 8.0+ MiB")
    top.type(b"d")
    top.expect("cpu live(.|\n)*of two")
    top.type(b"\x1b[B")
    top.expect("> run.rank1(.|\n)*of one")
    top.resize(130, 50)
    top.expect(r"\n.{100,}from the start\n(.|\n)*\nq quit.*$")
    top.resize(12, 2)
    top.expect("^2 running")


def test_names_stay_text_without_colour_or_utf8(terminal, service):
    names = ["[red]a[/red] :smile:", "\x1b[2J\x1b]0;title\x07", "é名\n"]
    service().do(f"[allocate(name, 2**20) for name in {names!a}]")
    top = terminal(*TOP, NO_COLOR="1", LC_ALL="C")
    for shown in names[0], r"\x1b[2J\x1b]0;title\x07", r"\xe9\u540d\n", "###":
        top.expect(re.escape(shown))
    assert top.output.isascii()
    assert top.screen.title == ""
    assert {cell.fg for row in top.screen.buffer.values() for cell in row.values()} == {"default"}


def test_every_size_of_window_is_filled_and_not_overrun(service, tmp_path):
    service(RANK="1").do(f"{GPU}; leak('名' * 300, 2**20, 10)")
    service(RANK="2").kill()
    snapshot = Watch([str(tmp_path / "run.trace")]).refresh()
    for width in 1, 5, 20, 39, 80, 200:
        for height in 1, 2, 5, 9, 24, 60:
            console = Console(width=width, height=height)
            picture = View(console, "utf-8", 3600).screen(snapshot, "")
            assert len(picture.lines) == height
            assert max(sum(part.cell_length for part in line) for line in picture.lines) <= width
            text = "".join(part.text for line in picture.lines for part in line)
            assert "keeps growing" in text or width < 20 or height < 9


def test_a_long_leak_is_wrapped_where_there_is_room(service, tmp_path):
    service().do("leak('long ' * 20 + 'ending', 2**20, 10)")
    snapshot = Watch([str(tmp_path / "run.trace")]).refresh()
    picture = View(Console(width=80, height=24), "utf-8", 3600).screen(snapshot, "")
    text = "".join(part.text for line in picture.lines for part in line)
    assert "ending" in text.partition("keeps growing")[2]


def test_a_chart_shows_a_slow_leak_in_a_large_process_and_not_its_noise():
    def heights(levels):
        return [bars for _, bars in chart.rows(levels, 2, is_ascii=False)]

    leaking = [0] + [10**10 + step * 10**8 for step in range(8)]
    assert len(set(zip(*heights(leaking), strict=True))) == 9
    assert heights(leaking)[-1][0] == " "  # what is below the axis is not drawn on it
    assert heights([10**10, 10**10 + 10**5] * 4) == ["█" * 8] * 2


def test_without_a_terminal_it_prints_once(call, service):
    service().do(f"{GPU}; leak('cache', 2**20, 10)")
    result = call("top", "run.trace")
    assert result.returncode == 0
    assert "\x1b" not in result.stdout
    for part in "running", "cuda:0 reserved", "cpu live", "a step: cache":
        assert part in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.trace"], "missing.trace does not exist yet"),
        (["report.json"], "not a tensalloc trace"),
        (["pipe"], "not a regular file"),
        (["folder"], "has no trace yet"),
        (["report.json", "--interval", "nan"], "--interval must be"),
        ([""], "is empty"),
    ],
)
def test_what_cannot_be_followed_is_named(call, tmp_path, arguments, words):
    (tmp_path / "report.json").write_text("{}")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    result = call("top", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_on_a_terminal_too_a_file_that_is_no_trace_is_refused(terminal, tmp_path):
    (tmp_path / "run.trace").write_text("text")
    top = terminal(*TOP)
    assert top.wait() == 2
    assert b"not a tensalloc trace" in top.output.rpartition(LEAVE)[2]
