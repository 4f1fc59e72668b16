"""The `%%tensalloc` magic.

A magic that ran the cell itself would have to imitate IPython: the last expression, `await`,
tracebacks and interrupts. So the magic's line is turned into a call that begins a profile, IPython
runs the rest of the cell as it runs any other, and the profile ends with the cell.
"""

import ast
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from tensalloc._alongside import install_frameworks, profile_alongside
from tensalloc._command.layout import Layout
from tensalloc._command.text import STDOUT
from tensalloc._profile import GROUPINGS, profile

_CALL = "get_ipython().run_cell_magic('tensalloc', "  # what IPython has made of the cell
_NO_TERMINAL = -1  # for a descriptor


class _Text:
    def __init__(self, table: str) -> None:
        self._table = table

    def __repr__(self) -> str:
        return self._table


class _Page(_Text):
    """A terminal asks only for the text."""

    def __init__(self, table: str, recording: profile) -> None:
        super().__init__(table)
        self._repr_html_ = recording._repr_html_


@magics_class
class TensallocMagics(Magics):  # type: ignore[misc]  # IPython is not among the checked packages
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._recording: profile | None = None
        self._options: Any = None
        self._inner_cells = 0  # that the profiled cell is running, as `%%capture` does
        self._is_silent = False

    @magic_arguments()  # type: ignore[untyped-decorator]
    @argument("--table", action="store_true", help="show the text table, and not the page")  # type: ignore[untyped-decorator]
    @argument("--by", choices=GROUPINGS, help="show the table, with the peak grouped by this")  # type: ignore[untyped-decorator]
    @argument("--all", action="store_true", help="show the table, with every list in full")  # type: ignore[untyped-decorator]
    @cell_magic  # type: ignore[untyped-decorator]
    def tensalloc(self, line: str, cell: str) -> None:
        """Run the cell, and show which op and line hold how much memory."""
        # Only an explicit call of run_cell_magic comes here.
        self.shell.run_cell(f"%%tensalloc {line}\n{cell}").raise_error()

    def rewrite(self, lines: list[str]) -> list[str]:
        if len(lines) != 1 or not lines[0].startswith(_CALL):
            return lines
        try:
            line, cell = ast.literal_eval(f"({lines[0].removeprefix(_CALL)}")
        except (SyntaxError, ValueError):  # the user wrote the call, with other things than texts
            return lines
        begin = f"get_ipython().magics_manager.registry[{type(self).__name__!r}].begin({line!r})\n"
        # IPython drops a cell's leading blank lines, which would shift the numbers of the others.
        blanks = cell[: len(cell) - len(cell.lstrip())].count("\n")
        body: str = self.shell.transform_cell(cell) if cell.strip() else ""
        return [begin, *["\n"] * blanks, *body.splitlines(keepends=True)]

    def begin(self, line: str) -> None:
        options = parse_argstring(self.tensalloc, line)
        # A cell that runs inside a profiled one is part of it. A silent one may show nothing.
        if self._recording is None and not self._is_silent:
            self._options, self._inner_cells = options, 0
            self._recording = profile_alongside().__enter__()

    def before_any_code(self) -> None:
        self._is_silent = True  # unless before_cell follows

    def before_cell(self, _info: object) -> None:
        self._is_silent = False
        self._inner_cells += 1

    def after_cell(self, result: Any) -> None:
        if result is not None and not result.info.raw_cell.strip():
            return  # IPython announces the end of a blank cell, but not its start
        self._inner_cells -= 1
        if self._recording is None or self._inner_cells >= 0:
            return
        recording, self._recording = self._recording, None
        recording.__exit__()
        # A kernel's standard output may be the terminal in which its server was started.
        layout = Layout.of(self._options, _NO_TERMINAL if hasattr(self.shell, "kernel") else STDOUT)
        table = layout.table(recording, besides="\n").rstrip("\n")  # IPython adds a blank line
        wants_text = self._options.table or self._options.by or self._options.all
        display(_Text(table) if wants_text else _Page(table, recording))


def load(shell: Any) -> None:
    install_frameworks()
    if TensallocMagics.__name__ in shell.magics_manager.registry:  # as after `%reload_ext`
        return
    magics = TensallocMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_post.append(magics.rewrite)
    shell.events.register("pre_execute", magics.before_any_code)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
