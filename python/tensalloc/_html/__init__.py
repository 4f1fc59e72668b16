"""The report as one page. The scripts beside this file draw it from the data that is put in."""

import html
import importlib.util
import json
import re
from pathlib import Path

from tensalloc._html.data import Json, page_data

_FOLDER = Path(__file__).parent
_SCRIPTS = "text.js", "tables.js", "charts.js", "timeline.js", "treemap.js", "job.js", "page.js"
_LARGEST_PAGE = 8 * 2**20
_MOST_ROWS = 8192  # in each list, and points in each timeline


def page(report: Json, timeline: Json) -> str:
    parts = {
        "style": _read("page.css"),
        "plotly": plotly_script().read_text(encoding="utf-8").replace("</script", r"<\/script"),
        "script": "\n".join(map(_read, _SCRIPTS)),
    }
    template = _read("page.html")
    room = _LARGEST_PAGE - sum(len(text.encode()) for text in (template, *parts.values()))
    rows = _MOST_ROWS
    while len(data := _script_data(page_data(report, timeline, rows))) >= room and rows > 1:
        rows //= 2
    parts["data"] = data
    return re.sub(r"\{\{(\w+)\}\}", lambda field: parts[field[1]], template)


def notebook(report: Json, timeline: Json) -> str:
    """Return the page in a frame, which keeps its styles and scripts from the notebook's."""
    source = html.escape(page(report, timeline), quote=False).replace('"', "&quot;")
    # A frame is read in the encoding of the page around it, which may declare none.
    source = source.encode("ascii", "xmlcharrefreplace").decode()
    return (
        '<iframe title="tensalloc report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 900px; border: 0" srcdoc="{source}"></iframe>'
    )


def plotly_script() -> Path:
    """Find plotly.js without importing its package, or raise ModuleNotFoundError."""
    spec = importlib.util.find_spec("plotly")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (script := Path(folder, "package_data", "plotly.min.js")).is_file():
            return script
    raise ModuleNotFoundError("an HTML report needs plotly: pip install plotly", name="plotly")


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _script_data(data: Json) -> str:
    """Return ASCII JSON in which nothing can end its script element."""
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")
